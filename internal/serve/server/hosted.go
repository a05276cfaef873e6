package server

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// ServeTools lasts until the last call of a shutdown has its result, since that call may be the host's.
func (s *service) ServeTools(stream grpc.BidiStreamingServer[pb.ServeToolsRequest, pb.ServeToolsResponse]) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.stopping, func() { cancel(errStopping) })()
	return s.Hosts.Serve(ctx, stream)
}
