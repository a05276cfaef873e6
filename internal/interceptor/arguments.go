package interceptor

import (
	"context"
	"strings"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// arguments repairs and validates the model's text. Later stages and the tool see only the value that it sets.
func (c *Chain) arguments(ctx context.Context, p *pass, next handler) *tool.Result {
	c.warnOfSchema(ctx, p)
	value, repairs, err := p.entry.Read(p.RawArguments, p.settings.Repair)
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

// maxFlawedTools is how many tools with an invalid schema are warned of.
const maxFlawedTools = 1000

// flawedTools holds the definitions that were warned of. A host registers its tools again and again.
type flawedTools struct {
	mu     sync.Mutex
	warned map[string]bool
}

func (c *Chain) warnOfSchema(ctx context.Context, p *pass) {
	flaws := p.entry.Schema.Flaws
	if flaws == nil {
		return
	}
	f, id := &c.flawed, p.Spec.Name+" "+p.Spec.Definition
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.warned[id] || len(f.warned) == maxFlawedTools {
		return
	}
	f.warned[id] = true
	c.Log.WarnContext(ctx, "a tool's schema is not valid, so a mended one is used; tools.NAME.schema can replace it",
		"tool", p.Spec.Name, "flaws", strings.Join(flaws, "; "))
}
