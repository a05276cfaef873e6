package sidecartest

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// A CallOption edits a request.
type CallOption func(*pb.ExecuteToolRequest)

// Key sets the idempotency key.
func Key(key string) CallOption { return func(r *pb.ExecuteToolRequest) { r.IdempotencyKey = key } }

// In sets the session.
func In(session *pb.Session) CallOption {
	return func(r *pb.ExecuteToolRequest) { r.Session = session }
}

// Repeating sends the call in the default session, with holds off.
var Repeating = In(&pb.Session{HoldRepeats: new(false)})

// Attempts allows n tries, with no wait between them.
func Attempts(n int32) CallOption {
	return func(r *pb.ExecuteToolRequest) {
		r.Retry = &pb.RetryPolicy{MaxAttempts: n, BaseDelay: durationpb.New(0)}
	}
}

// Timeout bounds each attempt.
func Timeout(d time.Duration) CallOption {
	return func(r *pb.ExecuteToolRequest) { r.Timeout = durationpb.New(d) }
}

// WaitForApproval makes the call wait for the operator.
func WaitForApproval() CallOption {
	return func(r *pb.ExecuteToolRequest) { r.ApprovalWait = durationpb.New(Patience) }
}

// Request makes an ExecuteTool request.
func Request(name, arguments string, options ...CallOption) *pb.ExecuteToolRequest {
	request := &pb.ExecuteToolRequest{Tool: name, Arguments: arguments}
	for _, option := range options {
		option(request)
	}
	return request
}

// Execute runs a call. A gRPC error fails the test and gives an empty result, so any goroutine may call it.
func (s *Sidecar) Execute(name, arguments string, options ...CallOption) *pb.ToolResult {
	s.t.Helper()
	response, err := s.Client.ExecuteTool(context.Background(), Request(name, arguments, options...))
	if err != nil {
		s.t.Errorf("ExecuteTool %s: %v", text.Clip(name, 100), err)
	} else if response.GetResult().GetText() == "" {
		s.t.Errorf("the result has no text: %v", response)
	}
	return response.GetResult()
}

// Go runs a call in the background.
func (s *Sidecar) Go(name, arguments string, options ...CallOption) <-chan *pb.ToolResult {
	result := make(chan *pb.ToolResult, 1)
	go func() { result <- s.Execute(name, arguments, options...) }()
	return result
}

// Record reads the journal's record of the call that gave the result.
func (s *Sidecar) Record(result *pb.ToolResult) *pb.Call {
	s.t.Helper()
	response, err := s.Client.GetCall(context.Background(), &pb.GetCallRequest{ExecutionId: result.GetExecutionId()})
	Must(s.t, err)
	return response.GetCall()
}

// Want ends the test unless the result has the status, and its text holds each of the words.
func Want(t testing.TB, result *pb.ToolResult, status tool.Status, words ...string) {
	t.Helper()
	if result.GetStatus() != status {
		t.Fatalf("status is %v, want %v: %s", result.GetStatus(), status, text.Clip(result.String(), 3000))
	}
	for _, word := range words {
		if !strings.Contains(result.GetText(), word) {
			t.Fatalf("text lacks %q: %s", word, text.Clip(result.GetText(), 3000))
		}
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// Approve approves the escalation of a result, for one run unless edit says otherwise.
func (s *Sidecar) Approve(result *pb.ToolResult, edit ...func(*pb.ApproveEscalationRequest)) *pb.ApproveEscalationResponse {
	s.t.Helper()
	Want(s.t, result, tool.ApprovalRequired)
	return s.Decide(result.GetEscalation(), edit...)
}

// Decide is Approve for an escalation in hand.
func (s *Sidecar) Decide(e *pb.Escalation, edit ...func(*pb.ApproveEscalationRequest)) *pb.ApproveEscalationResponse {
	s.t.Helper()
	request := &pb.ApproveEscalationRequest{EscalationId: e.GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE}
	for _, f := range edit {
		f(request)
	}
	response, err := s.Operator.ApproveEscalation(context.Background(), request)
	Must(s.t, err)
	return response
}

// Pending waits until an escalation is pending, and returns the oldest.
func (s *Sidecar) Pending() *pb.Escalation {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	watch, err := s.Operator.WatchEscalations(ctx, &pb.WatchEscalationsRequest{})
	Must(s.t, err)
	event, err := watch.Recv()
	Must(s.t, err)
	return event.GetEscalation()
}
