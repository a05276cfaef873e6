package interceptor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/retry"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// retry is the one layer that repeats a call. Each attempt is one dispatch.
func (c *Chain) retry(ctx context.Context, o *outcome) *tool.Result {
	policy := retry.For(&o.Call, o.settings.Retry)
	o.MaxAttempts = policy.Attempts()
	var last *tool.Result
	for attempt := 1; ; attempt++ {
		try, open := c.Breakers.Try(o.Upstream(), o.settings.Breaker, c.Now())
		if open != nil && last == nil {
			return tool.Refuse(open.Refusal(o.Upstream()))
		} else if open != nil {
			return c.conclude(ctx, o, last)
		}
		o.Attempt = attempt
		result := c.attempt(ctx, o)
		reached, cause := breaker.OutcomeOf(&o.Call, result.Error, o.run.timeLeft() < replyMargin)
		try.Report(reached, o.clean(cause), c.Now())
		if result.Error == nil {
			result.Attempts = attempt
			if last != nil {
				result.LastCategory = last.Error.Category
			}
			if o.MayWrite() {
				o.state = effect.TookEffect
			}
			return result
		}
		last = result
		wait, bearable := policy.Wait(attempt, result.Error.RetryAfter, rand.Float64())
		if attempt >= o.MaxAttempts || !bearable || !o.repeatable(result.Error, c.Now().Add(wait)) ||
			wait >= o.run.timeLeft() || !c.sleep(ctx, wait) || o.MayWrite() && !o.run.intent.Owned() {
			return c.conclude(ctx, o, result)
		}
		if why := c.decider().objection(ctx, o.plan); why != "" {
			stopped := *result.Error
			stopped.Final, stopped.Message = true, stopped.Message+"\nIt was not tried again. "+why
			result.Error = &stopped
			return c.conclude(ctx, o, result)
		}
	}
}

// repeatable reports whether the call may be tried again at a time.
func (o *outcome) repeatable(e *tool.Error, at time.Time) bool {
	first := o.run.start
	if o.repeat.Action == effect.Resume {
		first = o.repeat.Cause.Began
	}
	return retry.Repeatable(&o.Call, e, at.Sub(first) < o.Deduplicates()) && !o.run.childWrote.Load()
}

// conclude makes the call's result of its last failed attempt.
func (c *Chain) conclude(ctx context.Context, o *outcome, result *tool.Result) *tool.Result {
	e := *result.Error
	e.Retryable = o.repeatable(&e, c.Now())
	result.Error, result.Attempts = &e, o.Attempt
	state, writes := effect.OfTries(o.dispatches), o.MayWrite() || o.run.childWrote.Load()
	// After a tool in the sandbox has answered, the model can look for itself.
	if o.MayWrite() && (state != effect.MayHaveActed || !o.Confined()) {
		o.state, e.MayHaveActed = state, state == effect.MayHaveActed
	}
	switch {
	case len(e.Halted) > 0 && (e.Halted[0].Status == tool.ApprovalRequired || e.Halted[0].Status == tool.OutcomeUnknown):
		result.Status, result.Escalation, result.Escalations = e.Halted[0].Status, e.Halted[0].Escalation, tool.Asks(e.Halted)
		e.Retryable = result.Status == tool.ApprovalRequired
	case state == effect.Unknown && writes && !o.Spec.Script:
		result.Status = tool.OutcomeUnknown
	case len(o.dispatches) == 0 && ctx.Err() == nil:
		result.Status = tool.Refused
		e.Message = fmt.Sprintf("%s did not run: %s", o.Spec.Name, e.Message)
	case len(o.dispatches) == 0, errors.Is(context.Cause(ctx), errStopping) && !writes:
		return skipped(ctx) // Which frees its key, as a crash would.
	case o.state == effect.TookEffect:
		e.Message += "\nThe call itself did take effect, so do not send it again."
	}
	return result
}

// sleep reports whether the time passed before ctx ended.
func (c *Chain) sleep(ctx context.Context, d time.Duration) bool {
	passed, stop := c.After(d)
	defer stop()
	select {
	case <-passed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// attempt dispatches once, and says in the error what is known of a failure.
func (c *Chain) attempt(parent context.Context, o *outcome) *tool.Result {
	left := o.run.timeLeft()
	if !o.Key.IsZero() {
		left = math.MaxInt64 // It runs on, for the caller's next try to find.
	}
	o.AttemptTimeout = min(retry.Timeout(&o.Call), left)
	ctx, alive, cancel := retry.Bound(parent, &o.Call, left)
	defer cancel()
	o.Progress = func(e tool.Event) {
		if e.Alive {
			alive()
		}
		o.run.call.Progress(e)
	}
	start := c.Now()
	output, err := c.dispatch(ctx, o)
	if err == nil {
		o.dispatches = append(o.dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start)})
		return &tool.Result{Status: tool.OK, Output: output}
	}
	e := tool.AsError(err)
	if unsent := errors.Is(err, errNotStarted); unsent || ctx.Err() != nil && !errors.As(err, new(*tool.Error)) {
		e.Category, e.Code, e.Message = tool.Timeout, tool.CodeTimeout, fmt.Sprintf("no answer came within %v.", o.AttemptTimeout.Round(time.Millisecond))
		if parent.Err() != nil {
			e.Category = tool.Cancelled
			e.Code, e.Message = whyEnded(parent)
		}
		if unsent {
			e.Delivery, e.Final = tool.Unsent, true
		}
	}
	if e.Delivery == tool.Unsent {
		return &tool.Result{Status: tool.Failed, Output: output, Error: e}
	}
	if vouched, err := effect.Vouches(o.entry.Settings.NotAppliedWhen, o.policyInput(), e); err != nil {
		c.Log.WarnContext(parent, "not_applied_when cannot be evaluated, so it vouches for nothing", "tool", o.Spec.Name, "error", err)
	} else if vouched {
		e.Delivery = tool.Declined
	}
	o.dispatches = append(o.dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start), Error: e})
	return &tool.Result{Status: tool.Failed, Output: output, Error: e}
}

var errNotStarted = errors.New("the call's context ended before it was dispatched")

// dispatch is the end of the chain.
func (c *Chain) dispatch(ctx context.Context, o *outcome) (_ tool.Output, err error) {
	if ctx.Err() != nil {
		return tool.Output{}, errNotStarted
	}
	if o.MayWrite() {
		o.run.noteWrite()
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = c.panicked(ctx, o, cause)
		}
	}()
	return o.entry.Tool.Run(ctx, &o.Call)
}
