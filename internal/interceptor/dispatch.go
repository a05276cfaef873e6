package interceptor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// allowedTime is the time that the settings give each attempt.
func allowedTime(p *pass) time.Duration {
	timeout := cmp.Or(p.Timeout, p.Traits.Timeout, p.Spec.MaxTimeout, p.Spec.Timeout, tool.DefaultTimeout)
	if p.Traits.Timeout > 0 {
		timeout = min(timeout, p.Traits.Timeout)
	}
	if p.Spec.MaxTimeout > 0 {
		timeout = min(timeout, p.Spec.MaxTimeout)
	}
	return timeout
}

func timeoutOf(p *pass) time.Duration {
	if p.Key.IsZero() {
		return min(allowedTime(p), p.timeLeft())
	}
	return allowedTime(p) // A keyed call runs on, for the caller's next try to find.
}

// attempt dispatches once, and says in the error what is known of a failure.
func (c *Chain) attempt(parent context.Context, p *pass, next handler) (result *tool.Result) {
	timeout := timeoutOf(p)
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	start := c.Now()
	defer func() {
		if cause := recover(); cause != nil {
			result = c.panicked(ctx, p, cause)
		}
		e := result.Error
		switch {
		case e == nil || e.Code != codeEnded:
		case parent.Err() == nil:
			e.Category, e.Code, e.Message = tool.Timeout, tool.CodeTimeout, fmt.Sprintf("no answer came within %v.", timeout.Round(time.Millisecond))
		default:
			e.Code, e.Message = whyEnded(parent)
		}
		if e == nil || e.Delivery != tool.Unsent {
			p.dispatches = append(p.dispatches, tool.Dispatch{Start: start, Duration: c.Now().Sub(start), Error: e})
		}
	}()
	return next(ctx, p)
}

// codeEnded marks an attempt that ended with its context, until attempt says why that was.
const codeEnded = "context_ended"

// dispatch is the end of the chain.
func dispatch(ctx context.Context, p *pass) *tool.Result {
	if ctx.Err() != nil {
		return &tool.Result{Status: tool.Failed, Error: &tool.Error{Category: tool.Cancelled, Code: codeEnded, Recoverable: true, Delivery: tool.Unsent, Final: true}}
	}
	output, err := p.entry.Tool.Run(ctx, &p.Call)
	if err == nil {
		return &tool.Result{Status: tool.OK, Output: output}
	}
	e := tool.AsError(err)
	if ctx.Err() != nil && !errors.As(err, new(*tool.Error)) {
		e.Category, e.Code = tool.Cancelled, codeEnded
	}
	return &tool.Result{Status: tool.Failed, Output: output, Error: e}
}

// panicked is the result of a call that met a bug in a tool or a stage.
func (c *Chain) panicked(ctx context.Context, p *pass, cause any) *tool.Result {
	message := p.clean(fmt.Sprint(cause))
	c.Log.ErrorContext(ctx, "panic", "execution_id", p.ExecutionID, "panic", message, "stack", string(debug.Stack()))
	e := tool.Errorf(tool.ExecutionError, tool.CodePanic, "an internal error (panic) ended the call: %s", message)
	result := &tool.Result{Status: tool.Failed, Error: e}
	switch {
	case p.Attempt == 0:
		result.Status = tool.Refused
	case p.MayWrite():
		result.Status = tool.OutcomeUnknown
	}
	return result
}
