package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrNotStarted is the failure of an attempt whose context ended before it was dispatched.
var ErrNotStarted = errors.New("the call's context ended before it was dispatched")

// Failure says what is known of an attempt that ended with err. A tool's own word stands. Any other
// error is put down to the end of the call's context or of the attempt's, if one has ended.
func Failure(call, attempt context.Context, timeout time.Duration, err error) *tool.Error {
	e, unsent := tool.AsError(err), errors.Is(err, ErrNotStarted)
	if !unsent && (attempt.Err() == nil || errors.As(err, new(*tool.Error))) {
		return e
	}
	e.Category, e.Code, e.Message = tool.Timeout, tool.CodeTimeout, fmt.Sprintf("no answer came within %v.", timeout.Round(time.Millisecond))
	if call.Err() != nil {
		e.Category = tool.Cancelled
		e.Code, e.Message = tool.WhyEnded(call)
	}
	if unsent {
		e.Delivery, e.Final = tool.Unsent, true
	}
	return e
}

// Tries are the attempts of a call, all of which have failed.
type Tries struct {
	Call *tool.Call
	// Reached holds those that reached the tool.
	Reached []tool.Dispatch
	// First is when the call's effect id was first sent.
	First time.Time
	// ChildWrote says that a call which its tool made may have written.
	ChildWrote bool
}

// Repeatable reports whether a failure may pass with time, and it is safe to repeat the call at a given moment.
func (t Tries) Repeatable(e *tool.Error, at time.Time) bool {
	harmless := !t.Call.MayWrite() || t.Call.Spec.Idempotent || t.Call.Traits.Idempotent
	// A tool that has answered is asked again only on its own word.
	didNotAct := e.Delivery == tool.Unsent || e.Delivery == tool.Unreached || e.Retryable
	deduplicated := at.Sub(t.First) < t.Call.Deduplicates() && e.Delivery != tool.Acted
	return tool.Transient(e.Category) && !e.Final && !t.ChildWrote && (harmless || didNotAct || deduplicated)
}

// Conclude gives the call's result, from that of its last attempt, and what is known of its effect. ctx is the call's.
func (t Tries) Conclude(ctx context.Context, last tool.Result, now time.Time) (*tool.Result, effect.State) {
	call, e := t.Call, *last.Error
	e.Retryable = t.Repeatable(&e, now)
	last.Error, last.Attempts = &e, call.Attempt
	tried, state := effect.OfTries(t.Reached), effect.DidNotAct
	// After a tool in the sandbox has answered, the model can look for itself.
	if call.MayWrite() && (tried != effect.MayHaveActed || !call.Confined()) {
		state, e.MayHaveActed = tried, tried == effect.MayHaveActed
	}
	switch writes := call.MayWrite() || t.ChildWrote; {
	case len(e.Halted) > 0 && (e.Halted[0].Status == tool.ApprovalRequired || e.Halted[0].Status == tool.OutcomeUnknown):
		last.Status, last.Escalation, last.Escalations = e.Halted[0].Status, e.Halted[0].Escalation, tool.Asks(e.Halted)
		e.Retryable = last.Status == tool.ApprovalRequired
	case tried == effect.Unknown && writes && !call.Spec.Script:
		last.Status = tool.OutcomeUnknown
	case len(t.Reached) == 0 && ctx.Err() == nil:
		last.Status = tool.Refused
		e.Message = fmt.Sprintf("%s did not run: %s", call.Spec.Name, e.Message)
	case len(t.Reached) == 0, errors.Is(context.Cause(ctx), tool.ErrStopping) && !writes:
		return tool.SkipEnded(ctx), state // Which frees its key, as a crash would.
	case state == effect.TookEffect:
		e.Message += "\nThe call itself did take effect, so do not send it again."
	}
	return &last, state
}
