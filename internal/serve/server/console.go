package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

func (s *service) CreateConsoleLink(ctx context.Context, req *pb.CreateConsoleLinkRequest) (*pb.CreateConsoleLinkResponse, error) {
	if s.ConsoleLink == nil {
		return nil, fault(codes.FailedPrecondition, "CONSOLE_OFF",
			"this sidecar serves no console; start it again with an HTTP address, such as: sidecar serve --http 127.0.0.1:7434")
	}
	link, expires := s.ConsoleLink(actor(ctx, req.GetOperator()), func() bool { return stillValid(ctx) })
	return &pb.CreateConsoleLinkResponse{Url: link, ExpireTime: timestamppb.New(expires)}, nil
}
