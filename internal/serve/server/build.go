package server

import (
	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

func (s *service) StreamBuild(req *pb.StreamBuildRequest, stream grpc.ServerStreamingServer[pb.StreamBuildResponse]) error {
	return s.Builder.Stream(stream.Context(), req, s.Chain.Run, stream.Send)
}
