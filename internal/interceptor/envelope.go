package interceptor

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// envelopeSpec stands for the tool of a call that holds others.
var envelopeSpec = &tool.Spec{Name: envelope.Name, Source: string(tool.Builtin), Kind: tool.Builtin}

func (d *decider) opener(session *tool.Session) envelope.Opener {
	return envelope.Opener{Repair: d.settings.Repair, Readings: func(name string) []string { return d.catalog.Readings(session, name) }}
}

// open gives the envelope that a call is, or nil.
func (d *decider) open(call *tool.Request) *envelope.Envelope {
	return d.opener(&call.Session).Open(envelope.Entry{Name: call.Name, Arguments: call.RawArguments, ID: call.ID, CutOff: call.CutOff})
}

// runEnvelope runs an envelope's children as a batch, and joins their results.
func (c *Chain) runEnvelope(ctx context.Context, r *run) *tool.Result {
	children := c.entryRuns(r.call.Request, r.envelope.Children, r)
	r.children.Add(int64(len(children)))
	c.decider().markCopies(ctx, children)
	c.accept(ctx, children)
	var results []*tool.Result
	c.runEntries(ctx, children, Sequential, func(_ *run, result *tool.Result) { results = append(results, result) })
	return envelope.Join(results)
}
