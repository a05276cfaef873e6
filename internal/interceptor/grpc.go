package interceptor

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Unary mounts the chain on ExecuteTool. It ends in the dispatch to the tool, so that RPC's own
// handler is never reached, and a server that lacks this interceptor runs nothing.
func (c *Chain) Unary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	r, ok := req.(*pb.ExecuteToolRequest)
	if !ok {
		return handler(ctx, req)
	}
	request := wire.FromOptions(r)
	request.Name, request.RawArguments, request.ID = r.GetTool(), r.GetArguments(), tool.CallID(r.GetCallId())
	request.Duplicate, request.CutOff = r.GetDuplicateInMessage(), r.GetCutOff()
	result := c.Run(ctx, request)
	if result.Fault != nil {
		return nil, result.Fault
	}
	return &pb.ExecuteToolResponse{Result: wire.Result(result), MaxTextBytes: int32(c.MaxTextBytes())}, nil
}
