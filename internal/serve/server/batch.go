package server

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

var concurrencies = map[pb.BatchConcurrency]interceptor.Concurrency{
	pb.BatchConcurrency_BATCH_CONCURRENCY_READS: interceptor.Reads,
	pb.BatchConcurrency_BATCH_CONCURRENCY_ALL:   interceptor.All,
}

// ExecuteBatch ignores a failure to send: that ends the stream's context, and the calls that have
// not started are then skipped.
func (s *service) ExecuteBatch(req *pb.ExecuteBatchRequest, stream grpc.ServerStreamingServer[pb.ExecuteBatchResponse]) error {
	// The batch writes to a queue that holds all its events, so a slow reader stalls neither it nor a shutdown.
	events := make(chan *pb.ExecuteBatchResponse, 1+len(req.GetCalls())*envelope.MaxChildren)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for event := range events {
			_ = stream.Send(event)
		}
	}()
	defer func() { close(events); <-sent }()
	return s.Chain.RunBatch(stream.Context(), interceptor.Batch{
		Request: wire.FromOptions(req),
		Entries: wire.Each(req.GetCalls(), func(c *pb.BatchCall) envelope.Entry {
			return envelope.Entry{Name: c.GetTool(), Arguments: c.GetArguments(), ID: tool.CallID(c.GetCallId()), CutOff: c.GetCutOff()}
		}),
		Concurrency: concurrencies[req.GetConcurrency()],
		Accepted: func(entries []envelope.Entry) {
			events <- &pb.ExecuteBatchResponse{Event: &pb.ExecuteBatchResponse_Accepted{Accepted: accepted(entries)}}
		},
		Result: func(r *tool.Result) {
			events <- &pb.ExecuteBatchResponse{Event: &pb.ExecuteBatchResponse_Result{Result: wire.Result(r)}}
		},
	})
}

// accepted echoes the calls, cutting arguments only where the event would grow too large.
func accepted(entries []envelope.Entry) *pb.BatchAccepted {
	out, room, need := &pb.BatchAccepted{}, maxPageBytes, 0
	for _, e := range entries {
		call := &pb.AcceptedCall{CallId: string(e.ID), ParentCallId: string(e.Parent), Tool: text.Clip(e.Name, 512), Arguments: e.Arguments}
		out.Calls = append(out.Calls, call)
		room, need = room-len(e.ID)-len(e.Parent)-len(call.GetTool()), need+len(e.Arguments)
	}
	if need > room {
		for _, call := range out.GetCalls() {
			head := text.Head(call.GetArguments(), max(room, 0)/len(entries))
			call.Arguments, call.ArgumentsTruncated = head, len(head) < len(call.GetArguments())
		}
	}
	return out
}

func (s *service) Interrupt(ctx context.Context, req *pb.InterruptRequest) (*pb.InterruptResponse, error) {
	return &pb.InterruptResponse{}, s.Operator.Interrupt(ctx, sessionID(req.GetSessionId()), req.GetIdempotencyKey())
}

func (s *service) CloseSession(ctx context.Context, req *pb.CloseSessionRequest) (*pb.CloseSessionResponse, error) {
	id := sessionID(req.GetSessionId())
	if err := s.Operator.Interrupt(ctx, id, ""); err != nil {
		return nil, err
	}
	s.Catalog.SessionEnded(id)
	return &pb.CloseSessionResponse{}, s.Store.Approvals.CloseSession(ctx, id)
}

func sessionID(id string) string { return wire.FromSession(&pb.Session{Id: id}).ID }
