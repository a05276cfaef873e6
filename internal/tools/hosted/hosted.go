// Package hosted offers the functions of a caller's own process as tools, over a stream that the
// caller opened.
package hosted

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxStreams may be open at once.
	maxStreams = 4096
	// The tools of the last maxGone hosts that went away stay listed, and say that their host is gone.
	maxGone = 256
)

// The ways in which a stream can be turned away.
var (
	ErrInvalid  = errors.New("invalid ServeTools message")
	ErrTaken    = errors.New("the tools were not registered")
	ErrReplaced = errors.New("a newer stream has registered under this tool_host_id")
	ErrTooMany  = fmt.Errorf("%d ServeTools streams are open, which is the limit", maxStreams)
)

// Hosts knows which stream serves each hosted tool. It is safe for concurrent use.
type Hosts struct {
	registrar tool.Registrar
	draining  atomic.Bool

	mu sync.Mutex
	// byID holds the tools by host id and name, the shared ones under "". An inner map never changes.
	byID    map[string]map[string]*function
	owners  map[string]*stream
	streams map[*stream]bool
	late    chan Late
	// gone holds the streams that have ended and may still have tools, oldest first.
	gone []*stream
}

// New makes a Hosts with no tools.
func New(registrar tool.Registrar) *Hosts {
	return &Hosts{registrar: registrar, byID: map[string]map[string]*function{}, owners: map[string]*stream{}, streams: map[*stream]bool{}, late: make(chan Late, 64)}
}

// Drain says that the sidecar is stopping. A function whose call ends from now on is not cancelled, since its
// host can hand the result to the next sidecar.
func (h *Hosts) Drain() { h.draining.Store(true) }

func (h *Hosts) open() (*stream, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.streams) >= maxStreams {
		return nil, ErrTooMany
	}
	s := newStream()
	h.streams[s] = true
	return s, nil
}

// register replaces the stream's tools, or changes nothing.
func (h *Hosts) register(s *stream, r *pb.ToolRegistration) error {
	id := r.GetToolHostId()
	offered := map[string]*function{}
	for _, t := range r.GetTools() {
		switch name, schema := t.GetName(), t.GetInputSchemaJson(); {
		case offered[name] != nil:
			return fmt.Errorf("%w: the name %q stands twice", ErrInvalid, name)
		case envelope.IsName(name):
			return fmt.Errorf("%w: the name %q is taken by the envelope for batches", ErrTaken, name)
		case schema != "" && !json.Valid([]byte(schema)):
			return fmt.Errorf("%w: the input_schema_json of %q is not JSON", ErrInvalid, name)
		}
		offered[t.GetName()] = &function{hosts: h, hostID: id, declared: t, stream: s}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case s.ended():
		return ErrReplaced
	case s.registered && s.hostID != id:
		return fmt.Errorf("%w: a stream cannot change its tool_host_id", ErrInvalid)
	}
	if id == "" {
		for name, other := range h.byID[""] {
			switch {
			case other.stream == s:
			case offered[name] == nil:
				offered[name] = other
			case !other.stream.ended():
				return fmt.Errorf("%w: the name %q is taken by another host; set tool_host_id to keep tools to your own sessions", ErrTaken, name)
			}
		}
	}
	if err := h.publish(id, offered); errors.Is(err, tool.ErrBadSpec) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	} else if err != nil {
		return fmt.Errorf("%w: %w; set tool_host_id to shadow it in your own sessions", ErrTaken, err)
	}
	s.registered, s.hostID = true, id
	if id != "" {
		// The older stream may be a connection whose death has not been noticed yet.
		if older := h.owners[id]; older != nil && older != s {
			older.end()
		}
		h.owners[id] = s
	}
	return nil
}

func (h *Hosts) publish(id string, functions map[string]*function) error {
	s := tool.Source{Kind: tool.Hosted, ID: id, Host: id}
	for _, f := range functions {
		s.Tools = append(s.Tools, f)
	}
	if err := h.registrar.Register(s); err != nil {
		return err
	}
	h.byID[id] = functions
	return nil
}

func (h *Hosts) close(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.end()
	delete(h.streams, s)
	if !s.registered {
		return
	}
	if h.gone = append(h.gone, s); len(h.gone) > maxGone {
		h.forget(h.gone[0])
		h.gone = slices.Delete(h.gone, 0, 1)
	}
}

func (h *Hosts) forget(s *stream) {
	switch {
	case s.hostID == "":
		rest := maps.Clone(h.byID[""])
		maps.DeleteFunc(rest, func(_ string, f *function) bool { return f.stream == s })
		_ = h.publish("", rest) // Fewer names cannot collide.
	case h.owners[s.hostID] == s:
		delete(h.owners, s.hostID)
		delete(h.byID, s.hostID)
		h.registrar.Unregister(tool.Hosted, s.hostID)
	}
}

// Gone reports whether every stream that has registered tools under a host id has ended.
func (h *Hosts) Gone(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.byID[id] {
		if !f.stream.ended() {
			return false
		}
	}
	return len(h.byID[id]) > 0
}

func (h *Hosts) lookUp(id, name string) *function {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byID[id][name]
}
