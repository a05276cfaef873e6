package server

import (
	"cmp"
	"context"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (s *service) GetCall(ctx context.Context, req *pb.GetCallRequest) (*pb.GetCallResponse, error) {
	call, err := s.Operator.Call(ctx, actor(ctx, ""), tool.ExecutionID(req.GetExecutionId()))
	response := &pb.GetCallResponse{Call: call}
	if s.ConsoleURL != "" {
		response.ConsoleUrl = s.ConsoleURL + "#/calls/" + string(tool.IDOf(call))
	}
	return response, err
}

// following starts the token of a caller that follows the journal. It is never given a call while an earlier one may still appear.
const following = "~"

func (s *service) ListCalls(ctx context.Context, req *pb.ListCallsRequest) (*pb.ListCallsResponse, error) {
	token, follows := strings.CutPrefix(req.GetPageToken(), following)
	position, err := pagePosition(token)
	if err != nil {
		return nil, err
	}
	watermark, current, err := s.Store.Journal.Watermark(ctx)
	if err != nil {
		return nil, err
	}
	filter := journal.Filter{
		Subject:     tool.Subject{Session: req.GetSessionId(), Principal: req.GetPrincipal()},
		Tool:        req.GetTool(),
		Parent:      tool.ExecutionID(req.GetParentExecutionId()),
		Status:      req.GetStatus(),
		Since:       wire.FromTime(req.GetSinceTime()),
		Until:       wire.FromTime(req.GetUntilTime()),
		Query:       req.GetQuery(),
		Labels:      req.GetLabels(),
		NewestFirst: req.GetNewestFirst(),
		After:       position,
		Unresolved:  req.GetUnresolved(),
	}
	if current || follows {
		filter.Through = cmp.Or(watermark, -1)
	}
	by := actor(ctx, "")
	filter.Unresolved = filter.Unresolved || by.Approver
	filter.Keep = func(call *pb.Call) bool { return sentAs(call, req) && s.Operator.SeesCall(ctx, by, call) }
	p, from := newPage[*pb.Call](req.GetPageSize(), 100), position
	err = s.Store.Journal.Calls(ctx, filter, p.size+1, func(at int64, call *pb.Call) bool {
		if p.add(abridge(call)) {
			position = at
		}
		return !p.more
	})
	response := &pb.ListCallsResponse{Calls: p.items, NextPageToken: p.next(position)}
	switch {
	case p.more && !filter.NewestFirst:
		watermark = min(watermark, position)
	case from > 0 && filter.NewestFirst:
		watermark = min(watermark, from)
	}
	if follows {
		watermark = max(watermark, from)
	}
	response.FollowToken = following + pageToken(watermark)
	if follows && p.more {
		response.NextPageToken = response.GetFollowToken()
	}
	return response, err
}

func (s *service) EraseCalls(ctx context.Context, req *pb.EraseCallsRequest) (*pb.EraseCallsResponse, error) {
	n, err := s.Operator.Erase(ctx, actor(ctx, req.GetErasedBy()), tool.Subject{Session: req.GetSessionId(), Principal: req.GetPrincipal()}, req.GetDryRun())
	return &pb.EraseCallsResponse{Calls: int32(n)}, err
}

// sentAs reports whether a call has the key that a request names, if it names one.
func sentAs(call *pb.Call, req *pb.ListCallsRequest) bool {
	key, want := call.GetIdempotencyKey(), req.GetIdempotencyKey()
	return want == "" || key == want || strings.HasPrefix(key, want+"#")
}

func (s *service) ResolveCall(ctx context.Context, req *pb.ResolveCallRequest) (*pb.ResolveCallResponse, error) {
	call, err := s.Operator.Settle(ctx, actor(ctx, req.GetDecidedBy()), tool.ExecutionID(req.GetExecutionId()), &pb.Resolution{
		Outcome: req.GetOutcome(), Text: req.GetText(), Reason: req.GetReason(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.ResolveCallResponse{Call: abridge(call)}, nil
}

func (s *service) AcceptJournalLoss(ctx context.Context, _ *pb.AcceptJournalLossRequest) (*pb.AcceptJournalLossResponse, error) {
	damaged := s.Store.Damaged()
	err := s.Store.AcceptLoss(ctx)
	if err == nil && damaged {
		s.Log.WarnContext(ctx, "the operator has accepted that the journal lost records")
	}
	return &pb.AcceptJournalLossResponse{WasDamaged: damaged}, err
}

// maxEcho bounds each text that a list or an event repeats.
const maxEcho = 64 << 10

func abridge(call *pb.Call) *pb.Call {
	r := call.GetResult()
	for _, s := range []*string{&call.Arguments, &call.RawArguments, &r.Text} {
		if len(*s) > maxEcho {
			*s, call.Abridged = text.Clip(*s, maxEcho), true
		}
	}
	if len(r.GetOutputJson()) > maxEcho {
		r.OutputJson, call.Abridged = "", true
	}
	if len(r.GetContent()) > 0 {
		r.Content, call.Abridged = nil, true
	}
	return call
}
