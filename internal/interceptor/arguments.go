package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// arguments repairs and validates the model's text. Later stages and the tool see only the value that it sets.
func (c *Chain) arguments(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	value, repairs, err := st.entry.Schema.Read(call.RawArguments, st.settings.Repair)
	if err != nil {
		return tool.Refuse(err)
	}
	call.Arguments, call.Repairs = value, append(call.Repairs, repairs...)
	if inspector, ok := call.Tool.(tool.Inspector); ok {
		var err error
		if call.Traits, err = inspector.Inspect(call); err != nil {
			return tool.Refuse(tool.AsError(err))
		}
	}
	return next(ctx, call)
}
