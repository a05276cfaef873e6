package interceptor

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// journal replays or joins a call by its idempotency key, and records every other outcome.
func (c *Chain) journal(ctx context.Context, p *pass, next handler) *tool.Result {
	if !p.Key.IsZero() {
		// The principal is part of it, so that one customer is never replayed another's result.
		p.claim.Key, p.claim.Digest = p.Key, c.Store.Digest("key", p.Session.Principal, p.Name, p.canonical())
		if p.Key.Position == "" {
			p.claim.RootDigest = p.claim.Digest
		}
	}
	for ; ; p = c.newPass(p.run) {
		if result := c.replay(ctx, p); result != nil {
			return result
		}
		result := next(ctx, p)
		if p.answeredBy != nil {
			return c.answerWith(ctx, p, p.answeredBy)
		}
		// A call that was turned away may have lost its grant or the last of a budget to its own twin.
		if !p.outdated && (len(p.dispatches) > 0 || !c.twinStarted(ctx, p)) {
			return c.verified(ctx, p, c.finish(ctx, p, result))
		}
	}
}

// twinStarted reports whether the same call has been dispatched under the call's key.
func (c *Chain) twinStarted(ctx context.Context, p *pass) bool {
	if p.Key.IsZero() || ctx.Err() != nil {
		return false
	}
	id, _ := c.Store.Journal.Holder(ctx, p.Session.ID, p.claim) // In doubt, admit decides.
	return id != "" && id != p.ExecutionID
}

// replay returns the result that the call's key settles, or nil if the call is to run.
func (c *Chain) replay(ctx context.Context, p *pass) *tool.Result {
	if p.Key.IsZero() {
		return nil
	}
	end := func(result *tool.Result) *tool.Result {
		result.Error.Stage = "journal"
		return c.finish(ctx, p, c.dress(p, result))
	}
	for {
		// A done context must not keep a batch's entry from its recorded result.
		id, err := c.Store.Journal.Holder(context.WithoutCancel(ctx), p.Session.ID, p.claim)
		if errors.Is(err, journal.ErrKeyClosed) && p.envelope != nil {
			return nil // Each child is replayed or skipped.
		}
		if refusal := keyRefusal(err); refusal != nil {
			return end(refusal)
		}
		if id == "" {
			return nil // Also where the store cannot be read: admit takes the key or refuses.
		}
		call, err := c.Store.Journal.Await(ctx, id)
		if err == nil && isUnresolved(call) && c.verifyNow(ctx, p, call) {
			continue
		}
		switch {
		case err != nil:
			unknown := tool.Errorf(tool.Unavailable, tool.CodeResultPending,
				"an earlier call with the same idempotency key has started, and its result cannot be had now (%v).", err)
			unknown.Retryable = true
			return end(&tool.Result{Status: tool.OutcomeUnknown, Error: unknown})
		case spentNothing(wire.FromCall(call)):
			// That call gives the key back, unless the journal cannot be written.
			if again, _ := c.Store.Journal.Holder(ctx, p.Session.ID, p.claim); again == id {
				return end(tool.Refuse(journalDown(errors.New("an earlier result is not written yet"))))
			}
			continue
		}
		return c.answerWith(ctx, p, call)
	}
}

// answerWith ends a call with the result of an earlier one. It gets no record of its own.
func (c *Chain) answerWith(ctx context.Context, p *pass, earlier *pb.Call) *tool.Result {
	ctx = context.WithoutCancel(ctx)
	p.intent.Discard(ctx)
	if p.settings.Flow.On() {
		c.expose(ctx, p, c.entryOf(ctx, earlier))
	}
	if earlier.GetResolution().GetOutcome() == tool.Applied {
		_ = c.Store.Journal.Told(ctx, idOf(earlier), p.Session.ID) // Else other calls stay held for a while.
	}
	result := wire.FromCall(earlier)
	result.Replayed, result.CallID = true, p.ID
	if earlier.GetSessionId() != p.Session.ID {
		result.Escalation = nil
	}
	return result
}

func idOf(call *pb.Call) tool.ExecutionID { return tool.ExecutionID(call.GetResult().GetExecutionId()) }

// keyRefusal is the result for a key that was reused or closed, and nil for any other error.
func keyRefusal(err error) *tool.Result {
	switch {
	case errors.Is(err, journal.ErrKeyReused):
		result := tool.Refuse(tool.Errorf(tool.InvalidParameters, tool.CodeIdempotencyKeyReused, "The tool did not run: %v.", err))
		result.Fault = err
		return result
	case errors.Is(err, journal.ErrKeyClosed):
		result := tool.Skip(tool.CodeInterrupted, "it was interrupted.")
		result.Error.Retryable = false
		return result
	}
	return nil
}

func journalDown(err error) *tool.Error {
	refusal := tool.Errorf(tool.Unavailable, tool.CodeJournalUnavailable,
		"The tool did not run, because the sidecar cannot write its journal (%v). Try again later.", err)
	refusal.Retryable = true
	return refusal
}

// spentNothing reports whether a call with this result gives back what admit spent.
func spentNothing(result *tool.Result) bool {
	return result.Status == tool.Refused || result.Status == tool.Skipped
}

// finish ends the call's intent with its result.
func (c *Chain) finish(ctx context.Context, p *pass, result *tool.Result) *tool.Result {
	ctx = context.WithoutCancel(ctx)
	if p.Attempt > 0 {
		c.expose(ctx, p, p.entry)
	}
	p.recorded = p.record(result)
	end := p.intent.Commit
	if spentNothing(result) {
		end = p.intent.Abort
	}
	err := end(ctx, journal.Outcome{Record: p.recorded, Whole: secret.Text(p.secrets, p.whole), HasChildren: p.children.Load() > 0, Vouches: p.vouches(result)})
	if errors.Is(err, journal.ErrTakenOver) {
		if call, readErr := c.Store.Journal.Await(ctx, p.ExecutionID); readErr == nil {
			stands := wire.FromCall(call)
			stands.CallID, p.recorded = result.CallID, journal.Record{}
			return stands
		}
	}
	switch {
	case err != nil:
		result.Warnings = append(slices.Clip(result.Warnings), tool.UnsavedWarning+" The cause: "+p.clean(err.Error()))
	case !p.Key.IsZero() && !p.intent.Begun() && len(p.dispatches) > 0:
		result.Warnings = append(slices.Clip(result.Warnings), "The journal was away when this read began, so its idempotency key may not replay it.")
	}
	if c.Log.Enabled(ctx, slog.LevelDebug) {
		c.Log.DebugContext(ctx, "call", "execution_id", p.ExecutionID, "session", p.Session.ID,
			"tool", result.Requested, "status", result.Status, "duration", result.Duration)
	}
	return result
}

// record is the call as the journal keeps it. A nil result stands for an open call.
func (p *pass) record(result *tool.Result) journal.Record {
	if result == nil {
		result = p.identify(&tool.Result{})
	}
	r := &pb.Call{
		Arguments:       string(p.Arguments),
		Result:          wire.Result(result),
		Dispatches:      wire.Each(p.dispatches, wire.Dispatch),
		SessionId:       p.Session.ID,
		TurnId:          p.Session.Turn,
		Principal:       p.Session.Principal,
		IdempotencyKey:  p.Key.String(),
		CreateTime:      wire.Time(p.start),
		Labels:          maps.Clone(p.Session.Labels),
		ToolHostId:      p.Session.ToolHost,
		Planning:        p.Session.Planning,
		ReadOnly:        !p.MayWrite(),
		GatedBy:         slices.Clone(p.gatedBy),
		Paths:           slices.Clone(p.Traits.Meaning.Paths),
		Unconfined:      p.Traits.Shell != nil && p.Traits.Shell.Unconfined,
		ShadowDecisions: wire.Each(p.shadows, shadowDecision),
	}
	if p.EffectID != "" && p.MayWrite() {
		r.EffectId, r.Timeout = p.EffectID, durationpb.New(allowedTime(p))
	}
	switch {
	case p.Arguments == nil && len(p.RawArguments) > tool.MaxArgumentBytes:
		r.Arguments = "[arguments over the size limit are not kept]"
	case p.Arguments == nil:
		r.Arguments = p.guessing().RedactArguments(p.RawArguments)
	case len(p.repairs) > 0 && p.RawArguments != r.GetArguments():
		r.RawArguments = p.RawArguments
	}
	if p.Grant != nil {
		r.GrantId = p.Grant.ID
	}
	return secret.Message(p.secrets, r)
}
