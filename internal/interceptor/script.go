package interceptor

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// A script is the run of a call whose tool only makes other calls. It implements tool.Script.
type script struct {
	chain *Chain
	run   *run
	names effect.Names

	mu sync.Mutex
	// kept holds the writes that it has made or replayed, of those that can be held.
	kept map[tool.ExecutionID]bool
}

func (s *script) Began(ctx context.Context) (time.Time, error) {
	if s.run.call.Key.IsZero() {
		return s.run.start, nil
	}
	return s.chain.Store.Claims.FirstSent(ctx, s.names)
}

func (s *script) Run(ctx context.Context, calls []tool.Child, each func(*tool.Result)) {
	above := &s.run.call
	shared := tool.Request{
		Key: above.Key, Message: above.Message, Duplicate: above.Duplicate, Session: above.Session, Root: above.Root, Budget: above.Budget,
		ApprovalWait: min(above.ApprovalWait, s.run.timeLeft()), Scripted: true,
	}
	shared.Progress = func(e tool.Event) {
		if e.Escalation != nil {
			above.Progress(e)
		}
	}
	runs := s.chain.entryRuns(shared, wire.Each(calls, func(c tool.Child) envelope.Entry {
		return envelope.Entry{Name: c.Name, Arguments: c.RawArguments, Position: strconv.FormatInt(s.run.children.Add(1)-1, 10)}
	}), s.run)
	for _, r := range runs {
		r.madeBy, r.script, r.receipt = above.ExecutionID, s, s.chain.Store.Claims.Receipt(ctx)
		r.envelope, r.deadline = s.chain.decider().open(&r.call.Request), time.Time{}
	}
	s.chain.runEntries(ctx, runs, Reads, func(r *run, result *tool.Result) {
		r.receipt.Close()
		each(result)
	})
}

func (s *script) Kept() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.kept)
}

// keep notes the outcome of one of the script's calls. s is nil for any other call.
func (s *script) keep(ctx context.Context, o *outcome) {
	ours := o.earlier == "" && o.state == effect.TookEffect || o.earlier != "" && o.repeat.Cause.Caller.IsScript()
	if s == nil || o.result.Status != tool.OK || !o.repeat.Call.Held() && !o.repeat.Cause.Caller.IsScript() {
		return
	}
	if !ours {
		_ = s.chain.Store.Claims.Keep(ctx, o.result.ExecutionID) // Else it is replayed for effects.hold.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept[o.result.ExecutionID] = true
}

// end lets the script's writes be made again once its result has been heard: in any session if it has finished, and
// in other sessions if it has failed with no call left open.
func (s *script) end(ctx context.Context, result *tool.Result) {
	id, writes, waits := s.run.call.ExecutionID, slices.Sorted(maps.Keys(s.kept)), !s.run.intent.Yielded()
	switch {
	case len(writes) == 0:
	case result.Status == tool.OK:
		if s.chain.Store.Claims.Finish(ctx, id, writes) == nil && waits {
			s.run.receipt.AddScript(id)
		}
	case result.Status == tool.Failed && len(result.Error.Halted) == 0 && waits:
		s.run.receipt.AddReported(writes)
	}
}
