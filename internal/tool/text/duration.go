package text

import (
	"strings"
	"time"
)

// Duration writes a time as a config would: "24h", and not "24h0m0s".
func Duration(d time.Duration) string {
	s := d.String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(s, zero) {
			s = s[:len(s)-2]
		}
	}
	return s
}

// WholeSeconds rounds a wait up, so that whoever is told it does not come back too early.
func WholeSeconds(wait time.Duration) time.Duration {
	return (wait + time.Second - 1).Truncate(time.Second)
}
