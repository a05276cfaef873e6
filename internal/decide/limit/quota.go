package limit

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Quota is one entry of the config's "quotas" list.
type Quota struct {
	// Name identifies the quota. Under another name it starts from nothing.
	Name string `yaml:"name"`
	// Tools holds patterns. Without any, the quota is for every tool.
	Tools []string `yaml:"tools"`
	// When is a CEL condition that narrows the quota to some calls.
	When *policy.Condition `yaml:"when"`
	// Per is a CEL expression. Each of its values has a pool of its own. The default is one pool.
	Per *policy.Expression `yaml:"per"`
	// Amount is a CEL expression that says how much a call uses. The default is 1.
	Amount *policy.Amount `yaml:"amount"`
	// Max is the most that a pool may use within the window.
	Max    *Decimal      `yaml:"max"`
	Window time.Duration `yaml:"window"`
	// Over is what becomes of a call past max: deny, which is the default, or ask.
	Over tool.Verdict `yaml:"over"`
	// Shadow makes the quota decide nothing, and record what it would have decided.
	Shadow bool `yaml:"shadow"`
}

// Validate refuses a quota that would limit nothing.
func (q Quota) Validate() error {
	switch {
	case q.Name == "" || q.Max == nil || q.Window <= 0:
		return errors.New("a quota needs name, max and window, as in {name: daily refunds, tools: [refund], max: 500, window: 24h}")
	case q.Over == tool.Allow:
		return errors.New("over is deny or ask; to try a quota without its biting, write shadow: true")
	case q.Tools != nil && len(q.Tools) == 0:
		return errors.New("the quota names no tools; leave tools out for all of them")
	}
	return nil
}

// Quotas is the config's "quotas" list.
type Quotas []Quota

// Validate refuses two quotas that would share their pools.
func (all Quotas) Validate() error {
	seen := map[string]bool{}
	for _, q := range all {
		if seen[q.Name] {
			return fmt.Errorf("two quotas are named %q", q.Name)
		}
		seen[q.Name] = true
	}
	return nil
}

// A Pool is one value of a quota's "per".
type Pool struct {
	// ID is a digest of the name and the value.
	ID, Name string
	Per      secret.Redacted[string]
	Window   time.Duration
}

// A Use is what a call takes of a pool.
type Use struct {
	Pool
	Amount *big.Rat
	// Fits, if set, says whether a pool that has used so much still has room.
	Fits func(used *big.Rat) bool
}

// Decimal is an exact number from 0 up.
type Decimal struct{ exact *big.Rat }

var decimalText = regexp.MustCompile(`^\d{1,40}(\.\d{1,40})?([eE][+-]?\d{1,2})?$`)

// UnmarshalText reads digits, with or without a point and an exponent, which programs write into JSON.
func (d *Decimal) UnmarshalText(text []byte) error {
	if !decimalText.Match(text) {
		return fmt.Errorf("want a number from 0 up, such as 500 or 99.95, not %q", text)
	}
	d.exact, _ = new(big.Rat).SetString(string(text))
	return nil
}

// Rat returns the number, which must not be changed.
func (d *Decimal) Rat() *big.Rat { return d.exact }

// maxPlaces is how many places after the point an amount may have.
const maxPlaces = 40

// Format writes an amount, or a sum of amounts, exactly.
func Format(amount *big.Rat) string {
	places, _ := amount.FloatPrec()
	return amount.FloatString(places)
}

// Names reports whether the quota is for a tool.
func (q *Quota) Names(name string) bool { return len(q.Tools) == 0 || tool.MatchAny(q.Tools, name) }

// Demand says how much a call would use, and of which pool.
func (q *Quota) Demand(call policy.Input) (per string, amount *big.Rat, err error) {
	facts := policy.Facts{Input: call}
	if q.Per != nil {
		if per, err = q.Per.Name(facts); err != nil {
			return "", nil, fmt.Errorf("its per cannot be worked out: %w", err)
		}
	}
	if q.Amount == nil {
		return per, big.NewRat(1, 1), nil
	}
	if amount, err = q.Amount.Value(facts); err != nil {
		return "", nil, fmt.Errorf("its amount cannot be worked out: %w", err)
	}
	if amount.Sign() < 0 {
		return "", nil, errors.New("its amount is negative")
	}
	// A quotient may have no end, and a sum must not grow with the places of its parts.
	if places, exact := amount.FloatPrec(); !exact || places > maxPlaces {
		amount, _ = new(big.Rat).SetString(amount.FloatString(maxPlaces))
	}
	return per, amount, nil
}

// Short gives how much a pool that has used so much lacks for an amount, or nil if it has room.
func (q *Quota) Short(used, amount *big.Rat) *big.Rat {
	short := new(big.Rat).Add(used, amount)
	if short.Sub(short, q.Max.Rat()).Sign() <= 0 || amount.Sign() == 0 {
		return nil
	}
	return short
}

// Excess words why a pool has no room for an amount. If freed is set, so much comes free after the wait.
func (q *Quota) Excess(used, amount, freed *big.Rat, wait time.Duration) *tool.Error {
	left := new(big.Rat).Sub(q.Max.Rat(), used)
	if left.Sign() < 0 {
		left.SetInt64(0)
	}
	e := tool.Errorf(tool.ResourceExhausted, tool.CodeQuotaExceeded, "The quota %q allows %s in %s. This call needs %s, and %s is left.",
		q.Name, Format(q.Max.Rat()), text.Duration(q.Window), text.Clip(Format(amount), 100), Format(left))
	if amount.Cmp(q.Max.Rat()) > 0 {
		e.Message += " It is more than the whole quota, so waiting does not help."
	} else if freed != nil {
		e.Message += fmt.Sprintf(" %s more comes free in %s.", Format(freed), text.Duration(text.WholeSeconds(wait)))
		return e.TryLater(wait)
	}
	return e
}
