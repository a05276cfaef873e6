package interceptor

import (
	"cmp"
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func (p *pass) upstream() string { return cmp.Or(p.Traits.Upstream, p.Spec.Upstream) }

// checkBreaker refuses a call whose upstream's circuit is open.
func (c *Chain) checkBreaker(_ context.Context, p *pass) *tool.Error {
	if p.upstream() == "" {
		return nil
	}
	return circuitRefusal(p, c.breakers.Check(p.upstream(), p.settings.Breaker, c.Now()))
}

// tryBreaker is checkBreaker for one attempt, whose outcome must then be reported.
func (c *Chain) tryBreaker(p *pass) (breaker.Attempt, *tool.Error) {
	if p.upstream() == "" {
		return breaker.Attempt{}, nil
	}
	attempt, open := c.breakers.Try(p.upstream(), p.settings.Breaker, c.Now())
	return attempt, circuitRefusal(p, open)
}

func (c *Chain) reportAttempt(p *pass, attempt breaker.Attempt, e *tool.Error) {
	switch {
	case e == nil || e.Delivery == tool.Answered:
		attempt.Report(breaker.Reached, "", c.Now())
	case !tool.Transient(e.Category), e.Category == tool.Timeout && impatient(p):
		// One caller's short timeout must not shut the upstream off for all.
		attempt.Report(breaker.Neutral, "", c.Now())
	case p.Traits.Upstream != "":
		// At an upstream that a call names for itself, the message may be about that call's URL.
		attempt.Report(breaker.Unreachable, "", c.Now())
	default:
		attempt.Report(breaker.Unreachable, p.clean(e.Message), c.Now())
	}
}

// impatient reports whether the call's timeout was of its caller's or its model's choosing.
func impatient(p *pass) bool {
	return p.Timeout > 0 || p.timeLeft() < replyMargin || p.Traits.Timeout > 0 && p.Traits.Timeout < p.Spec.Timeout
}

func circuitRefusal(p *pass, open *breaker.Open) *tool.Error {
	if open == nil {
		return nil
	}
	e := tool.Errorf(tool.CircuitOpen, tool.CodeCircuitOpen, "%s%s is down: it could not be reached %d times in a row. Try again in %v.",
		denied, p.upstream(), open.Failures, open.Wait.Round(100*time.Millisecond))
	if open.Cause != "" {
		e.Message += " The last failure: " + open.Cause
	}
	e.Retryable, e.RetryAfter = true, open.Wait
	return e
}

// Upstreams lists the upstreams that calls have gone to, by name.
func (c *Chain) Upstreams() []breaker.Upstream { return c.breakers.Upstreams(c.Now()) }
