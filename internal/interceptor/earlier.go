package interceptor

import (
	"context"
	"errors"
	"math"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	// verifyPatience is how long a caller is kept waiting for a verifying tool.
	verifyPatience = 10 * time.Second
	// deliveryPoll is how often a call looks whether another sidecar's caller is still there.
	deliveryPoll = 10 * time.Millisecond
)

// verifyContext bounds a check for which the run's caller waits.
func (r *run) verifyContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(verifyPatience, r.timeLeft()/2))
}

// settleFirst tries to settle the call in doubt that stands in this one's way, and reports whether it is settled.
func (c *Chain) settleFirst(ctx context.Context, o *outcome) bool {
	earlier, err := c.Store.Journal.Call(ctx, o.repeat.Cause.ID)
	if err != nil {
		return false
	}
	ctx, cancel := o.run.verifyContext(ctx)
	defer cancel()
	return c.Settler.Verify(ctx, earlier, &o.Session)
}

// afterRefusal notes what a refusal has told of the earlier call.
func (c *Chain) afterRefusal(ctx context.Context, o *outcome) {
	ctx, cause := context.WithoutCancel(ctx), o.repeat.Cause
	switch action := o.repeat.Action; {
	case o.step != refuse || cause.ID == "":
	case action == effect.Hold && cause.State == effect.MayHaveActed:
		if c.Store.Claims.List(ctx, cause.ID) == nil { // Else the next repeat lists it.
			c.Log.WarnContext(ctx, "a write is held, since the same one failed and may have acted; settle that with `sidecar resolve`. To be held less, "+
				"give the tool read_only, idempotent, effect_key or not_applied_when, or the session hold_repeats: false", "tool", o.Spec.Name, "earlier", cause.ID)
		}
	case o.repeat.TellsResult():
		c.collect(ctx, o.run, cause)
		if o.repeat.Call.Named {
			c.expose(ctx, o, o.entry) // The refusal holds the earlier result.
		}
	}
}

// collect notes that the run's caller gets a result that its own caller had not heard.
func (c *Chain) collect(ctx context.Context, r *run, of effect.Claim) {
	ours := of.Caller.IsScript() && r.script != nil // Nobody but the script has it yet.
	if of.Caller != effect.Heard && !ours && of.Collected.IsZero() && r.receipt.Connected() {
		_ = c.Store.Claims.Collect(ctx, of.ID) // Else other calls stay held for a while.
	}
}

// followEarlier answers with the result of the verdict's cause, or waits for that. It returns nil if the call is
// to be decided again.
func (c *Chain) followEarlier(ctx context.Context, o *outcome) *tool.Result {
	r, cause := o.run, o.repeat.Cause
	if o.repeat.Action == effect.Poll {
		time.Sleep(deliveryPoll)
		return nil
	}
	if o.repeat.Action == effect.Replay {
		ctx = context.WithoutCancel(ctx)
	}
	patience := time.Duration(math.MaxInt64)
	if r.yield != nil && !r.intent.Yielded() && cause.Yielded && o.repeat.Action == effect.Join {
		patience = o.YieldAfter - c.Now().Sub(r.start)
	} else {
		defer c.yieldWhenDue(ctx, o)()
	}
	earlier, err := c.awaitCall(ctx, cause.ID, patience)
	switch {
	case errors.Is(err, sqldb.ErrNotFound) && (o.repeat.Action == effect.Replay || o.repeat.Action == effect.Recheck):
		return c.answerWith(ctx, o, effect.Erased(cause, o.Name), cause)
	case err != nil && o.repeat.UnderItsKey():
		return from("journal", tool.ResultPending(err))
	case err != nil && ctx.Err() != nil:
		return from("effects", tool.SkipEnded(ctx))
	case err != nil:
		return refusedBy("effects", tool.JournalDown(err))
	case o.repeat.Action == effect.Wait:
		r.twin = r.twin || o.repeat.Call.Held() && cause.Identity == o.repeat.Call.Identity && earlier.GetResult().GetStatus() == tool.OK
		return nil
	case o.repeat.Action == effect.Recheck:
		return c.recheck(ctx, o, earlier)
	}
	return c.answerWith(ctx, o, earlier, cause)
}

// awaitCall returns the record of a call once it has ended, or as it stands when the patience is used up.
func (c *Chain) awaitCall(ctx context.Context, id tool.ExecutionID, patience time.Duration) (*pb.Call, error) {
	var over <-chan struct{}
	if patience < math.MaxInt64 {
		var stop func()
		over, stop = c.After(patience)
		defer stop()
	}
	return c.Store.Journal.Await(ctx, id, over)
}

// answerWith gives the call the result of an earlier one, which is RUNNING if that has none yet.
func (c *Chain) answerWith(ctx context.Context, o *outcome, earlier *pb.Call, claim effect.Claim) *tool.Result {
	ctx, o.earlier = context.WithoutCancel(ctx), tool.IDOf(earlier)
	if o.decider.settings.Flow.On() {
		c.expose(ctx, o, c.Catalog.EntryOf(ctx, earlier))
	}
	result := wire.FromCall(earlier)
	if result.Status == tool.Open {
		result = tool.StillRunning(o.earlier, result.Tool, c.Store.InFlight.Progress(o.earlier))
	} else {
		c.collect(ctx, o.run, claim)
	}
	if result.Tool == tool.RunScript && result.Status == tool.OK && !o.run.intent.Yielded() {
		o.run.receipt.AddScript(o.earlier)
	}
	result.Replayed, result.CallID = result.Status != tool.Running && o.Traits.Awaits == "", o.ID
	if earlier.GetSessionId() != o.Session.ID {
		result.Escalation = nil
	}
	return result
}

// recheck returns nil if a call that was not applied may be made again. A later call may have made its effect
// in other words, of which a run that is resumed from before knows nothing.
func (c *Chain) recheck(ctx context.Context, o *outcome, earlier *pb.Call) *tool.Result {
	bounded, cancel := o.run.verifyContext(ctx)
	defer cancel()
	switch found, err := c.Settler.FindEffect(bounded, earlier, &o.Session); {
	case err != nil:
		return refusedBy("effects", effect.Unchecked(o.Spec.Name, tool.IDOf(earlier), err))
	case !found:
		o.run.effectAbsent = true
		return nil
	}
	// The record stays as it is, since that call did not act.
	earlier.Resolution = &pb.Resolution{Outcome: tool.Applied, Text: o.Spec.Name + " took effect through a later call, so it was not run again."}
	return c.answerWith(ctx, o, earlier, o.repeat.Cause)
}
