package interceptor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

var (
	errInterrupted = errors.New("it was interrupted")
	errStopping    = errors.New("the sidecar is shutting down")
)

// registry holds the way to cancel each call and batch that is under way.
type registry struct {
	mu        sync.Mutex
	bySession map[string]map[*ticket]struct{}
	// mayYield holds the calls that can be answered RUNNING.
	mayYield map[tool.ExecutionID]*ticket
	// draining is closed, and stopping set, when the sidecar starts to shut down.
	draining chan struct{}
	stopping bool
	all      sync.WaitGroup
}

type ticket struct {
	// run is nil for a batch.
	run    *run
	key    string
	cancel context.CancelCauseFunc
	// progress is the call's latest news, and yielded says that its caller no longer listens to that.
	progress string
	yielded  bool
}

// add registers work, and returns the function that takes it off again.
func (r *registry) add(call *tool.Call, of *run, cancel context.CancelCauseFunc) (remove func()) {
	session := call.Session.ID
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopping {
		cancel(errStopping)
		return func() {}
	}
	if r.bySession == nil {
		r.bySession, r.mayYield = map[string]map[*ticket]struct{}{}, map[tool.ExecutionID]*ticket{}
	}
	if r.bySession[session] == nil {
		r.bySession[session] = map[*ticket]struct{}{}
	}
	t := &ticket{run: of, key: call.Key.Name, cancel: cancel}
	if call.YieldAfter > 0 {
		r.mayYield[call.ExecutionID] = t
	}
	r.bySession[session][t] = struct{}{}
	r.all.Add(1)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if delete(r.bySession[session], t); len(r.bySession[session]) == 0 {
			delete(r.bySession, session)
		}
		delete(r.mayYield, call.ExecutionID)
		r.all.Done()
	}
}

// update changes the ticket of a call that may yield, and returns a copy of it.
func (r *registry) update(id tool.ExecutionID, change func(*ticket)) ticket {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := cmp.Or(r.mayYield[id], new(ticket))
	change(t)
	return *t
}

// Running gives the subject's calls that are under way in this sidecar, oldest first, as they arrived. The journal has
// no row yet for a read, or for a call that waits.
func (c *Chain) Running(subject tool.Subject) []*pb.Call {
	var runs []*run
	c.running.mu.Lock()
	for _, tickets := range c.running.bySession {
		for t := range tickets {
			if t.run != nil && subject.Has(t.run.call.Session.ID, t.run.call.Session.Principal) {
				runs = append(runs, t.run)
			}
		}
	}
	c.running.mu.Unlock()
	slices.SortFunc(runs, func(a, b *run) int { return a.start.Compare(b.start) })
	return wire.Each(runs, func(r *run) *pb.Call { return c.newOutcome(r).record(nil).Value() })
}

// Interrupt cancels the session's calls and batches: those with the key or, without one, all.
// A key is closed first, so that a call which is still on its way does not start either.
func (c *Chain) Interrupt(ctx context.Context, session, key string) (err error) {
	if key != "" {
		err = c.Store.Claims.CloseKey(ctx, session, key)
	}
	c.running.cancel(session, key)
	if key == "" || err != nil {
		return err
	}
	return c.Store.Approvals.CloseKey(ctx, session, key)
}

func (r *registry) cancel(session, key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t := range r.bySession[session] {
		if key == "" || t.key == key {
			t.cancel(errInterrupted)
		}
	}
}

// Stop skips new calls and waits for those under way. When ctx ends it cancels them, and returns
// once each has its result.
func (c *Chain) Stop(ctx context.Context) {
	r := &c.running
	r.mu.Lock()
	r.stopping = true
	close(r.draining)
	r.mu.Unlock()
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, tickets := range r.bySession {
			for t := range tickets {
				t.cancel(errStopping)
			}
		}
	})()
	r.all.Wait()
}

// whyEnded gives the code and the words for the end of a call's context.
func whyEnded(ctx context.Context) (code, why string) {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errInterrupted):
		return tool.CodeInterrupted, "it was interrupted."
	case errors.Is(cause, errBlocked):
		return tool.CodeEarlierCallPending, "an earlier call of its batch waits for approval, or is still running."
	case errors.Is(cause, errHalted):
		return tool.CodeEarlierCallPending, "its script has stopped at an earlier call."
	case errors.Is(cause, errStopping):
		return tool.CodeSidecarStopping, "the sidecar is shutting down."
	case errors.Is(cause, context.DeadlineExceeded):
		return tool.CodeDeadlineExceeded, "its caller's deadline passed."
	default:
		return tool.CodeCancelled, "its caller went away."
	}
}

// skipped is the result of a call whose context ended before it started.
func skipped(ctx context.Context) *tool.Result { return tool.Skip(whyEnded(ctx)) }
