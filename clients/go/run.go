package toolsidecar

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// reconnectPause is the time between tries to reach a sidecar that is owed a result.
	reconnectPause = 200 * time.Millisecond
	// settleTime is how long the sidecar may take to settle a call by a result that came late.
	settleTime = 3 * time.Second
	// A caller keeps its last maxKept runs.
	maxKept = 64
)

// A run is one attempt of a function. It outlives its stream, and its result then goes to the next.
type run struct {
	call   *pb.HostedCall
	stream *stream
	cancel context.CancelFunc
	timer  *time.Timer
	// ended is closed when result is set.
	ended <-chan struct{}
	// The host's mu guards these. owed is the stream that expects the result.
	result  *pb.HostedResult
	owed    *stream
	stopped bool
}

type callerKey struct{ session, key string }

// A caller waits for the results of a call or batch.
type caller struct {
	ctx context.Context
	// runs are kept while it waits, since a stream that fails may have lost their results.
	runs []*run
}

// serving lets the functions that run under a key see the values of ctx, until done is called.
func (h *host) serving(ctx context.Context, session, key string) (c *caller, done func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	k, c := callerKey{session, key}, &caller{ctx: ctx}
	h.callers[k] = append(h.callers[k], c)
	return c, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.callers[k] = slices.DeleteFunc(h.callers[k], func(other *caller) bool { return other == c }); len(h.callers[k]) == 0 {
			delete(h.callers, k)
		}
	}
}

func (h *host) callerOf(call *pb.HostedCall) *caller {
	// A call in a batch has the batch's key and its position.
	for key := call.GetIdempotencyKey(); key != ""; key = key[:max(strings.LastIndexByte(key, '#'), 0)] {
		if callers := h.callers[callerKey{call.GetSession().GetId(), key}]; len(callers) > 0 {
			return callers[0]
		}
	}
	return &caller{ctx: context.Background()}
}

func (h *host) start(s *stream, call *pb.HostedCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c, f, limit, ended := h.callerOf(call), h.functions[call.GetTool()], call.GetTimeout().AsDuration(), make(chan struct{})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), tool.MaxTimeouts*limit)
	r := &run{call: call, stream: s, owed: s, cancel: cancel, ended: ended}
	r.timer = time.AfterFunc(limit, func() { h.cancel(func(other *run) bool { return other == r }) })
	c.runs = slices.DeleteFunc(c.runs, func(other *run) bool { return other.call.GetExecutionId() == call.GetExecutionId() })
	h.runs[r], c.runs = true, append(c.runs[max(len(c.runs)-maxKept, 0):], r)
	h.workers.Go(func() {
		defer context.AfterFunc(h.life, cancel)()
		defer r.timer.Stop()
		defer cancel()
		result := f.serve(context.WithValue(ctx, runKey{}, r), call)
		switch {
		case result.GetError() != nil && ctx.Err() != nil && !result.GetApplied() && !result.GetNotApplied():
			result.OutcomeUnknown = true // A function that was stopped halfway has not failed.
		case proto.Size(result) > maxMessageBytes-1024: // Sending it would end the stream, and with it every other call.
			result = unsendable(pb.ErrorCategory_ERROR_CATEGORY_RESOURCE_EXHAUSTED, tool.CodeOutputTooLarge, "its output is over the limit of 32 MiB.")
		}
		h.mu.Lock()
		r.result = result
		h.mu.Unlock()
		close(ended)
		h.deliver(r)
	})
}

// deliver sends a run's result, if it has one and a stream expects it.
func (h *host) deliver(r *run) {
	h.mu.Lock()
	s, ready := r.owed, h.runs[r] && r.result != nil && r.owed.serves && r.owed.life.Err() == nil
	if ready {
		delete(h.runs, r)
	}
	h.mu.Unlock()
	if !ready {
		return
	}
	result := proto.CloneOf(r.result)
	if s == r.stream {
		result.DispatchId = r.call.GetDispatchId()
	} else {
		result.ExecutionId = r.call.GetExecutionId()
	}
	s.send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Result{Result: result}})
}

// adopt makes a new stream expect the results of earlier ones, and lists their calls.
func (h *host) adopt(s *stream) (ids []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range slices.Concat(slices.Collect(maps.Values(h.callers))...) {
		for _, r := range c.runs {
			h.runs[r] = h.runs[r] || r.owed != s
		}
	}
	maps.DeleteFunc(h.runs, func(_ *run, owes bool) bool { return !owes })
	for r := range h.runs {
		if r.owed != s {
			r.owed, ids = s, append(ids, r.call.GetExecutionId())
		}
	}
	return ids
}

func (h *host) registered(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.serves = true
	for r := range h.runs {
		h.workers.Go(func() { h.deliver(r) })
	}
}

// recover registers anew while a stream that has ended is owed a result.
func (h *host) recover(s *stream) {
	for {
		h.mu.Lock()
		owed := slices.ContainsFunc(slices.Collect(maps.Keys(h.runs)), func(r *run) bool { return r.owed == s })
		h.mu.Unlock()
		if !owed {
			return
		}
		select {
		case <-time.After(reconnectPause):
			_ = h.register(h.life) // The loop tries again.
		case <-h.life.Done():
			return
		}
	}
}

func (h *host) cancel(match func(*run) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for r := range h.runs {
		if match(r) {
			r.stopped = true
			r.cancel()
		}
	}
}

// interrupt cancels a session's functions under a key, or all. A sidecar that is away cannot.
func (h *host) interrupt(session, key string) {
	h.cancel(func(r *run) bool {
		sent := r.call.GetIdempotencyKey()
		return r.call.GetSession().GetId() == session && (key == "" || sent == key || strings.HasPrefix(sent, key+"#"))
	})
}

// knowsBetter waits for the caller's functions whose calls are unknown only because the sidecar went away, and
// reports whether the result of one will settle its call.
func (h *host) knowsBetter(c *caller, results []*pb.ToolResult) (settles bool) {
	for _, result := range results {
		code := result.GetError().GetCode()
		if result.GetStatus() != tool.OutcomeUnknown || code != tool.CodeToolHostGone && code != tool.CodeSidecarCrashed && code != tool.CodeSidecarStopping {
			continue
		}
		h.mu.Lock()
		runs := slices.DeleteFunc(slices.Clone(c.runs), func(r *run) bool { return r.stopped || r.call.GetExecutionId() != result.GetExecutionId() })
		h.mu.Unlock()
		for _, r := range runs {
			select {
			case <-r.ended:
				settles = settles || r.result.GetError() == nil || r.result.GetApplied() || r.result.GetNotApplied()
			case <-time.After(tool.MaxTimeouts * r.call.GetTimeout().AsDuration()):
			case <-c.ctx.Done():
				return true // The next try fails, which interrupts the call.
			}
		}
	}
	return settles
}
