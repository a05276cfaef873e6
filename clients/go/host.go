package toolsidecar

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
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
	callers   map[callerKey][]*context.Context
}

type callerKey struct{ session, key string }

type stream struct {
	sending sync.Mutex
	rpc     grpc.BidiStreamingClient[pb.ServeToolsRequest, pb.ServeToolsResponse]
	// version is that of the last registration, and pending says that it is not acknowledged yet.
	version      int
	pending      bool
	acknowledged chan struct{}
	// life ends with the stream, and its cause says why.
	life context.Context
}

func newHost(stub pb.SidecarServiceClient) *host {
	h := &host{
		id: "go-" + rand.Text(), stub: stub, turn: make(chan struct{}, 1),
		functions: map[string]*function{}, version: 1, callers: map[callerKey][]*context.Context{},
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
		s.version, s.pending = version, true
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
	h.workers.Go(func() { end(h.receive(s)) })
	return nil
}

// send leaves it to receive to find out why a stream has failed.
func (s *stream) send(message *pb.ServeToolsRequest) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.rpc.Send(message)
}

func (h *host) receive(s *stream) error {
	var running sync.Map
	for {
		event, err := s.rpc.Recv()
		switch call := event.GetCall(); {
		case errors.Is(err, io.EOF):
			return status.Error(codes.Unavailable, "the sidecar ended the stream")
		case err != nil:
			return err
		case call != nil:
			ctx, cancel := context.WithTimeout(context.WithoutCancel(h.callerOf(call)), call.GetTimeout().AsDuration())
			running.Store(call.GetDispatchId(), cancel)
			h.workers.Go(func() {
				defer running.Delete(call.GetDispatchId())
				defer context.AfterFunc(s.life, cancel)()
				defer cancel()
				h.answer(ctx, s, call)
			})
		case event.GetRegistered() != nil:
			s.acknowledged <- struct{}{}
		default:
			if cancel, ok := running.Load(event.GetCancel().GetDispatchId()); ok {
				cancel.(context.CancelFunc)()
			}
		}
	}
}

func (h *host) answer(ctx context.Context, s *stream, call *pb.HostedCall) {
	functions, _ := h.current()
	result := functions[call.GetTool()].serve(ctx, call)
	switch {
	case result.GetError() != nil && ctx.Err() != nil:
		result.OutcomeUnknown = true // A function that was stopped halfway has not failed.
	case proto.Size(result) > maxMessageBytes-1024: // Sending it would end the stream, and with it every other call.
		result = failure(&ToolError{
			Category: pb.ErrorCategory_ERROR_CATEGORY_RESOURCE_EXHAUSTED, Code: tool.CodeOutputTooLarge, Message: "it ran, but its output is over the limit of 32 MiB.",
		})
	}
	result.DispatchId = call.GetDispatchId()
	s.send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Result{Result: result}})
}

// serving lets the functions that run under a key see the values of ctx, until done is called.
func (h *host) serving(ctx context.Context, session, key string) (done func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	k := callerKey{session, key}
	h.callers[k] = append(h.callers[k], &ctx)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.callers[k] = slices.DeleteFunc(h.callers[k], func(other *context.Context) bool { return other == &ctx }); len(h.callers[k]) == 0 {
			delete(h.callers, k)
		}
	}
}

func (h *host) callerOf(call *pb.HostedCall) context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A call in a batch has the batch's key and its position.
	for key := call.GetIdempotencyKey(); key != ""; key = key[:max(strings.LastIndexByte(key, '#'), 0)] {
		if callers := h.callers[callerKey{call.GetSession().GetId(), key}]; len(callers) > 0 {
			return *callers[0]
		}
	}
	return context.Background()
}
