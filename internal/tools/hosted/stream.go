package hosted

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Transport is the sidecar's end of a ServeTools stream. Recv fails once Serve has returned.
type Transport interface {
	Send(*pb.ServeToolsResponse) error
	Recv() (*pb.ServeToolsRequest, error)
}

// A stream is the state of one host's connection.
type stream struct {
	// hostID and registered are guarded by the lock of Hosts.
	hostID     string
	registered bool

	// calls has no buffer, so a call that was not taken from it has provably not been sent.
	calls chan *pb.HostedCall
	done  chan struct{}
	end   func()

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]*waiter
	// cancelled holds what the host has yet to be told, so that ending a call never waits for the host.
	cancelled []uint64
	wake      chan struct{}
	// lingering holds the cancelled calls that the host has not answered, and inherited those of its earlier streams.
	lingering        map[uint64]tool.ExecutionID
	inherited        map[tool.ExecutionID]bool
	answersCancelled atomic.Bool
}

// A waiter is a call that waits for its result.
type waiter struct {
	answer   chan *pb.HostedResult
	progress func(tool.Event)
}

func newStream() *stream {
	s := &stream{
		calls: make(chan *pb.HostedCall), done: make(chan struct{}),
		waiting: map[uint64]*waiter{}, wake: make(chan struct{}, 1), lingering: map[uint64]tool.ExecutionID{},
		inherited: map[tool.ExecutionID]bool{},
	}
	s.end = sync.OnceFunc(func() { close(s.done) })
	return s
}

func (s *stream) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// Serve runs a stream until the host ends it, a message is refused, or ctx ends.
func (h *Hosts) Serve(ctx context.Context, t Transport) error {
	s, err := h.open()
	if err != nil {
		return err
	}
	defer h.close(s)
	registrations, failed := make(chan *pb.ToolRegistration), make(chan error, 1)
	go func() { failed <- h.receive(s, t, registrations) }()
	for err == nil {
		select {
		case r := <-registrations:
			if err = h.register(s, r); err == nil {
				err = t.Send(&pb.ServeToolsResponse{Event: &pb.ServeToolsResponse_Registered{Registered: &pb.ToolsRegistered{}}})
			}
		case call := <-s.calls:
			err = t.Send(&pb.ServeToolsResponse{Event: &pb.ServeToolsResponse_Call{Call: call}})
		case <-s.wake:
			err = s.sendCancellations(t)
		case err = <-failed:
		case <-s.done:
			err = ErrReplaced
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (h *Hosts) receive(s *stream, t Transport, registrations chan<- *pb.ToolRegistration) error {
	for {
		message, err := t.Recv()
		switch {
		case err != nil:
			return err
		case message.GetResult() != nil:
			if late := s.deliver(message.GetResult()); late != "" {
				h.handIn(s, late, message.GetResult())
			}
		case message.GetProgress() != nil:
			s.report(message.GetProgress())
		case message.GetRegistration() != nil:
			s.answersCancelled.Store(message.GetRegistration().GetAnswersCancelled())
			s.inherit(message.GetRegistration().GetRunningExecutionIds())
			select {
			case registrations <- message.GetRegistration():
			case <-s.done:
				return ErrReplaced
			}
		default:
			return fmt.Errorf("%w: it has no registration, result or progress", ErrInvalid)
		}
	}
}

func (s *stream) sendCancellations(t Transport) error {
	s.mu.Lock()
	ids := s.cancelled
	s.cancelled = nil
	s.mu.Unlock()
	for _, id := range ids {
		if err := t.Send(&pb.ServeToolsResponse{Event: &pb.ServeToolsResponse_Cancel{Cancel: &pb.HostedCancel{DispatchId: id}}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) expect(progress func(tool.Event)) (uint64, <-chan *pb.HostedResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.waiting[s.lastID] = &waiter{make(chan *pb.HostedResult, 1), progress}
	return s.lastID, s.waiting[s.lastID].answer
}

func (s *stream) forget(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, id)
}

func (s *stream) report(p *pb.HostedProgress) {
	s.mu.Lock()
	w := s.waiting[p.GetDispatchId()]
	s.mu.Unlock()
	if w != nil {
		w.progress(tool.Event{Text: p.GetText(), Alive: true})
	}
}

// deliver gives a result to the call that waits for it. If that has ended, it returns its id.
func (s *stream) deliver(result *pb.HostedResult) (late tool.ExecutionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if late = tool.ExecutionID(result.GetExecutionId()); s.inherited[late] {
		delete(s.inherited, late)
		return late
	}
	id := result.GetDispatchId()
	if w := s.waiting[id]; w != nil {
		w.answer <- result
	}
	late = s.lingering[id]
	delete(s.waiting, id)
	delete(s.lingering, id)
	return late
}

func (s *stream) cancel(id uint64, execution tool.ExecutionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[id] != nil && len(s.lingering) < maxLingering {
		s.lingering[id] = execution
		delete(s.waiting, id)
	}
	s.cancelled = append(s.cancelled, id)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
