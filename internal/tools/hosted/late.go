package hosted

import (
	"maps"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxLingering bounds what a host that breaks its promise can make the sidecar keep.
const maxLingering = 10_000

// A Late is the result of a function whose call had ended without it.
type Late struct {
	ID     tool.ExecutionID
	Output tool.Output
	Error  *tool.Error

	hosts  *Hosts
	stream *stream
}

// IsOf reports whether a recorded call was one of a function that the result's host offers.
func (l Late) IsOf(call *pb.Call) bool {
	l.hosts.mu.Lock()
	defer l.hosts.mu.Unlock()
	id := l.stream.hostID
	return l.hosts.byID[id][call.GetResult().GetTool()] != nil && (id == "" || id == call.GetToolHostId())
}

// Late gives the results that come late. A stream waits until its own have been taken.
func (h *Hosts) Late() <-chan Late { return h.late }

// Lingering lists the calls that have ended, and whose functions a connected host says are still running.
func (h *Hosts) Lingering() (ids []tool.ExecutionID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for s := range h.streams {
		s.mu.Lock()
		if s.answersCancelled.Load() && !s.ended() {
			ids = slices.AppendSeq(ids, maps.Values(s.lingering))
		}
		ids = slices.AppendSeq(ids, maps.Keys(s.inherited))
		s.mu.Unlock()
	}
	return ids
}

// Offering lists the ids of the connected hosts that offer a function. That of the shared ones is empty.
func (h *Hosts) Offering(name string) (ids []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, functions := range h.byID {
		if f := functions[name]; f != nil && !f.stream.ended() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// inherit notes the calls of earlier streams that this one is to answer.
func (s *stream) inherit(ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if len(s.inherited) < maxLingering {
			s.inherited[tool.ExecutionID(id)] = true
		}
	}
}

func (h *Hosts) handIn(s *stream, id tool.ExecutionID, result *pb.HostedResult) {
	late := Late{ID: id, hosts: h, stream: s}
	var err error
	if late.Output, err = outcome(result); err != nil {
		late.Error = tool.AsError(err)
	}
	select {
	case h.late <- late:
	case <-s.done:
	}
}
