package document

import (
	"errors"
	"math"
	"strings"
	"time"
)

// ParseDuration is time.ParseDuration that also takes days of 24 hours at the start, as in 30d or 1d12h.
// It refuses a negative time.
func ParseDuration(s string) (time.Duration, error) {
	days, rest := "0", s
	if before, after, ok := strings.Cut(s, "d"); ok && strings.Trim(before, "0123456789.") == "" {
		days, rest = before, "0s"+after
	}
	hours, dayErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if dayErr != nil || err != nil || d < 0 || hours > (math.MaxInt64-d)/24 {
		return 0, errors.New("not a duration")
	}
	return 24*hours + d, nil
}
