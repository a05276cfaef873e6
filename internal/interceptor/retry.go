package interceptor

import (
	"context"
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
	policy := retry.For(&o.Call, o.decider.settings.Retry)
	o.MaxAttempts = policy.Attempts()
	var last *tool.Result
	for attempt := 1; ; attempt++ {
		try, open := c.Breakers.Try(o.Upstream(), o.decider.settings.Breaker, c.Now())
		if open != nil && last == nil {
			return tool.Refuse(open.Refusal(o.Upstream()))
		} else if open != nil {
			break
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
		if attempt >= o.MaxAttempts || !bearable || !o.tries().Repeatable(result.Error, c.Now().Add(wait)) ||
			wait >= o.run.timeLeft() || !c.sleep(ctx, wait) || o.MayWrite() && !o.run.intent.Owned() {
			break
		}
		if why := c.decider().objection(ctx, o.reading); why != "" {
			stopped := *result.Error
			stopped.Final, stopped.Message = true, stopped.Message+"\nIt was not tried again. "+why
			result.Error = &stopped
			break
		}
	}
	last, o.state = o.tries().Conclude(ctx, *last, c.Now())
	return last
}

func (o *outcome) tries() retry.Tries {
	t := retry.Tries{Call: &o.Call, Reached: o.dispatches, First: o.run.start, ChildWrote: o.run.childWrote.Load()}
	if o.repeat.Action == effect.Resume {
		t.First = o.repeat.Cause.Began
	}
	return t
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
	output, err := o.dispatch(ctx)
	if err == nil {
		o.dispatches = append(o.dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start)})
		return &tool.Result{Status: tool.OK, Output: output}
	}
	e := retry.Failure(parent, ctx, o.AttemptTimeout, err)
	if e.Delivery == tool.Unsent {
		return &tool.Result{Status: tool.Failed, Output: output, Error: e}
	}
	if vouched, err := effect.Vouches(o.entry.Settings.NotAppliedWhen, o.Input(), e); err != nil {
		c.Log.WarnContext(parent, "not_applied_when cannot be evaluated, so it vouches for nothing", "tool", o.Spec.Name, "error", err)
	} else if vouched {
		e.Delivery = tool.Declined
	}
	o.dispatches = append(o.dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start), Error: e})
	return &tool.Result{Status: tool.Failed, Output: output, Error: e}
}

// dispatch is the end of the chain.
func (o *outcome) dispatch(ctx context.Context) (_ tool.Output, err error) {
	if ctx.Err() != nil {
		return tool.Output{}, retry.ErrNotStarted
	}
	if o.MayWrite() {
		o.run.noteWrite()
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = o.panicked(ctx, cause)
		}
	}()
	return o.entry.Tool.Run(ctx, &o.Call)
}
