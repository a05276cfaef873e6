// Package output deals with outputs that are too long: it gives their shape, and the tool read_output reads the rest.
package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const schema = `{"type":"object","properties":{
"execution_id":{"type":"string","maxLength":128},
"query":{"type":"string","maxLength":4096,"description":"A jq expression, for JSON."},
"pattern":{"type":"string","maxLength":4096,"description":"A regular expression: gives the lines that match."},
"offset":{"type":"integer","minimum":0,"default":0,"description":"In bytes."},
"limit":{"type":"integer","minimum":1}},
"required":["execution_id"],"additionalProperties":false}`

type args struct {
	ExecutionID tool.ExecutionID `json:"execution_id"`
	Query       string           `json:"query"`
	Pattern     string           `json:"pattern"`
	Offset      int              `json:"offset"`
	Limit       int              `json:"limit"`
}

// Source offers read_output. Each piece that it gives fits in the longest text, and so is not cut again.
func Source(j *journal.Journal, settings tool.Settings) tool.Source {
	var current atomic.Pointer[tool.Settings]
	current.Store(&settings)
	return tool.Source{
		Kind: tool.Builtin, ID: "output", Tools: []tool.Tool{readOutput(j, &current)},
		OnReload: func(s tool.Settings) { current.Store(&s) },
	}
}

func readOutput(j *journal.Journal, settings *atomic.Pointer[tool.Settings]) tool.Tool {
	spec := tool.Spec{
		Name:        tool.ReadOutput,
		Description: "Read more of a truncated result.",
		Schema:      []byte(schema), ReadOnly: true, Relays: true, Default: tool.Allow,
	}
	running := make(filters, maxFilters)
	return tool.Func(spec, func(ctx context.Context, call *tool.Call, a args) (tool.Output, error) {
		output, err := Load(ctx, j, call.Session.ID, a.ExecutionID)
		if errors.Is(err, sqldb.ErrNotFound) || err == nil && output.principal != call.Session.Principal {
			return tool.Output{}, tool.Answerf(tool.ResourceNotFound, tool.CodeOutputNotFound,
				"this session has no output %q: the id is wrong, or the output is too old to be kept", a.ExecutionID)
		} else if err != nil {
			return tool.Output{}, err
		}
		whole := output.kept
		if a.Query != "" {
			whole = output.document()
		}
		if a.Query != "" || a.Pattern != "" {
			whole, err = running.run(ctx, filter{a.Query, a.Pattern, whole, maxFilterTime})
			if err != nil {
				return tool.Output{}, err
			}
			whole = cmp.Or(whole, "Nothing matches.")
		}
		if a.Offset >= len(whole) {
			return tool.Output{}, tool.Invalid("the output has %d bytes and offset is %d; use a smaller offset", len(whole), a.Offset)
		}
		const footer = 100
		maxText := settings.Load().MaxTextBytes
		start := len(text.Head(whole, a.Offset))
		piece := text.Head(whole[start:], max(min(cmp.Or(a.Limit, maxText), maxText-footer), 4))
		end := start + len(piece)
		out := tool.Output{Text: piece, JSON: fmt.Appendf(nil, `{"offset":%d,"next_offset":%d,"total_bytes":%d}`, start, end, len(whole))}
		if end < len(whole) {
			out.Text += fmt.Sprintf("\n[%d more bytes follow. Go on with offset %d.]", len(whole)-end, end)
		}
		return out, nil
	})
}
