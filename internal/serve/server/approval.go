package server

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (s *service) GetEscalation(ctx context.Context, req *pb.GetEscalationRequest) (*pb.GetEscalationResponse, error) {
	e, err := s.Operator.Escalation(ctx, actor(ctx, ""), req.GetEscalationId())
	return &pb.GetEscalationResponse{Escalation: wire.Escalation(e)}, err
}

func (s *service) ApproveEscalation(ctx context.Context, req *pb.ApproveEscalationRequest) (*pb.ApproveEscalationResponse, error) {
	e, g, err := s.Operator.Decide(ctx, req.GetEscalationId(), approval.Decision{
		Approve: req.GetDecision() == pb.ApprovalDecision_APPROVAL_DECISION_APPROVE,
		Scope:   req.GetScope(),
		Reach:   wire.FromReach(req.GetReach()),
		Reason:  req.GetReason(),
		Patch:   req.GetArgumentsPatch(),
		By:      actor(ctx, req.GetDecidedBy()),
		More:    req.GetMoreEscalationIds(),
	})
	return &pb.ApproveEscalationResponse{Escalation: wire.Escalation(e), Grant: wire.Grant(g)}, err
}

func (s *service) WithdrawEscalation(ctx context.Context, req *pb.WithdrawEscalationRequest) (*pb.WithdrawEscalationResponse, error) {
	e, err := s.Operator.Withdraw(ctx, req.GetEscalationId())
	return &pb.WithdrawEscalationResponse{Escalation: wire.Escalation(e)}, err
}

func (s *service) LiftDenial(ctx context.Context, req *pb.LiftDenialRequest) (*pb.LiftDenialResponse, error) {
	e, err := s.Operator.LiftDenial(ctx, req.GetEscalationId())
	return &pb.LiftDenialResponse{Escalation: wire.Escalation(e)}, err
}

func (s *service) ListEscalations(ctx context.Context, req *pb.ListEscalationsRequest) (*pb.ListEscalationsResponse, error) {
	sees := func(e *tool.Escalation) bool { return s.Operator.Sees(ctx, actor(ctx, ""), e) }
	read := func(after int64, limit int, yield func(int64, *tool.Escalation) bool) error {
		return s.Store.Approvals.Escalations(ctx, req.GetState(), req.GetSessionId(), after, limit, yield)
	}
	items, next, err := list(req, wire.Escalation, func(after int64, limit int, yield func(int64, *tool.Escalation) bool) error {
		return sqldb.Filter(after, limit, sees, yield, read)
	})
	return &pb.ListEscalationsResponse{Escalations: items, NextPageToken: next}, err
}

func (s *service) WatchEscalations(req *pb.WatchEscalationsRequest, stream grpc.ServerStreamingServer[pb.WatchEscalationsResponse]) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.stopping, func() { cancel(errStopping) })()
	from, err := s.Store.Approvals.Now(ctx)
	if err == nil && req.GetResumeToken() != "" {
		from, err = resumePlace(req.GetResumeToken(), from.Start)
	}
	if err != nil {
		return err
	}
	if err := stream.SendHeader(metadata.Pairs("resume-token", resumeToken(from))); err != nil {
		return err
	}
	return s.Store.Approvals.Watch(ctx, from, func(e *tool.Escalation, at approvals.Place) error {
		switch {
		case !stillValid(ctx):
			return errBadToken
		case !s.Operator.Sees(ctx, actor(ctx, ""), e):
			return nil
		}
		return stream.Send(&pb.WatchEscalationsResponse{Escalation: wire.Escalation(e), ResumeToken: resumeToken(at)})
	})
}

func resumeToken(at approvals.Place) string { return fmt.Sprintf("%d.%d", at.Start, at.After) }

// resumePlace refuses a place past the last change, which must be another store's.
func resumePlace(token string, last int64) (at approvals.Place, err error) {
	_, err = fmt.Sscanf(token, "%d.%d", &at.Start, &at.After)
	if err != nil || resumeToken(at) != token || min(at.Start, at.After) < 0 || max(at.Start, at.After) > last {
		return at, errResumeToken
	}
	return at, nil
}

func (s *service) ListGrants(ctx context.Context, req *pb.ListGrantsRequest) (*pb.ListGrantsResponse, error) {
	items, next, err := list(req, wire.Grant, func(after int64, limit int, yield func(int64, *tool.Grant) bool) error {
		return s.Store.Approvals.Grants(ctx, req.GetSessionId(), after, limit, yield)
	})
	return &pb.ListGrantsResponse{Grants: items, NextPageToken: next}, err
}

func (s *service) RevokeGrant(ctx context.Context, req *pb.RevokeGrantRequest) (*pb.RevokeGrantResponse, error) {
	err := s.Store.Approvals.Revoke(ctx, req.GetGrantId())
	if err == nil {
		s.Log.InfoContext(ctx, "grant revoked", "grant", req.GetGrantId())
	}
	return &pb.RevokeGrantResponse{}, err
}
