package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// denied starts the message of each refusal by the gate.
const denied = "Safety gateway denied execution: "

// gate decides, and spends nothing.
func (c *Chain) gate(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	if call.Traits.LeavesGuard != "" || call.Traits.Ask != "" {
		return tool.Refuse(tool.Errorf(tool.PolicyViolation, "approval_required", "The call needs an operator's approval."))
	}
	if err := c.breakers.check(call); err != nil {
		return tool.Refuse(err)
	}
	return next(ctx, call)
}
