package interceptor

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/arguments"
	"github.com/toolsidecar/toolsidecar/internal/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/batch"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// journal replays or joins a call by its idempotency key, and records every other outcome.
func (c *Chain) journal(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	if !call.Key.IsZero() {
		// The principal is part of it, so that one customer is never replayed another's result.
		st.claim.Key, st.claim.Digest = call.Key, c.Store.Digest("key", call.Session.Principal, call.Name, canonical(call))
		if call.Key.Position == "" {
			st.claim.RootDigest = st.claim.Digest
		}
	}
	for {
		if result := c.replay(ctx, call); result != nil {
			return result
		}
		st.again, st.settings = false, c.settings.Load()
		result := next(ctx, call)
		// A call that was turned away may have lost its grant or the last of a budget to its own twin.
		if !st.again && (len(call.Dispatches) > 0 || !c.twinStarted(ctx, call)) {
			return c.finish(ctx, call, result)
		}
	}
}

// twinStarted reports whether the same call has been dispatched under the call's key.
func (c *Chain) twinStarted(ctx context.Context, call *tool.Call) bool {
	if call.Key.IsZero() || ctx.Err() != nil {
		return false
	}
	id, _ := c.Store.Holder(ctx, call.Session.ID, stateOf(call).claim) // In doubt, admit decides.
	return id != "" && id != call.ExecutionID
}

// replay returns the result that the call's key settles, or nil if the call is to run.
func (c *Chain) replay(ctx context.Context, call *tool.Call) *tool.Result {
	if call.Key.IsZero() {
		return nil
	}
	st := stateOf(call)
	end := func(result *tool.Result) *tool.Result {
		result.Error.Stage = "journal"
		return c.finish(ctx, call, c.dress(call, result))
	}
	for {
		// A done context must not keep a batch's entry from its recorded result.
		id, err := c.Store.Holder(context.WithoutCancel(ctx), call.Session.ID, st.claim)
		if errors.Is(err, store.ErrKeyClosed) && batch.IsEnvelope(call.Name) {
			return nil // Each child is replayed or skipped.
		}
		if refusal := keyRefusal(err); refusal != nil {
			return end(refusal)
		}
		if id == "" {
			return nil // Also where the store cannot be read: admit takes the key or refuses.
		}
		result, err := c.Store.Await(ctx, id)
		switch {
		case err != nil:
			unknown := tool.Errorf(tool.Unavailable, "result_pending",
				"an earlier call with the same idempotency key has started, and its result cannot be had now (%v).", err)
			unknown.Retryable = true
			return end(&tool.Result{Status: tool.OutcomeUnknown, Error: unknown})
		case spentNothing(result):
			// That call gives the key back, unless the journal cannot be written.
			if again, _ := c.Store.Holder(ctx, call.Session.ID, st.claim); again == id {
				return end(tool.Refuse(journalDown(errors.New("an earlier result is not written yet"))))
			}
			continue
		}
		c.Store.Leave(call.ExecutionID)
		if st.accepted {
			_ = c.Store.Discard(context.WithoutCancel(ctx), call.ExecutionID) // The store tries again.
		}
		result.Replayed, result.CallID = true, call.ID
		return result
	}
}

// keyRefusal is the result for a key that was reused or closed, and nil for any other error.
func keyRefusal(err error) *tool.Result {
	switch {
	case errors.Is(err, store.ErrKeyReused):
		result := tool.Refuse(tool.Errorf(tool.InvalidParameters, "idempotency_key_reused", "The tool did not run: %v.", err))
		result.Fault = err
		return result
	case errors.Is(err, store.ErrKeyClosed):
		result := tool.Skip("interrupted", "it was interrupted.")
		result.Error.Retryable = false
		return result
	}
	return nil
}

func journalDown(err error) *tool.Error {
	refusal := tool.Errorf(tool.Unavailable, "journal_unavailable",
		"The tool did not run, because the sidecar cannot write its journal (%v). Try again later.", err)
	refusal.Retryable = true
	return refusal
}

// spentNothing reports whether a call with this result gives back what admit spent.
func spentNothing(result *tool.Result) bool {
	return result.Status == tool.Refused || result.Status == tool.Skipped
}

func (c *Chain) finish(ctx context.Context, call *tool.Call, result *tool.Result) *tool.Result {
	st := stateOf(call)
	ctx = context.WithoutCancel(ctx)
	record := c.record(call, result)
	record.Whole, record.Open = st.whole, st.accepted || st.begun
	switch {
	case st.spent != nil && spentNothing(result):
		record.Refund = st.spent
	case st.spent != nil:
		record.Key = call.Key
	case st.begun:
		// The store may have committed a Begin that it reported as failed.
		record.Refund = &store.Spend{Session: call.Session.ID, Claim: st.claim, Grant: record.Call.GetGrantId()}
	}
	crashpoint.Reach(crashpoint.BeforeResult)
	if crashpoint.IntentOff() && st.spent != nil {
		_ = c.Store.Begin(ctx, c.record(call, nil), st.spent, false) // As a sidecar would that records a key only afterwards.
	}
	var err error
	if record.Open || !call.Key.IsZero() || st.nested || st.batched || st.expanded || st.wrote.Load() || len(call.Dispatches) > 0 && call.MayWrite() {
		err = c.Store.Finish(ctx, record)
	} else {
		err = c.Store.FinishLater(ctx, record)
	}
	crashpoint.Reach(crashpoint.AfterResult)
	if errors.Is(err, store.ErrTakenOver) {
		if stands, readErr := c.Store.Await(ctx, call.ExecutionID); readErr == nil {
			return stands
		}
	}
	switch {
	case err != nil:
		result.Warnings = append(slices.Clip(result.Warnings), store.UnsavedWarning+" The cause: "+c.Secrets.Redact(err.Error()))
	case !call.Key.IsZero() && st.spent == nil && len(call.Dispatches) > 0:
		result.Warnings = append(slices.Clip(result.Warnings), "The journal was away when this read began, so its idempotency key will not replay it.")
	}
	if c.Log.Enabled(ctx, slog.LevelDebug) {
		c.Log.DebugContext(ctx, "call", "execution_id", call.ExecutionID, "session", call.Session.ID,
			"tool", result.Requested, "status", result.Status, "duration", result.Duration)
	}
	return result
}

// record is the call as the journal keeps it. A nil result stands for an open call.
func (c *Chain) record(call *tool.Call, result *tool.Result) *store.Record {
	if result == nil {
		result = c.identify(call, &tool.Result{})
	}
	r := &pb.Call{
		Arguments:      c.Shown(call),
		Result:         wire.Result(result),
		Dispatches:     wire.Each(call.Dispatches, wire.Dispatch),
		SessionId:      call.Session.ID,
		TurnId:         call.Session.Turn,
		Principal:      call.Session.Principal,
		IdempotencyKey: call.Key.String(),
		CreateTime:     wire.Time(call.Start),
	}
	if call.Arguments != nil && len(call.Repairs) > 0 && call.RawArguments != string(call.Arguments) {
		r.RawArguments = text.Valid(c.Secrets.RedactArguments(call.RawArguments, slices.Concat(call.Traits.Secrets, guessedLiterals(call))...))
	}
	if call.Grant != nil {
		r.GrantId = call.Grant.ID
	}
	return &store.Record{Call: r}
}

// Shown gives the call's arguments as they may be stored or shown.
func (c *Chain) Shown(call *tool.Call) string {
	if call.Arguments == nil {
		if len(call.RawArguments) > tool.MaxArgumentBytes {
			return "[arguments over the size limit are not kept]"
		}
		return text.Valid(c.Secrets.RedactArguments(call.RawArguments, guessedLiterals(call)...))
	}
	st := stateOf(call)
	if st.shownArguments == "" {
		st.shownArguments = text.Valid(c.Secrets.RedactArguments(string(call.Arguments), call.Traits.Secrets...))
	}
	return st.shownArguments
}

// canonical gives the model's argument text in canonical form.
func canonical(call *tool.Call) string {
	st := stateOf(call)
	if st.canonical == "" {
		st.canonical = arguments.Canonical(call.RawArguments)
	}
	return st.canonical
}
