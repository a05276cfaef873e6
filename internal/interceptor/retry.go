package interceptor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var defaultRetry = tool.Retry{
	MaxAttempts: new(3),
	BaseDelay:   new(200 * time.Millisecond),
	MaxDelay:    new(5 * time.Second),
	Multiplier:  new(2.0),
	Jitter:      new(true),
}

const (
	// maxRetryAfter is the longest wait that a tool can ask for. Past it the caller gets the failure.
	maxRetryAfter = 5 * time.Minute
	// replyMargin is how long before the caller's deadline a wait ends, so that the result arrives.
	replyMargin = 50 * time.Millisecond
)

// retry is the one layer that repeats a call. Each attempt is one dispatch.
func (c *Chain) retry(ctx context.Context, p *pass, next handler) *tool.Result {
	policy := p.Traits.Retry.Over(p.Retry).Over(p.Spec.Retry).Over(p.settings.Retry).Over(p.Spec.DefaultRetry).Over(defaultRetry)
	p.MaxAttempts = min(*policy.MaxAttempts, tool.MaxAttempts)
	var (
		last     tool.Category
		mayHave  bool
		previous *tool.Result
	)
	for attempt := 1; ; attempt++ {
		try, open := c.tryBreaker(p)
		if open != nil && previous == nil {
			return tool.Refuse(open)
		}
		if open != nil {
			return conclude(ctx, p, previous, mayHave)
		}
		p.Attempt = attempt
		result := c.attempt(ctx, p, next)
		c.reportAttempt(p, try, result.Error)
		if result.Error == nil {
			result.Attempts, result.LastCategory = attempt, last
			return result
		}
		last, previous = result.Error.Category, result
		mayHave = mayHave || p.unanswered(result.Error) && (p.MayWrite() || p.childWrote.Load())
		if attempt >= p.MaxAttempts || !repeatable(p, result.Error) ||
			!c.wait(ctx, p, backoff(policy, attempt, result.Error.RetryAfter)) || p.MayWrite() && !p.intent.Owned() {
			return conclude(ctx, p, result, mayHave)
		}
		if why := c.objection(ctx, p); why != "" {
			stopped := *result.Error
			stopped.Final, stopped.Message = true, stopped.Message+"\nIt was not tried again. "+why
			result.Error = &stopped
			return conclude(ctx, p, result, mayHave)
		}
	}
}

// unanswered reports whether a failure leaves open what the tool did. A gateway's answer does so only
// where repeats are guarded: other callers read its status, and decide for themselves.
func (p *pass) unanswered(e *tool.Error) bool {
	guarded := p.entry.Settings.EffectKey != nil || p.holdsRepeats() && !p.safeToRepeat()
	return e.Delivery == tool.Lost || e.ByGateway && guarded
}

// repeatable reports whether the failure may pass with time and repeating the call is safe.
func repeatable(p *pass, e *tool.Error) bool {
	safe := !p.MayWrite() || p.Spec.Idempotent || p.Traits.Idempotent || e.Retryable ||
		e.Delivery == tool.Unsent || e.Delivery == tool.Unreached
	return tool.Transient(e.Category) && safe && !e.Final && !p.childWrote.Load()
}

// conclude makes the call's result of its last failed attempt. mayHave says that some attempt may
// have written and gave no answer.
func conclude(ctx context.Context, p *pass, result *tool.Result, mayHave bool) *tool.Result {
	e := *result.Error
	e.Retryable = repeatable(p, &e)
	result.Error, result.Attempts = &e, p.Attempt
	switch {
	case mayHave:
		result.Status = tool.OutcomeUnknown
	case len(p.dispatches) == 0 && ctx.Err() == nil:
		result.Status = tool.Refused
		e.Message = fmt.Sprintf("%s did not run: %s", p.Spec.Name, e.Message)
	case len(p.dispatches) == 0, errors.Is(context.Cause(ctx), errStopping) && !p.MayWrite() && !p.childWrote.Load():
		return skipped(ctx) // Which frees its key, as a crash would.
	}
	return result
}

func backoff(policy tool.Retry, attempt int, retryAfter time.Duration) time.Duration {
	delay := min(float64(*policy.BaseDelay)*math.Pow(*policy.Multiplier, float64(attempt-1)), float64(*policy.MaxDelay), float64(maxRetryAfter))
	if *policy.Jitter {
		delay *= 1 - rand.Float64()/4
	}
	if policy.CapRetryAfter {
		retryAfter = min(retryAfter, *policy.MaxDelay)
	}
	return max(time.Duration(delay), retryAfter)
}

// wait sleeps, unless the next attempt would come too late for the caller.
func (c *Chain) wait(ctx context.Context, p *pass, d time.Duration) bool {
	if d > maxRetryAfter || d >= p.timeLeft() {
		return false
	}
	passed, stop := c.After(d)
	defer stop()
	select {
	case <-passed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
