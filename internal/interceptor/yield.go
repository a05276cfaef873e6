package interceptor

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// yieldWhenDue answers the caller RUNNING once its yield_after has passed, unless stop is called first. stop
// waits for that to be done.
func (c *Chain) yieldWhenDue(ctx context.Context, o *outcome) (stop func()) {
	r := o.run
	if r.yield == nil || r.intent.Yielded() || o.entry == nil {
		return func() {}
	}
	due, cancel := c.After(o.YieldAfter - c.Now().Sub(r.start))
	// The call goes on to change its outcome, so the record is made of a copy.
	stopped, now := make(chan struct{}), *o
	now.plan = new(*o.plan)
	now.reading = new(*o.reading)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-stopped:
		case <-due:
			record := now.record(nil)
			// A call whose result could not be had later keeps its caller waiting.
			if ctx.Err() == nil && r.intent.Yield(ctx, now.repeat.Call, now.step == proceed, record) == nil {
				r.detach()
				r.receipt.Drop(r.call.ExecutionID)
				r.answered.Store(true)
				running := tool.StillRunning(r.call.ExecutionID, record.Value().GetResult().GetTool(), c.Store.InFlight.Progress(r.call.ExecutionID))
				running.CallID, running.Parent, running.Requested = r.call.ID, r.call.Parent, record.Value().GetResult().GetRequestedTool()
				r.yield(running)
			}
		}
	})
	return func() {
		cancel()
		close(stopped)
		watcher.Wait()
	}
}

// waitFor is the tool wait_call: it gives the result of an earlier call of the same session and principal.
func (c *Chain) waitFor(ctx context.Context, o *outcome) *tool.Result {
	id, patience := o.Traits.Awaits, min(o.Traits.Timeout, o.run.timeLeft(), cmp.Or(o.YieldAfter, math.MaxInt64))
	claim, err := c.Store.Claims.Claim(ctx, id)
	theirs := claim.Session == c.view.Names.Session(o.Session.ID) && claim.Principal == c.view.Names.Principal(o.Session.Principal)
	if errors.Is(err, sqldb.ErrNotFound) || err == nil && (!theirs || !claim.Yielded) {
		return refusedBy("admit", tool.Errorf(tool.ResourceNotFound, tool.CodeOutputNotFound,
			"This session has no call %q to wait for. Use the execution_id of a result that said it goes on.", text.Clip(string(id), 128)))
	}
	earlier, err := c.awaitCall(ctx, id, patience)
	switch {
	case ctx.Err() != nil:
		return from("admit", tool.SkipEnded(ctx))
	case err != nil:
		return refusedBy("admit", tool.JournalDown(err))
	}
	result := c.answerWith(ctx, o, earlier, claim)
	if result.Status == tool.OK && !o.Scripted {
		o.run.receipt.AddAwaited(id)
	}
	return result
}
