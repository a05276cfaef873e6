package interceptor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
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
func (c *Chain) retry(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	policy := call.Traits.Retry.Over(call.Retry).Over(call.Spec.Retry).Over(st.settings.Retry).Over(call.Spec.DefaultRetry).Over(defaultRetry)
	call.MaxAttempts = min(*policy.MaxAttempts, tool.MaxAttempts)
	var (
		last     tool.Category
		mayHave  bool
		previous *tool.Result
	)
	for call.Attempt = 1; ; call.Attempt++ {
		report, open := c.breakers.allow(call)
		if open != nil && previous == nil {
			return tool.Refuse(open)
		}
		if open != nil {
			call.Attempt--
			return conclude(ctx, call, previous, mayHave)
		}
		result := c.attempt(ctx, call, next)
		report(result.Error)
		if result.Error == nil {
			result.Attempts, result.LastCategory = call.Attempt, last
			return result
		}
		last, previous = result.Error.Category, result
		mayHave = mayHave || result.Error.Delivery == tool.Lost && (call.MayWrite() || st.wrote.Load())
		if call.Attempt >= call.MaxAttempts || !repeatable(call, result.Error) ||
			!wait(ctx, call, backoff(policy, call.Attempt, result.Error.RetryAfter)) || call.MayWrite() && !c.Store.Owns(call.ExecutionID) {
			return conclude(ctx, call, result, mayHave)
		}
	}
}

// repeatable reports whether the failure may pass with time and repeating the call is safe.
func repeatable(call *tool.Call, e *tool.Error) bool {
	safe := !call.MayWrite() || call.Spec.Idempotent || call.Traits.Idempotent || e.Retryable ||
		e.Delivery == tool.Unsent || e.Delivery == tool.Unreached
	return tool.Transient(e.Category) && safe && !e.Final && !stateOf(call).wrote.Load()
}

// conclude makes the call's result of its last failed attempt. mayHave says that some attempt may
// have written and gave no answer.
func conclude(ctx context.Context, call *tool.Call, result *tool.Result, mayHave bool) *tool.Result {
	e := *result.Error
	e.Retryable = repeatable(call, &e)
	result.Error, result.Attempts = &e, call.Attempt
	switch {
	case mayHave:
		result.Status = tool.OutcomeUnknown
	case len(call.Dispatches) == 0 && ctx.Err() == nil:
		result.Status = tool.Refused
		e.Message = fmt.Sprintf("%s did not run: %s", call.Spec.Name, e.Message)
	case len(call.Dispatches) == 0, errors.Is(context.Cause(ctx), errStopping) && !call.MayWrite() && !stateOf(call).wrote.Load():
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
func wait(ctx context.Context, call *tool.Call, d time.Duration) bool {
	if d > maxRetryAfter || d >= timeLeft(call) {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// timeLeft is how long the call can go on and still reach its caller.
func timeLeft(call *tool.Call) time.Duration {
	if call.Deadline.IsZero() {
		return math.MaxInt64
	}
	left := time.Until(call.Deadline)
	return left - min(replyMargin, left/10)
}

func timeoutOf(call *tool.Call) time.Duration {
	timeout := cmp.Or(call.Timeout, call.Traits.Timeout, call.Spec.MaxTimeout, call.Spec.Timeout, tool.DefaultTimeout)
	if call.Traits.Timeout > 0 {
		timeout = min(timeout, call.Traits.Timeout)
	}
	if call.Spec.MaxTimeout > 0 {
		timeout = min(timeout, call.Spec.MaxTimeout)
	}
	if call.Key.IsZero() {
		timeout = min(timeout, timeLeft(call)) // A keyed call runs on, for the caller's next try to find.
	}
	return timeout
}

// attempt dispatches once, and says in the error what is known of a failure.
func (c *Chain) attempt(parent context.Context, call *tool.Call, next Handler) (result *tool.Result) {
	timeout := timeoutOf(call)
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	start := c.Now()
	defer func() {
		if p := recover(); p != nil {
			result = c.panicked(call, p)
		}
		e := result.Error
		switch {
		case e == nil || e.Code != codeEnded:
		case parent.Err() == nil:
			e.Category, e.Code, e.Message = tool.Timeout, "timeout", fmt.Sprintf("no answer came within %v.", timeout.Round(time.Millisecond))
		default:
			e.Code, e.Message = whyEnded(parent)
		}
		if e == nil || e.Delivery != tool.Unsent {
			call.Dispatches = append(call.Dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start), Error: e})
		}
	}()
	return next(ctx, call)
}

// codeEnded marks an attempt that ended with its context, until attempt says why that was.
const codeEnded = "context_ended"

// dispatch is the end of the chain.
func dispatch(ctx context.Context, call *tool.Call) *tool.Result {
	if ctx.Err() != nil {
		return &tool.Result{Status: tool.Failed, Error: &tool.Error{Category: tool.Cancelled, Code: codeEnded, Recoverable: true, Delivery: tool.Unsent, Final: true}}
	}
	output, err := call.Tool.Run(ctx, call)
	if err == nil {
		return &tool.Result{Status: tool.OK, Output: output}
	}
	e := tool.AsError(err)
	if ctx.Err() != nil && !errors.As(err, new(*tool.Error)) {
		e.Category, e.Code, e.Delivery = tool.Cancelled, codeEnded, tool.Lost
	}
	return &tool.Result{Status: tool.Failed, Output: output, Error: e}
}

// panicked is the result of a call that met a bug in a tool or a stage.
func (c *Chain) panicked(call *tool.Call, p any) *tool.Result {
	message := c.clean(call, fmt.Sprint(p))
	c.Log.Error("panic", "execution_id", call.ExecutionID, "panic", message, "stack", string(debug.Stack()))
	e := tool.Errorf(tool.ExecutionError, "panic", "an internal error (panic) ended the call: %s", message)
	e.Delivery = tool.Lost
	result := &tool.Result{Status: tool.Failed, Error: e}
	switch {
	case call.Attempt == 0:
		result.Status = tool.Refused
	case call.MayWrite():
		result.Status = tool.OutcomeUnknown
	}
	return result
}
