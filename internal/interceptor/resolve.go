package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// resolve finds the tool among those in scope.
func (c *Chain) resolve(ctx context.Context, p *pass, next handler) *tool.Result {
	if ctx.Err() != nil {
		return skipped(ctx)
	}
	if p.depth > maxNesting {
		return tool.Refuse(tool.Errorf(tool.ResourceExhausted, tool.CodeNestingTooDeep, "Calls may be nested %d deep, so this one did not run.", maxNesting))
	}
	entry, repairs, err := c.Catalog.Resolve(ctx, &p.Request, p.settings.Repair)
	if err == nil {
		p.entry, p.Spec, p.repairs = entry, &entry.Spec, repairs
	}
	if p.CutOff {
		err = arguments.CutOff() // Also where the name means nothing, since that may be where it was cut.
	}
	if err != nil {
		return tool.Refuse(err)
	}
	return next(ctx, p)
}
