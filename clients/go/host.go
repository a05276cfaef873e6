package toolsidecar

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// A host serves a client's functions. It connects when a call needs it, and again after its stream has ended.
type host struct {
	id      string
	stub    pb.SidecarServiceClient
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	// turn is held while registering, and guards stream.
	turn   chan struct{}
	stream *stream

	mu        sync.Mutex
	functions map[string]*function
	version   int
	callers   map[callerKey][]*caller
	// runs holds the functions that run, and those whose results wait for a stream.
	runs map[*run]bool
}

type stream struct {
	sending sync.Mutex
	rpc     grpc.BidiStreamingClient[pb.ServeToolsRequest, pb.ServeToolsResponse]
	// version is that of the last registration, and pending says that it is not acknowledged yet.
	version      int
	pending      bool
	acknowledged chan struct{}
	// serves is set once the sidecar has taken a registration. The host's mu guards it.
	serves bool
	// life ends with the stream, and its cause says why.
	life context.Context
}

func newHost(stub pb.SidecarServiceClient) *host {
	h := &host{
		id: "go-" + rand.Text(), stub: stub, turn: make(chan struct{}, 1),
		functions: map[string]*function{}, version: 1, callers: map[callerKey][]*caller{}, runs: map[*run]bool{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

func (h *host) close() {
	h.end()
	h.turn <- struct{}{} // Whoever has it may still start a worker.
	<-h.turn
	h.workers.Wait()
}

func (h *host) add(f *function) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.functions = maps.Clone(h.functions)
	h.functions[f.spec.GetName()] = f
	h.version++
}

// current returns a map that never changes.
func (h *host) current() (map[string]*function, int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.functions, h.version
}

// register returns once the sidecar has acknowledged the current functions.
func (h *host) register(ctx context.Context) error {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.stream == nil || h.stream.life.Err() != nil {
		if err := h.open(); err != nil {
			return err
		}
	}
	for s := h.stream; ; {
		if s.pending {
			select {
			case <-s.acknowledged:
				s.pending = false
			case <-s.life.Done():
				return context.Cause(s.life)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		functions, version := h.current()
		if s.version == version {
			return nil
		}
		registration := &pb.ToolRegistration{ToolHostId: h.id, AnswersCancelled: true}
		for _, f := range functions {
			registration.Tools = append(registration.Tools, f.spec)
		}
		s.version, s.pending, registration.RunningExecutionIds = version, true, h.adopt(s)
		s.send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Registration{Registration: registration}})
	}
}

func (h *host) open() error {
	life, end := context.WithCancelCause(h.life)
	rpc, err := h.stub.ServeTools(life)
	if err != nil {
		end(err)
		return err
	}
	s := &stream{rpc: rpc, acknowledged: make(chan struct{}, 1), life: life}
	h.stream = s
	h.workers.Go(func() {
		end(h.receive(s))
		h.recover(s)
	})
	return nil
}

// send leaves it to receive to find out why a stream has failed.
func (s *stream) send(message *pb.ServeToolsRequest) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.rpc.Send(message)
}

func (h *host) receive(s *stream) error {
	for {
		event, err := s.rpc.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return status.Error(codes.Unavailable, "the sidecar ended the stream")
		case err != nil:
			return err
		case event.GetCall() != nil:
			h.start(s, event.GetCall())
		case event.GetRegistered() != nil:
			h.registered(s)
			s.acknowledged <- struct{}{}
		default:
			h.cancel(func(r *run) bool { return r.stream == s && r.call.GetDispatchId() == event.GetCancel().GetDispatchId() })
		}
	}
}
