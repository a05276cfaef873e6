package interceptor

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/batch"
)

// Concurrency says which entries of a batch may run at the same time.
type Concurrency int

// The kinds of concurrency.
const (
	Sequential Concurrency = iota
	// Reads lets neighbouring read-only entries overlap.
	Reads
	All
)

// Batch is the calls of one model message.
type Batch struct {
	// Request holds what the entries share.
	tool.Request
	Entries     []batch.Entry
	Concurrency Concurrency
	// Accepted is called once, when the calls are durable and before the first starts.
	Accepted func([]batch.Entry)
	// Result is called for each accepted call, in order.
	Result func(*tool.Result)
}

var errBlocked = errors.New("an earlier call waits for approval")

// RunBatch gives each call of the batch its one result. It fails only if the key was used for
// something else, and then before it accepts anything.
func (c *Chain) RunBatch(ctx context.Context, b Batch) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer c.running.add(b.Session.ID, b.Key.Name, cancel)()
	entries := batch.Flatten(b.Entries, c.settings.Load().Repair)
	calls := c.entryCalls(b.Request, entries, nil)
	if !b.Key.IsZero() {
		parts := []string{"batch", b.Session.Principal}
		for i, call := range calls {
			parts = append(parts, entries[i].Position, call.Name, canonical(call))
		}
		root := c.Store.Digest(parts...)
		if _, err := c.Store.Holder(ctx, b.Session.ID, store.Claim{Key: b.Key, Digest: root}); errors.Is(err, store.ErrKeyReused) {
			return err
		}
		for _, call := range calls {
			stateOf(call).claim.RootDigest = root
		}
	}
	c.accept(ctx, calls)
	b.Accepted(entries)
	c.runEntries(ctx, calls, b.Concurrency, b.Result)
	return nil
}

// envelope opens a call that holds others. It is not itself resolved, gated or charged: each child is.
func (c *Chain) envelope(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	if batch.IsEnvelope(call.Name) {
		return c.expand(ctx, call)
	}
	return next(ctx, call)
}

func (c *Chain) expand(ctx context.Context, call *tool.Call) *tool.Result {
	st := stateOf(call)
	entries, err := batch.Open(batch.Entry{Name: call.Name, Arguments: call.RawArguments, ID: call.ID}, st.settings.Repair)
	switch {
	case err != nil:
		return tool.Refuse(err)
	case st.inEnvelope:
		return tool.Refuse(tool.Errorf(tool.InvalidParameters, "invalid_envelope", "None of the calls in this nested %s ran. Call each tool by itself.", batch.Name))
	}
	calls := c.entryCalls(call.Request, entries, call)
	var results []*tool.Result
	if st.checking {
		for _, child := range calls {
			results = append(results, c.dryRun(ctx, child))
		}
		return batch.Join(results)
	}
	st.expanded = true
	c.accept(ctx, calls)
	c.runEntries(ctx, calls, Sequential, func(r *tool.Result) { results = append(results, r) })
	for _, child := range calls {
		st.adopt(child)
		call.Traits.Secrets = append(call.Traits.Secrets, child.Traits.Secrets...)
	}
	return batch.Join(results)
}

func (c *Chain) entryCalls(shared tool.Request, entries []batch.Entry, envelope *tool.Call) []*tool.Call {
	calls := make([]*tool.Call, len(entries))
	for i, e := range entries {
		request := shared
		request.Name, request.RawArguments, request.ID, request.Key = e.Name, e.Arguments, e.ID, shared.Key.Child(e.Position)
		calls[i] = c.newCall(request, envelope)
		st := stateOf(calls[i])
		st.batched, st.inEnvelope = true, e.InEnvelope
		if envelope != nil {
			calls[i].Deadline = envelope.Deadline
		}
	}
	return calls
}

// accept makes the calls durable. If it cannot, they go on, and admit refuses those that may write.
func (c *Chain) accept(ctx context.Context, calls []*tool.Call) {
	records := make([]*store.Record, len(calls))
	for i, call := range calls {
		records[i], stateOf(call).accepted = c.record(call, nil), true
	}
	if err := c.Store.Accept(context.WithoutCancel(ctx), records); err != nil {
		c.Log.WarnContext(ctx, "a batch could not be recorded", "error", err)
	}
	crashpoint.Reach(crashpoint.AfterAccept)
}

func (c *Chain) runEntries(ctx context.Context, calls []*tool.Call, concurrency Concurrency, emit func(*tool.Result)) {
	// Once ctx has ended, each later entry is replayed if it is done, and else skipped.
	ctx, block := context.WithCancelCause(ctx)
	defer block(nil)
	for len(calls) > 0 {
		n := 1
		switch {
		case concurrency == All:
			n = len(calls)
		case concurrency == Reads && c.freeRead(ctx, calls[0]):
			for n < len(calls) && c.freeRead(ctx, calls[n]) {
				n++
			}
		}
		var group sync.WaitGroup
		results := make([]chan *tool.Result, n)
		for i, call := range calls[:n] {
			stateOf(call).arrived, call.Start, results[i] = time.Now(), c.Now(), make(chan *tool.Result, 1)
			group.Go(func() { results[i] <- c.start(ctx, call) })
		}
		waits := false
		for _, result := range results {
			r := <-result
			waits = waits || r.Status == tool.ApprovalRequired
			emit(r)
		}
		group.Wait()
		if calls = calls[n:]; waits {
			block(errBlocked)
		}
	}
}

// freeRead reports whether a call only reads, and will not wait for approval.
func (c *Chain) freeRead(ctx context.Context, call *tool.Call) bool {
	trial := c.newCall(call.Request, nil)
	return c.dryRun(ctx, trial).Status != tool.ApprovalRequired && !trial.MayWrite()
}
