package catalog

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/parse/textcall"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ParseCalls finds the calls in a message's text, for the tools in a session's scope, and returns the
// text that remains.
func (c *Catalog) ParseCalls(ctx context.Context, session *tool.Session, text string) ([]envelope.Entry, string) {
	c.AwaitStartFor(ctx, session)
	calls, rest := textcall.Parse(text, scopedTools{c.current.Load().view(session), map[string]*Entry{}})
	entries := make([]envelope.Entry, len(calls))
	for i, call := range calls {
		// Mistral's template takes no id but one of nine letters and digits, and the others take that too.
		id := tool.CallID(rand.Text()[:9])
		entries[i] = envelope.Entry{Name: call.Name, Arguments: call.Arguments, ID: id, CutOff: call.CutOff}
	}
	return entries, rest
}

type scopedTools struct {
	view  view
	found map[string]*Entry
}

// entry returns nil unless the name means one tool in scope.
func (t scopedTools) entry(name string) *Entry {
	e, known := t.found[name]
	if !known {
		if in, _ := t.view.split(t.view.lookUp(name)); len(in) == 1 {
			e = in[0].entry
		}
		t.found[name] = e
	}
	return e
}

func (t scopedTools) Has(name string) bool { return t.entry(name) != nil }

func (t scopedTools) Value(name, key, text string) json.RawMessage {
	var schema *arguments.Schema
	if e := t.entry(name); e != nil {
		schema = e.Schema
	}
	return schema.Untyped(key, text)
}
