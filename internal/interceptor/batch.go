package interceptor

import (
	"context"
	"sync"

	"github.com/google/uuid"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/store/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store/inflight"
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
	// Together says that the caller is sent the results only when all are there, and so has heard none before.
	Together bool
}

// maxScriptReads is how many of a script's reads run at once.
const maxScriptReads = 32

// RunBatch gives each call of the batch its one result. It fails only if the key was used for
// something else or with ErrBusy, and then before it accepts anything.
func (c *Chain) RunBatch(caller context.Context, b Batch) error {
	ctx, cancel := context.WithCancelCause(caller)
	defer cancel(nil)
	defer c.Store.InFlight.Add(&inflight.Work{Call: &tool.Call{Request: b.Request}, Cancel: cancel})()
	release, ok := c.Intake.RoomToParse(ctx, wire.Each(b.Entries, func(e envelope.Entry) string { return e.Arguments })...)
	if !ok {
		return c.turnBatchAway(ctx, b)
	}
	defer release()
	entries := c.decider().opener(&b.Session).Flatten(b.Entries)
	calls := c.entryRuns(b.Request, entries, nil)
	if !b.Key.IsZero() && len(calls) > 0 {
		parts := []string{"batch", b.Session.Principal}
		for i, call := range calls {
			parts = append(parts, entries[i].Position, entries[i].Name, call.canonical())
		}
		root := c.Store.Digest(parts...)
		whole := effect.Call{Names: effect.Names{Key: effect.Key{Name: calls[0].key.Name, Request: root, Root: root}}}
		if _, refusal := c.decider().meet(ctx, whole, calls[0].unread()); refusal != nil && refusal.Fault != nil {
			return refusal.Fault
		}
		for _, call := range calls {
			call.key.Root = root
		}
	}
	all := c.Store.Claims.Receipt(caller)
	defer all.Close()
	for _, call := range calls {
		call.receipt = all
		if !b.Together {
			call.receipt = c.Store.Claims.Receipt(caller)
		}
	}
	c.decider().markCopies(ctx, calls)
	c.accept(ctx, calls)
	b.Accepted(entries)
	c.runEntries(ctx, calls, b.Concurrency, func(r *run, result *tool.Result) {
		b.Result(result)
		if !b.Together {
			r.receipt.Close()
		}
	})
	return nil
}

func (c *Chain) turnBatchAway(ctx context.Context, b Batch) error {
	if !b.Key.IsZero() && c.Store.Claims.KnowsKey(ctx, b.Session.ID, b.Key.Name) {
		return ErrBusy
	}
	b.Accepted(b.Entries)
	for _, e := range b.Entries {
		b.Result(c.turnAway(ctx, tool.Request{Name: e.Name, ID: e.ID, Session: b.Session}))
	}
	return nil
}

func (c *Chain) entryRuns(shared tool.Request, entries []envelope.Entry, parent *run) []*run {
	together := &group{}
	if parent != nil {
		together.id = parent.call.ExecutionID
	} else if len(entries) > 1 {
		together.id = tool.ExecutionID("batch-" + uuid.NewString())
	}
	return wire.Each(entries, func(e envelope.Entry) *run {
		request := shared
		request.Name, request.RawArguments, request.ID, request.Key = e.Name, e.Arguments, e.ID, shared.Key.Child(e.Position)
		request.CutOff, request.Message.Slot = e.CutOff, shared.Message.Slot+"#"+e.Position
		r := c.newRun(request, parent)
		r.envelope, r.group = e.Faulty, together
		if parent != nil {
			r.deadline = parent.deadline
		}
		return r
	})
}

// accept makes the calls durable. If it cannot, they go on, and admit refuses those that may write.
func (c *Chain) accept(ctx context.Context, runs []*run) {
	intents := wire.Each(runs, func(r *run) *journal.Intent { return r.intent })
	records := wire.Each(runs, func(r *run) journal.Record { return c.newOutcome(r).record(nil) })
	if err := c.Store.Journal.Accept(context.WithoutCancel(ctx), intents, records); err != nil {
		c.Log.WarnContext(ctx, "a batch could not be recorded", "error", err)
	}
	crashpoint.Reach(crashpoint.AfterAccept)
}

func (c *Chain) runEntries(ctx context.Context, calls []*run, concurrency Concurrency, emit func(*run, *tool.Result)) {
	// Once ctx has ended, each later entry is replayed if it is done, and else skipped.
	ctx, block := context.WithCancelCause(ctx)
	defer block(nil)
	freeRead := func(r *run) bool {
		d := c.decider()
		read, _ := d.read(ctx, r)
		return !read.MayWrite() && !read.Spec.Script && d.decide(ctx, r).step != ask
	}
	for len(calls) > 0 {
		n := 1
		switch {
		case concurrency == All:
			n = len(calls)
		case concurrency == Reads && len(calls) > 1 && freeRead(calls[0]):
			for n < len(calls) && (n < maxScriptReads || !calls[0].call.Scripted) && freeRead(calls[n]) {
				n++
			}
		}
		calls[0].group.later = calls[n:]
		var running sync.WaitGroup
		results := make([]chan *tool.Result, n)
		for i, call := range calls[:n] {
			call.start, results[i] = c.Now(), make(chan *tool.Result, 1)
			running.Go(func() { results[i] <- c.start(ctx, call) })
		}
		var stop error
		for i, result := range results {
			r := <-result
			if r.Status == tool.ApprovalRequired || r.Status == tool.Running {
				stop = tool.ErrBlocked
			} else if calls[i].call.Scripted && r.Halts() {
				stop = tool.ErrHalted
			}
			emit(calls[i], r)
		}
		running.Wait()
		if calls = calls[n:]; stop != nil {
			block(stop)
		}
	}
}
