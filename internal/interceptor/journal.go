package interceptor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/retry"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// around is the stages that see every result, whichever stage gave it. journal is outermost, so refusals are
// recorded too. present is inside it, so what is replayed is what the model was given.
func (c *Chain) around(ctx context.Context, r *run, inside func(context.Context, *outcome)) *tool.Result {
	o := c.newOutcome(r)
	var record journal.Record
	for _, observer := range c.Observers {
		var ended func(journal.Record, *tool.Spec)
		ctx, ended = observer(ctx)
		defer func() {
			if record.Value() == nil {
				record = o.record(o.result)
			}
			ended(record, o.Spec)
		}()
	}
	ctx = r.secrets.ForLogs(ctx)
	o.survive(ctx, func() { inside(ctx, o) })
	defer r.script.keep(context.WithoutCancel(ctx), o)
	if o.earlier != "" && !r.intent.Yielded() {
		r.intent.Discard(context.WithoutCancel(ctx))
		return o.result
	}
	o.survive(ctx, func() { o.present(c.Now()) })
	record = c.journal(context.WithoutCancel(ctx), o)
	c.settleOwn(ctx, o, record.Value())
	return o.result
}

// survive turns a stage's panic into a result, so that the stages around it still do their part.
func (o *outcome) survive(ctx context.Context, stage func()) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		o.result, o.earlier = tool.Refuse(o.panicked(ctx, cause)), ""
		if o.Attempt > 0 {
			o.result.Status = tool.Failed
		}
		if o.Attempt > 0 && o.MayWrite() {
			o.result.Status, o.state = tool.OutcomeUnknown, effect.Unknown
		}
	}()
	stage()
}

// panicked is the failure of a call that met a bug in a tool or a stage.
func (o *outcome) panicked(ctx context.Context, cause any) *tool.Error {
	message := o.clean(fmt.Sprint(cause))
	o.decider.log.ErrorContext(ctx, "panic", "execution_id", o.ExecutionID, "panic", message, "stack", string(debug.Stack()))
	return tool.Errorf(tool.ExecutionError, tool.CodePanic, "an internal error (panic) ended the call: %s", message)
}

// journal ends the call's intent with its result, and returns the record, unless a peer's stands.
func (c *Chain) journal(ctx context.Context, o *outcome) journal.Record {
	r, result := o.run, o.result
	if o.Attempt > 0 {
		c.expose(ctx, o, o.entry)
	}
	if result.Status != tool.OK && len(o.dispatches) > 0 {
		r.receipt.Drop(o.ExecutionID)
	}
	if s, ok := o.Script.(*script); ok {
		s.end(ctx, result)
	}
	record := o.record(result)
	err := r.intent.End(ctx, journal.Outcome{
		Record: record, Whole: secret.Text(o.Masker, o.whole.Text), State: o.state, HasChildren: r.children.Load() > 0, Vouches: o.vouches(),
		Unfinished: o.Script != nil && result.Status != tool.OK,
	})
	if errors.Is(err, journal.ErrTakenOver) {
		if call, readErr := c.Store.Journal.Await(ctx, o.ExecutionID, nil); readErr == nil {
			o.result = wire.FromCall(call)
			o.result.CallID = result.CallID
			return journal.Record{}
		}
	}
	switch {
	case err != nil:
		result.Warnings = append(slices.Clip(result.Warnings), tool.UnsavedWarning+" The cause: "+o.clean(err.Error()))
	case !o.Key.IsZero() && r.intent.InDoubt() && len(o.dispatches) > 0:
		result.Warnings = append(slices.Clip(result.Warnings), "The journal was away when this read began, so its idempotency key may not replay it.")
	}
	if c.Log.Enabled(ctx, slog.LevelDebug) {
		c.Log.DebugContext(ctx, "call", "execution_id", o.ExecutionID, "session", o.Session.ID, "tool", result.Requested, "status", result.Status, "duration", result.Duration)
	}
	return record
}

// settleOwn settles what the call's end allows: the calls that it resumed, or itself, if it is in doubt and its
// verifying tool answers in time.
func (c *Chain) settleOwn(ctx context.Context, o *outcome, record *pb.Call) {
	switch {
	case record == nil || len(o.dispatches) == 0:
	case o.repeat.Action == effect.Resume && !o.state.InDoubt():
		c.Settler.Resumed(context.WithoutCancel(ctx), o.repeat.Call.Identity, o.EffectID, o.result)
	case o.state.InDoubt():
		bounded, cancel := o.run.verifyContext(ctx)
		defer cancel()
		if !c.Settler.Verify(bounded, record, &o.Session) {
			return
		}
		if call, err := c.Store.Journal.Call(ctx, o.ExecutionID); err == nil {
			o.result.Resolve(call.GetResolution().GetOutcome(), call.GetResolution().GetText())
			if !o.run.intent.Yielded() {
				c.collect(ctx, o.run, effect.Claim{ID: o.ExecutionID})
			}
		}
	}
}

// record is the call as the journal keeps it. A nil result stands for an open call.
func (o *outcome) record(result *tool.Result) journal.Record {
	if result == nil {
		result = o.identify(&tool.Result{})
	}
	r := wire.Record(&o.Call, result, o.dispatches, o.run.start)
	o.findings.Describe(&o.Candidate, r)
	if g := o.run.group; g != nil && g.id != o.Parent {
		r.BatchId = string(g.id)
	}
	if o.EffectID != "" && o.MayWrite() {
		r.EffectId, r.Timeout = o.EffectID, durationpb.New(retry.Timeout(&o.Call))
	}
	switch {
	case o.Arguments == nil && len(o.RawArguments) > tool.MaxArgumentBytes:
		r.Arguments = "[arguments over the size limit are not kept]"
	case o.Arguments == nil:
		r.Arguments = o.guessing().RedactArguments(o.RawArguments)
	case len(o.repairs) > 0 && o.RawArguments != r.GetArguments():
		r.RawArguments = o.RawArguments
	}
	return secret.Message(o.Masker, r)
}

// expose notes that the session is about to be given the words of a tool, which is nil if it is gone.
func (c *Chain) expose(ctx context.Context, o *outcome, from *catalog.Entry) {
	if !o.decider.settings.Flow.On() || o.run.own || from.Trusted() || from != nil && from.Spec.Relays {
		return
	}
	if err := c.Store.Exposures.Expose(ctx, o.Session.ID); err != nil {
		c.Log.WarnContext(ctx, "a session's exposure is not in the store yet", "session", o.Session.ID, "error", err)
	}
}

// vouches reports whether the values in the result may be sent to: those of a trusted read that made no other call.
func (o *outcome) vouches() bool {
	return o.decider.settings.Flow.On() && o.result.Status == tool.OK && o.entry.Trusted() && !o.MayWrite() && !o.Spec.Relays && o.run.children.Load() == 0
}
