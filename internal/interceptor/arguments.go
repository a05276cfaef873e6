package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// arguments repairs and validates the model's text. Later stages and the tool see only the value that it sets.
func (c *Chain) arguments(ctx context.Context, p *pass, next handler) *tool.Result {
	value, repairs, err := p.entry.Schema.Read(p.RawArguments, p.settings.Repair)
	if err != nil {
		return tool.Refuse(err)
	}
	p.Arguments, p.repairs = value, append(p.repairs, repairs...)
	return inspect(ctx, p, next)
}

// inspect lets the tool say what the call's arguments need.
func inspect(ctx context.Context, p *pass, next handler) *tool.Result {
	if inspector, ok := p.entry.Tool.(tool.Inspector); ok {
		traits, err := inspector.Inspect(&p.Call)
		if err != nil {
			return tool.Refuse(tool.AsError(err))
		}
		p.Traits = traits
	}
	return next(ctx, p)
}
