package tool

import (
	"context"
	"errors"
)

// An ending is a cause for which a call's context is cancelled.
type ending struct{ code, why string }

func (e *ending) Error() string { return e.why }

// The causes for which the sidecar itself ends a call.
var (
	ErrInterrupted error = &ending{CodeInterrupted, "it was interrupted"}
	ErrStopping    error = &ending{CodeSidecarStopping, "the sidecar is shutting down"}
	ErrBlocked     error = &ending{CodeEarlierCallPending, "an earlier call of its batch waits for approval, or is still running"}
	ErrHalted      error = &ending{CodeEarlierCallPending, "its script has stopped at an earlier call"}
)

// WhyEnded gives the code and the words for the end of a call's context.
func WhyEnded(ctx context.Context) (code, why string) {
	cause := context.Cause(ctx)
	if e, ours := errors.AsType[*ending](cause); ours {
		return e.code, e.why + "."
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		return CodeDeadlineExceeded, "its caller's deadline passed."
	}
	return CodeCancelled, "its caller went away."
}

// SkipEnded is the result of a call whose context ended before it started.
func SkipEnded(ctx context.Context) *Result { return Skip(WhyEnded(ctx)) }
