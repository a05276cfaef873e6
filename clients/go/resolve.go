package toolsidecar

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// Resolve says what became of a call whose outcome is unknown. It needs the operator's token or an
// approver's, and rides out a restart.
func (c *Client) Resolve(ctx context.Context, request *pb.ResolveCallRequest) (*pb.Call, error) {
	response, err := ask(ctx, c, c.ResolveCall, request)
	return response.GetCall(), err
}
