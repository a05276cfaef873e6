package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// envelopeSpec stands for the tool of a call that holds others.
var envelopeSpec = &tool.Spec{Name: envelope.Name, Source: string(tool.Builtin), Kind: tool.Builtin}

func (c *Chain) opener(session *tool.Session) envelope.Opener {
	return envelope.Opener{Repair: c.Settings().Repair, Readings: func(name string) []string { return c.Catalog.Readings(session, name) }}
}

func entryOf(request *tool.Request) envelope.Entry {
	return envelope.Entry{Name: request.Name, Arguments: request.RawArguments, ID: request.ID, CutOff: request.CutOff}
}

// runEnvelope runs an envelope's children as a batch, and joins their results.
func (c *Chain) runEnvelope(ctx context.Context, r *run) *tool.Result {
	children := c.entryRuns(r.call.Request, r.envelope.Children, r)
	r.children.Add(int64(len(children)))
	c.markCopies(ctx, children)
	c.accept(ctx, children)
	var results []*tool.Result
	c.runEntries(ctx, children, Sequential, func(_ *run, result *tool.Result) { results = append(results, result) })
	return envelope.Join(results)
}
