package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// arguments validates the model's text. Later stages and the tool see only the value that it sets.
func (c *Chain) arguments(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	if err := arguments.CheckLimits(call.RawArguments); err != nil {
		return tool.Refuse(err)
	}
	value, err := stateOf(call).entry.Schema.Read(call.RawArguments)
	if err != nil {
		return tool.Refuse(err)
	}
	call.Arguments = value
	if inspector, ok := call.Tool.(tool.Inspector); ok {
		var err error
		if call.Traits, err = inspector.Inspect(call); err != nil {
			return tool.Refuse(tool.AsError(err))
		}
	}
	return next(ctx, call)
}
