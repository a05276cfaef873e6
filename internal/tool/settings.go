package tool

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// MaxAttempts is the most tries that any setting can give a call.
const MaxAttempts = 10

// Retry holds retry settings. A field that is not set leaves the choice to a weaker layer.
type Retry struct {
	MaxAttempts *int           `yaml:"max_attempts"`
	BaseDelay   *time.Duration `yaml:"base_delay"`
	MaxDelay    *time.Duration `yaml:"max_delay"`
	Multiplier  *float64       `yaml:"multiplier"`
	Jitter      *bool          `yaml:"jitter"`
	// Impatient fails the call at once where a tool asks for a longer wait than MaxDelay.
	Impatient bool `yaml:"-"`
}

// Over returns r with its gaps filled from weaker.
func (r Retry) Over(weaker Retry) Retry {
	return Retry{
		MaxAttempts: cmp.Or(r.MaxAttempts, weaker.MaxAttempts),
		BaseDelay:   cmp.Or(r.BaseDelay, weaker.BaseDelay),
		MaxDelay:    cmp.Or(r.MaxDelay, weaker.MaxDelay),
		Multiplier:  cmp.Or(r.Multiplier, weaker.Multiplier),
		Jitter:      cmp.Or(r.Jitter, weaker.Jitter),
		Impatient:   r.Impatient || weaker.Impatient,
	}
}

// Validate checks the ranges.
func (r Retry) Validate() error {
	if r.MaxAttempts != nil && (*r.MaxAttempts < 1 || *r.MaxAttempts > MaxAttempts) {
		return fmt.Errorf("max_attempts must be from 1 to %d, not %d", MaxAttempts, *r.MaxAttempts)
	}
	if r.Multiplier != nil && (*r.Multiplier < 1 || *r.Multiplier > 100) {
		return errors.New("multiplier must be from 1 to 100")
	}
	return nil
}

// Limit is a number of calls. Zero allows none.
type Limit int

// Unlimited is the Limit that never bites.
const Unlimited Limit = -1

// UnmarshalText reads a whole number or "unlimited".
func (l *Limit) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "unlimited") {
		*l = Unlimited
		return nil
	}
	n, err := strconv.Atoi(strings.TrimSuffix(string(text), ".0"))
	if err != nil || n < 0 {
		return fmt.Errorf("want a whole number from 0 up, or unlimited, not %q", text)
	}
	*l = Limit(n)
	return nil
}
