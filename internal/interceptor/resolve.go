package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// resolve finds the tool among those in scope.
func (c *Chain) resolve(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	if ctx.Err() != nil {
		return skipped(ctx)
	}
	st := stateOf(call)
	if st.depth > maxNesting {
		return tool.Refuse(tool.Errorf(tool.ResourceExhausted, "nesting_too_deep", "Calls may be nested %d deep, so this one did not run.", maxNesting))
	}
	entry, repairs, err := c.Catalog.Resolve(ctx, &call.Request, st.settings.Repair)
	if err != nil {
		return tool.Refuse(err)
	}
	st.entry, call.Tool, call.Spec, call.Repairs = entry, entry.Tool, &entry.Spec, repairs
	return next(ctx, call)
}
