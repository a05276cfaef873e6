package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (s *service) ParseCalls(ctx context.Context, req *pb.ParseCallsRequest) (*pb.ParseCallsResponse, error) {
	if n := len(req.GetText()); n > tool.MaxArgumentBytes {
		return nil, status.Errorf(codes.InvalidArgument, "text has %d bytes and the limit is %d MiB", n, tool.MaxArgumentBytes>>20)
	}
	session := wire.FromSession(req.GetSession())
	entries, rest := s.Catalog.ParseCalls(ctx, &session, req.GetText())
	response := &pb.ParseCallsResponse{Text: rest}
	for _, e := range entries {
		response.Calls = append(response.Calls, &pb.BatchCall{Tool: e.Name, Arguments: e.Arguments, CallId: string(e.ID), CutOff: e.CutOff})
	}
	return response, nil
}
