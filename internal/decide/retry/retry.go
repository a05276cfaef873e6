// Package retry decides whether a failed call is tried again, when, and how long each try may take.
package retry

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var defaults = tool.Retry{
	MaxAttempts: new(3),
	BaseDelay:   new(200 * time.Millisecond),
	MaxDelay:    new(5 * time.Second),
	Multiplier:  new(2.0),
	Jitter:      new(true),
}

// maxWait is the longest wait that a tool can ask for. Past it the caller gets the failure.
const maxWait = 5 * time.Minute

// Policy is retry settings with no gap.
type Policy struct{ settings tool.Retry }

// For gives the policy of a call, where the config says configured.
func For(call *tool.Call, configured tool.Retry) Policy {
	return Policy{call.Traits.Retry.Over(call.Retry).Over(call.Spec.Retry).Over(configured).Over(call.Spec.DefaultRetry).Over(defaults)}
}

// Attempts is how many tries there may be.
func (p Policy) Attempts() int { return min(*p.settings.MaxAttempts, tool.MaxAttempts) }

// Wait gives the time to wait after a failed attempt, which is never less than the tool asked for. It reports false
// if that is too long. random is from 0 to 1.
func (p Policy) Wait(attempt int, asked time.Duration, random float64) (time.Duration, bool) {
	s := p.settings
	delay := min(float64(*s.BaseDelay)*math.Pow(*s.Multiplier, float64(attempt-1)), float64(*s.MaxDelay), float64(maxWait))
	if *s.Jitter {
		delay *= 1 - random/4
	}
	return max(time.Duration(delay), asked), asked <= maxWait && (!s.Impatient || asked <= *s.MaxDelay)
}

// Timeout is the time that the settings give each attempt.
func Timeout(call *tool.Call) time.Duration {
	timeout := cmp.Or(call.Timeout, call.Traits.Timeout, call.Spec.MaxTimeout, call.Spec.Timeout, tool.DefaultTimeout)
	if call.Traits.Timeout > 0 {
		timeout = min(timeout, call.Traits.Timeout)
	}
	if call.Spec.MaxTimeout > 0 {
		timeout = min(timeout, call.Spec.MaxTimeout)
	}
	return timeout
}

// Bound gives the context of an attempt, which ends after the call's AttemptTimeout. For a function or an MCP tool,
// alive starts that anew, within tool.MaxTimeouts of them and the time that its caller has left.
func Bound(parent context.Context, call *tool.Call, left time.Duration) (_ context.Context, alive, cancel func()) {
	timeout := call.AttemptTimeout
	if kind := call.Spec.Kind; kind != tool.Hosted && kind != tool.MCP {
		ctx, cancel := context.WithTimeout(parent, timeout)
		return ctx, func() {}, cancel
	}
	ctx, end := context.WithCancelCause(parent)
	start, ceiling := time.Now(), min(left, tool.MaxTimeouts*min(timeout, math.MaxInt64/tool.MaxTimeouts))
	timer := time.AfterFunc(timeout, func() { end(context.DeadlineExceeded) })
	return ctx, func() { timer.Reset(min(timeout, ceiling-time.Since(start))) }, func() { timer.Stop(); end(nil) }
}
