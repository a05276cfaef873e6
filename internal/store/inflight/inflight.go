// Package inflight keeps the calls and batches that are under way in this process, and the way to cancel each.
package inflight

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxProgress is how much of a call's latest news is kept.
const maxProgress = 1 << 10

// Work is a call or a batch.
type Work struct {
	// Call must not change.
	Call   *tool.Call
	Cancel context.CancelCauseFunc
	Start  time.Time
	// Record gives the call as it arrived. It is nil for a batch.
	Record func() *pb.Call
}

// Calls is safe for concurrent use.
type Calls struct {
	mu        sync.Mutex
	bySession map[string]map[*Work]struct{}
	// progress holds the latest news of each call that can be answered RUNNING.
	progress map[tool.ExecutionID]string
	stopping chan struct{}
	all      sync.WaitGroup
}

// New makes an empty list.
func New() *Calls {
	return &Calls{bySession: map[string]map[*Work]struct{}{}, progress: map[tool.ExecutionID]string{}, stopping: make(chan struct{})}
}

// Add lists work until remove is called. After Stop it cancels the work at once.
func (c *Calls) Add(w *Work) (remove func()) {
	session := w.Call.Session.ID
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.stopping:
		w.Cancel(tool.ErrStopping)
		return func() {}
	default:
	}
	if c.bySession[session] == nil {
		c.bySession[session] = map[*Work]struct{}{}
	}
	c.bySession[session][w] = struct{}{}
	if w.Call.YieldAfter > 0 {
		c.progress[w.Call.ExecutionID] = ""
	}
	c.all.Add(1)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.bySession[session], w)
		if len(c.bySession[session]) == 0 {
			delete(c.bySession, session)
		}
		delete(c.progress, w.Call.ExecutionID)
		c.all.Done()
	}
}

// Report keeps the end of a call's latest news, if the call can be answered RUNNING.
func (c *Calls) Report(id tool.ExecutionID, news string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, wanted := c.progress[id]; wanted {
		c.progress[id] = text.Tail(news, maxProgress)
	}
}

// Progress gives what Report has kept.
func (c *Calls) Progress(id tool.ExecutionID) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress[id]
}

// List gives the subject's calls, oldest first. The journal has no row yet for a read, or for a call that waits.
func (c *Calls) List(subject tool.Subject) []*pb.Call {
	calls := slices.DeleteFunc(c.work(), func(w *Work) bool {
		return w.Record == nil || !subject.Has(w.Call.Session.ID, w.Call.Session.Principal)
	})
	slices.SortFunc(calls, func(a, b *Work) int { return a.Start.Compare(b.Start) })
	return wire.Each(calls, func(w *Work) *pb.Call { return w.Record() })
}

func (c *Calls) work() (all []*Work) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, session := range c.bySession {
		for w := range session {
			all = append(all, w)
		}
	}
	return all
}

// Interrupt cancels the session's work: that with the key or, without one, all.
func (c *Calls) Interrupt(session, key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range c.bySession[session] {
		if key == "" || w.Call.Key.Name == key {
			w.Cancel(tool.ErrInterrupted)
		}
	}
}

// Stopping is closed when Stop begins.
func (c *Calls) Stopping() <-chan struct{} { return c.stopping }

// Stop waits for the work that is under way. When ctx ends it cancels that, and returns once each call has its result.
func (c *Calls) Stop(ctx context.Context) {
	c.mu.Lock()
	close(c.stopping)
	c.mu.Unlock()
	defer context.AfterFunc(ctx, func() {
		for _, w := range c.work() {
			w.Cancel(tool.ErrStopping)
		}
	})()
	c.all.Wait()
}
