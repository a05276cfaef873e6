package toolsidecar

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// Resolve says what became of a call whose outcome is unknown. It needs the operator's token, and
// rides out a restart.
func (c *Client) Resolve(ctx context.Context, request *pb.ResolveCallRequest) (call *pb.Call, err error) {
	err = c.persist(ctx, func() (bool, error) {
		response, err := c.ResolveCall(ctx, request)
		call = response.GetCall()
		return false, err
	})
	return call, err
}
