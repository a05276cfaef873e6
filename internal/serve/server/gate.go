package server

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (s *service) RecordContext(ctx context.Context, req *pb.RecordContextRequest) (*pb.RecordContextResponse, error) {
	session := wire.FromSession(req.GetSession())
	return &pb.RecordContextResponse{}, s.Operator.RecordContext(ctx, &session, req.GetText(), req.GetOrigin() == pb.ContextOrigin_CONTEXT_ORIGIN_USER)
}

func (s *service) ListQuotas(ctx context.Context, _ *pb.ListQuotasRequest) (*pb.ListQuotasResponse, error) {
	return s.Operator.Quotas(ctx)
}
