package retry_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/retry"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func ended(t *testing.T, cause error) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	return ctx
}

func TestFailureIsPutDownToTheContextUnlessTheToolExplainsIt(t *testing.T) {
	live, late, interrupted := t.Context(), ended(t, context.DeadlineExceeded), ended(t, tool.ErrInterrupted)
	own := &tool.Error{Code: "declined", Delivery: tool.Declined}
	for name, c := range map[string]struct {
		got      *tool.Error
		code     string
		delivery tool.Delivery
	}{
		"the attempt's time is up":       {retry.Failure(live, late, time.Second, io.EOF), tool.CodeTimeout, tool.Lost},
		"the call was interrupted":       {retry.Failure(interrupted, interrupted, time.Second, io.EOF), tool.CodeInterrupted, tool.Lost},
		"the same, before it was sent":   {retry.Failure(interrupted, interrupted, time.Second, retry.ErrNotStarted), tool.CodeInterrupted, tool.Unsent},
		"the same, with the tool's word": {retry.Failure(interrupted, interrupted, time.Second, own), "declined", tool.Declined},
	} {
		if c.got.Code != c.code || c.got.Delivery != c.delivery {
			t.Errorf("%s: %+v", name, c.got)
		}
	}
}

// The first rows are those of the table of failures in docs/effects.md.
func TestStatusSaysWhatIsKnownOfTheEffect(t *testing.T) {
	read, write, live, stopping := tool.Spec{ReadOnly: true}, tool.Spec{}, t.Context(), ended(t, tool.ErrStopping)
	for _, c := range []struct {
		name       string
		spec       tool.Spec
		delivery   tool.Delivery
		stopping   bool
		childWrote bool
		status     tool.Status
		state      effect.State
	}{
		{"never arrived", write, tool.Unsent, false, false, tool.Refused, effect.DidNotAct},
		{"did not act", write, tool.Declined, false, false, tool.Failed, effect.DidNotAct},
		{"took effect", write, tool.Acted, false, false, tool.Failed, effect.TookEffect},
		{"lost its answer", write, tool.Lost, false, false, tool.OutcomeUnknown, effect.Unknown},
		{"may have acted", write, tool.Answered, false, false, tool.Failed, effect.MayHaveActed},
		{"a read that lost its answer", read, tool.Lost, false, false, tool.Failed, effect.DidNotAct},
		{"the same, whose child wrote", read, tool.Lost, false, true, tool.OutcomeUnknown, effect.DidNotAct},
		{"a read that a shutdown ends", read, tool.Lost, true, false, tool.Skipped, effect.DidNotAct},
		{"a write that a shutdown ends", write, tool.Lost, true, false, tool.OutcomeUnknown, effect.Unknown},
		{"the same, before it was sent", write, tool.Unsent, true, false, tool.Skipped, effect.DidNotAct},
	} {
		e := &tool.Error{Category: tool.ExecutionError, Delivery: c.delivery}
		tries := retry.Tries{Call: &tool.Call{Spec: &c.spec}, ChildWrote: c.childWrote}
		if c.delivery != tool.Unsent {
			tries.Reached = []tool.Dispatch{{Error: e}}
		}
		ctx := map[bool]context.Context{false: live, true: stopping}[c.stopping]
		result, state := tries.Conclude(ctx, tool.Result{Status: tool.Failed, Error: e}, time.Now())
		if result.Status != c.status || state != c.state || result.Error.MayHaveActed != (c.state == effect.MayHaveActed) {
			t.Errorf("%s: %v in state %d, %+v", c.name, result.Status, state, result.Error)
		}
	}
}
