package server

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

func (s *service) GetEscalation(ctx context.Context, req *pb.GetEscalationRequest) (*pb.GetEscalationResponse, error) {
	e, err := s.Store.Approvals.Escalation(ctx, req.GetEscalationId(), true)
	return &pb.GetEscalationResponse{Escalation: wire.Escalation(e)}, err
}

func (s *service) ApproveEscalation(ctx context.Context, req *pb.ApproveEscalationRequest) (*pb.ApproveEscalationResponse, error) {
	e, g, err := s.Chain.Decide(ctx, req.GetEscalationId(), approval.Decision{
		Approve: req.GetDecision() == pb.ApprovalDecision_APPROVAL_DECISION_APPROVE,
		Scope:   req.GetScope(),
		Reach:   wire.FromReach(req.GetReach()),
		Reason:  req.GetReason(),
		By:      req.GetDecidedBy(),
	})
	return &pb.ApproveEscalationResponse{Escalation: wire.Escalation(e), Grant: wire.Grant(g)}, err
}

func (s *service) ListEscalations(ctx context.Context, req *pb.ListEscalationsRequest) (*pb.ListEscalationsResponse, error) {
	items, next, err := list(req, wire.Escalation, func(after int64, limit int, yield func(int64, *tool.Escalation) bool) error {
		return s.Store.Approvals.Escalations(ctx, req.GetState(), req.GetSessionId(), after, limit, yield)
	})
	return &pb.ListEscalationsResponse{Escalations: items, NextPageToken: next}, err
}

func (s *service) WatchEscalations(_ *pb.WatchEscalationsRequest, stream grpc.ServerStreamingServer[pb.WatchEscalationsResponse]) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.stopping, func() { cancel(errStopping) })()
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	return s.Store.Approvals.Watch(ctx, func(e *tool.Escalation) error {
		return stream.Send(&pb.WatchEscalationsResponse{Escalation: wire.Escalation(e)})
	})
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
