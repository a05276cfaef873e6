package interceptor

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// BreakerSettings is the config's "breaker" block.
type BreakerSettings struct {
	// Failures is how many transport failures in a row open an upstream's circuit.
	Failures int `yaml:"failures"`
	// Cooldown is how long it stays open before one call may try.
	Cooldown time.Duration `yaml:"cooldown"`
}

// Validate checks the ranges.
func (b BreakerSettings) Validate() error {
	if b.Failures < 1 || b.Cooldown <= 0 {
		return errors.New("failures and cooldown must be more than 0")
	}
	return nil
}

// maxBreakers bounds the map, since a model can name upstreams. Past it, all are forgotten.
const maxBreakers = 4096

// breakers holds a circuit breaker for each upstream.
type breakers struct {
	mu  sync.Mutex
	all map[string]*breaker
}

type breaker struct {
	*gobreaker.TwoStepCircuitBreaker[struct{}]
	name     string
	settings BreakerSettings
	opened   atomic.Int64
	// cause is the last failure's message.
	cause atomic.Value
}

// errNeutral is an outcome that says nothing of the upstream's health.
var errNeutral = errors.New("neutral")

func (bs *breakers) of(call *tool.Call) *breaker {
	name, settings := cmp.Or(call.Traits.Upstream, call.Spec.Upstream), stateOf(call).settings.Breaker
	if name == "" {
		return nil
	}
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if b := bs.all[name]; b != nil && b.settings == settings {
		return b
	}
	if bs.all == nil || len(bs.all) >= maxBreakers {
		bs.all = map[string]*breaker{}
	}
	b := &breaker{name: name, settings: settings}
	b.TwoStepCircuitBreaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     settings.Cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= settings.Failures },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNeutral) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			if to == gobreaker.StateOpen {
				b.opened.Store(time.Now().UnixNano())
			}
		},
	})
	bs.all[name] = b
	return b
}

// check refuses a call whose upstream's circuit is open.
func (bs *breakers) check(call *tool.Call) *tool.Error {
	if b := bs.of(call); b != nil && b.State() == gobreaker.StateOpen {
		return b.refusal()
	}
	return nil
}

// allow is check for one attempt, whose outcome must then be reported.
func (bs *breakers) allow(call *tool.Call) (report func(*tool.Error), refusal *tool.Error) {
	b := bs.of(call)
	if b == nil {
		return func(*tool.Error) {}, nil
	}
	done, err := b.Allow()
	if err != nil {
		return nil, b.refusal()
	}
	return func(e *tool.Error) {
		switch {
		case e == nil || e.Delivery == tool.Answered:
			done(nil)
		// One caller's short timeout must not shut the upstream off for all.
		case !tool.Transient(e.Category), e.Category == tool.Timeout && impatient(call):
			done(errNeutral)
		default:
			// At an upstream that a call names for itself, the message may hold that call's credentials.
			if call.Traits.Upstream == "" {
				b.cause.Store(e.Message)
			}
			done(e)
		}
	}, nil
}

// impatient reports whether the call's timeout was of its caller's or its model's choosing.
func impatient(call *tool.Call) bool {
	return call.Timeout > 0 || timeLeft(call) < replyMargin || call.Traits.Timeout > 0 && call.Traits.Timeout < call.Spec.Timeout
}

func (b *breaker) refusal() *tool.Error {
	after := max(b.settings.Cooldown-time.Since(time.Unix(0, b.opened.Load())), 100*time.Millisecond)
	e := tool.Errorf(tool.CircuitOpen, "circuit_open", "%s%s is down: it could not be reached %d times in a row. Try again in %v.",
		denied, b.name, b.settings.Failures, after.Round(100*time.Millisecond))
	if cause, _ := b.cause.Load().(string); cause != "" {
		e.Message += " The last failure: " + cause
	}
	e.Retryable, e.RetryAfter = true, after
	return e
}
