package interceptor

import (
	"context"
	"errors"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/store/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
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
	Entries     []envelope.Entry
	Concurrency Concurrency
	// Accepted is called once, when the calls are durable and before the first starts.
	Accepted func([]envelope.Entry)
	// Result is called for each accepted call, in order.
	Result func(*tool.Result)
}

var errBlocked = errors.New("an earlier call waits for approval")

// RunBatch gives each call of the batch its one result. It fails only if the key was used for
// something else or with ErrBusy, and then before it accepts anything.
func (c *Chain) RunBatch(ctx context.Context, b Batch) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer c.running.add(b.Session.ID, b.Key.Name, cancel)()
	var cost int64
	for _, e := range b.Entries {
		cost += limit.ValuesCost(e.Arguments)
	}
	release, ok := c.roomToParse(ctx, cost)
	if !ok {
		return c.turnBatchAway(ctx, b)
	}
	defer release()
	entries := c.opener(&b.Session).Flatten(b.Entries)
	calls := c.entryRuns(b.Request, entries, nil)
	if !b.Key.IsZero() {
		parts := []string{"batch", b.Session.Principal}
		for i, call := range calls {
			parts = append(parts, entries[i].Position, entries[i].Name, call.canonical())
		}
		root := c.Store.Digest(parts...)
		if _, err := c.Store.Journal.Holder(ctx, b.Session.ID, journal.Claim{Key: b.Key, Digest: root}); errors.Is(err, journal.ErrKeyReused) {
			return err
		}
		for _, call := range calls {
			call.claim.RootDigest = root
		}
	}
	c.accept(ctx, calls)
	b.Accepted(entries)
	c.runEntries(ctx, calls, b.Concurrency, b.Result)
	return nil
}

func (c *Chain) turnBatchAway(ctx context.Context, b Batch) error {
	if c.keyMayHaveRun(ctx, &b.Request) {
		return ErrBusy
	}
	b.Accepted(b.Entries)
	for _, e := range b.Entries {
		request := b.Request
		request.Name, request.ID = e.Name, e.ID
		b.Result(c.turnAway(ctx, request))
	}
	return nil
}

func (c *Chain) entryRuns(shared tool.Request, entries []envelope.Entry, parent *run) []*run {
	runs := make([]*run, len(entries))
	for i, e := range entries {
		request := shared
		request.Name, request.RawArguments, request.ID, request.Key = e.Name, e.Arguments, e.ID, shared.Key.Child(e.Position)
		request.CutOff = e.CutOff
		runs[i] = c.newRun(request, parent)
		runs[i].envelope = e.Faulty
		if parent != nil {
			runs[i].deadline = parent.deadline
		}
	}
	return runs
}

// accept makes the calls durable. If it cannot, they go on, and admit refuses those that may write.
func (c *Chain) accept(ctx context.Context, runs []*run) {
	records := wire.Each(runs, func(r *run) journal.Record { return c.newPass(r).record(nil) })
	intents, err := c.Store.Journal.Accept(context.WithoutCancel(ctx), records)
	if err != nil {
		c.Log.WarnContext(ctx, "a batch could not be recorded", "error", err)
	}
	for i, r := range runs {
		r.intent = intents[i]
	}
	crashpoint.Reach(crashpoint.AfterAccept)
}

func (c *Chain) runEntries(ctx context.Context, calls []*run, concurrency Concurrency, emit func(*tool.Result)) {
	c.markDuplicates(ctx, calls)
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
			call.start, results[i] = c.Now(), make(chan *tool.Result, 1)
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
func (c *Chain) freeRead(ctx context.Context, r *run) bool {
	trial := c.newRun(r.call.Request, nil)
	trial.envelope = r.envelope
	return c.dryRun(ctx, trial).Status != tool.ApprovalRequired && !trial.latest.MayWrite()
}
