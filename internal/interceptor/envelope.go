package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// envelopeSpec stands for the tool of a call that holds others.
var envelopeSpec = &tool.Spec{Name: envelope.Name, Source: string(tool.Builtin), Kind: tool.Builtin}

func (c *Chain) opener(session *tool.Session) envelope.Opener {
	return envelope.Opener{
		Repair:   c.settings.Load().Repair,
		Readings: func(name string) []string { return c.Catalog.Readings(session, name) },
	}
}

// open returns nil for a request that is no envelope.
func (c *Chain) open(request *tool.Request) *envelope.Envelope {
	return c.opener(&request.Session).Open(envelope.Entry{Name: request.Name, Arguments: request.RawArguments, ID: request.ID, CutOff: request.CutOff})
}

// runEnvelope runs an envelope's children as a batch, and joins their results.
func (c *Chain) runEnvelope(ctx context.Context, p *pass) *tool.Result {
	return c.withChildren(p, func(children []*run) (results []*tool.Result) {
		p.children.Add(int64(len(children)))
		c.accept(ctx, children)
		c.runEntries(ctx, children, Sequential, func(r *tool.Result) { results = append(results, r) })
		for _, child := range children {
			p.adopt(child)
		}
		return results
	})
}

// checkEnvelope is runEnvelope for a dry run.
func (c *Chain) checkEnvelope(ctx context.Context, p *pass) *tool.Result {
	return c.withChildren(p, func(children []*run) []*tool.Result {
		c.markDuplicates(ctx, children)
		return wire.Each(children, func(child *run) *tool.Result { return c.dryRun(ctx, child) })
	})
}

func (c *Chain) withChildren(p *pass, run func([]*run) []*tool.Result) *tool.Result {
	p.Spec = envelopeSpec
	if fault := p.envelope.Fault; fault != nil {
		result := tool.Refuse(tool.AsError(fault))
		result.Error.Stage = "envelope"
		return result
	}
	return envelope.Join(run(c.entryRuns(p.Request, p.envelope.Children, p.run)))
}
