// Package breaker decides when an upstream has failed so often that calls to it are refused for a while.
package breaker

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "breaker" block.
type Settings struct {
	// Failures is how many transport failures in a row open an upstream's circuit.
	Failures int `yaml:"failures"`
	// Cooldown is how long it stays open before one call may try.
	Cooldown time.Duration `yaml:"cooldown"`
}

// Validate checks the ranges.
func (b Settings) Validate() error {
	if b.Failures < 1 || b.Cooldown <= 0 {
		return errors.New("failures and cooldown must be more than 0")
	}
	return nil
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{Failures: 5, Cooldown: 10 * time.Second} }

// maxCircuits bounds a Set, since a model can name upstreams. Past it, the least recently used is forgotten.
const maxCircuits = 4096

// Set holds a circuit for each upstream. The zero value is ready for concurrent use.
type Set struct {
	mu  sync.Mutex
	all *simplelru.LRU[string, *circuit]
}

// circuits needs the lock.
func (s *Set) circuits() *simplelru.LRU[string, *circuit] {
	if s.all == nil {
		s.all, _ = simplelru.NewLRU[string, *circuit](maxCircuits, nil) // The size is positive.
	}
	return s.all
}

type circuit struct {
	settings Settings
	failures int
	// retryAt is when an open circuit lets one attempt through. It is zero while the circuit is closed.
	retryAt time.Time
	probing bool
	// era counts the times that it has opened or closed, so that the outcome of an older attempt is ignored.
	era int
	// cause is the last failure's message.
	cause string
}

// Open describes a circuit that refuses calls.
type Open struct {
	Failures int
	Wait     time.Duration
	Cause    string
}

func (s *Set) circuit(name string, settings Settings) *circuit {
	c, ok := s.circuits().Get(name)
	if !ok || c.settings != settings {
		c = &circuit{settings: settings}
		s.all.Add(name, c)
	}
	return c
}

func (c *circuit) open(now time.Time) *Open {
	return &Open{Failures: c.settings.Failures, Wait: max(c.retryAt.Sub(now), 100*time.Millisecond), Cause: c.cause}
}

// Check returns nil unless the upstream's circuit is open.
func (s *Set) Check(name string, settings Settings, now time.Time) *Open {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, ok := s.circuits().Get(name); ok && c.settings == settings && now.Before(c.retryAt) {
		return c.open(now)
	}
	return nil
}

// Outcome is what an attempt says of its upstream's health.
type Outcome int

// The outcomes. A Neutral one says nothing.
const (
	Neutral Outcome = iota
	Reached
	Unreachable
)

// An Attempt is one try that a circuit has let through. The zero value belongs to no circuit.
type Attempt struct {
	set     *Set
	circuit *circuit
	era     int
}

// Try is Check for one attempt, which must then be reported. After the cooldown it lets one through at a time.
func (s *Set) Try(name string, settings Settings, now time.Time) (Attempt, *Open) {
	if name == "" {
		return Attempt{}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.circuit(name, settings)
	if now.Before(c.retryAt) || c.probing {
		return Attempt{}, c.open(now)
	}
	c.probing = !c.retryAt.IsZero()
	return Attempt{s, c, c.era}, nil
}

// Report ends an attempt. cause, if not empty, is told to the calls that an open circuit refuses.
func (a Attempt) Report(outcome Outcome, cause string, now time.Time) {
	if a.set == nil {
		return
	}
	a.set.mu.Lock()
	defer a.set.mu.Unlock()
	c := a.circuit
	if a.era != c.era {
		return
	}
	probed := c.probing
	c.probing = false
	switch outcome {
	case Reached:
		c.failures, c.retryAt = 0, time.Time{}
		if probed {
			c.era++
		}
	case Unreachable:
		c.failures++
		c.cause = cmp.Or(cause, c.cause)
		if c.failures >= c.settings.Failures {
			c.retryAt = now.Add(c.settings.Cooldown)
			c.era++
		}
	case Neutral:
	}
}

// Upstream is the state of one circuit: "closed", "half-open" or "open".
type Upstream struct {
	// Name may be a model's text.
	Name, Circuit string
}

// Upstreams lists the upstreams that calls have gone to, by name.
func (s *Set) Upstreams(now time.Time) []Upstream {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []Upstream
	for _, name := range slices.Sorted(slices.Values(s.circuits().Keys())) {
		c, _ := s.all.Peek(name)
		state := "half-open"
		if c.retryAt.IsZero() {
			state = "closed"
		} else if now.Before(c.retryAt) {
			state = "open"
		}
		all = append(all, Upstream{name, state})
	}
	return all
}

// Refusal words the open circuit of an upstream for the model. It is nil for a nil one.
func (o *Open) Refusal(upstream string) *tool.Error {
	if o == nil {
		return nil
	}
	e := tool.Deniedf(tool.CircuitOpen, tool.CodeCircuitOpen, "%s is down: it could not be reached %d times in a row. Try again in %v.",
		upstream, o.Failures, o.Wait.Round(100*time.Millisecond))
	if o.Cause != "" {
		e.Message += " The last failure: " + o.Cause
	}
	return e.TryLater(o.Wait)
}

// OutcomeOf says what an attempt tells of its upstream, and with which words. e is nil if it succeeded. hurried
// says that its caller's deadline is at hand.
func OutcomeOf(call *tool.Call, e *tool.Error, hurried bool) (_ Outcome, cause string) {
	// One caller's short timeout must not shut the upstream off for all.
	impatient := hurried || call.Timeout > 0 || call.Traits.Timeout > 0 && call.Traits.Timeout < call.Spec.Timeout
	switch {
	case e == nil || e.ByService || e.Delivery == tool.Answered || e.Delivery == tool.Acted || e.Delivery == tool.Declined:
		return Reached, ""
	case !tool.Transient(e.Category), e.Category == tool.Timeout && impatient:
		return Neutral, ""
	case call.Traits.Upstream != "":
		return Unreachable, "" // At an upstream that a call names for itself, the message may be about that call's URL.
	}
	return Unreachable, e.Message
}
