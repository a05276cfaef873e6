package mcpserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// fieldRoom is what the fields of a structured result may take beyond the bound on its text.
const fieldRoom = 1 << 10

func convert(r Answer) *sdk.CallToolResult {
	words := r.Text
	if r.Status == tool.ApprovalRequired && r.Escalation != nil {
		words += "\nTell the user that they can approve it by running, in the workspace: sidecar approve " + r.Escalation.ID
	}
	out := &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: words}}, IsError: r.Error != nil}
	if structured := r.structured(words); structured != nil {
		out.StructuredContent = structured
	}
	room := r.MaxTextBytes
	for _, p := range r.Content {
		// A client shows a resource's text to the model. The words hold as much of it as fits, and say how to read on.
		if p.Type == "resource" && len(p.Text) > room {
			continue
		}
		room = max(room-len(p.Text), 0)
		switch p.Type {
		case "image":
			out.Content = append(out.Content, &sdk.ImageContent{Data: p.Data, MIMEType: p.MIMEType})
		case "audio":
			out.Content = append(out.Content, &sdk.AudioContent{Data: p.Data, MIMEType: p.MIMEType})
		case "resource":
			out.Content = append(out.Content, &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: p.URI, MIMEType: p.MIMEType, Text: p.Text, Blob: p.Data}})
		case "resource_link":
			out.Content = append(out.Content, &sdk.ResourceLink{URI: p.URI, Name: p.Text, MIMEType: p.MIMEType})
		}
	}
	return out
}

// structured gives the structured output for a client that shows a model that in place of the words.
// So it says all that they say, and keeps only the fields that fit within their bound.
func (a Answer) structured(words string) json.RawMessage {
	var fields map[string]jsontext.Value
	if jsonv2.Unmarshal(a.JSON, &fields) != nil || fields == nil {
		return nil
	}
	limit := max(a.MaxTextBytes, len(words)) + fieldRoom
	if len(a.JSON) <= limit && sameJSON(a.JSON, words) {
		return a.JSON
	}
	words = strings.TrimSuffix(words, "\n"+string(a.JSON)) // The fields say that.
	bySize := slices.SortedFunc(maps.Keys(fields), func(a, b string) int { return cmp.Or(len(fields[a])-len(fields[b]), cmp.Compare(a, b)) })
	// A field such as a command's output may be the start of the words, and need not stand twice.
	room, opening := limit-len(words), ""
	kept := map[string]any{}
	for _, name := range slices.Backward(bySize) {
		var value string
		if jsonv2.Unmarshal(fields[name], &value) == nil && (value == words || len(value) > 1 && startsWithLines(words, value)) {
			kept[name], opening = fields[name], value
			break
		}
	}
	for _, name := range bySize {
		if size := len(name) + len(fields[name]) + len(`"":,`); kept[name] == nil && size <= room {
			kept[name], room = fields[name], room-size
		}
	}
	if rest := words[len(opening):]; rest != "" {
		name := "text"
		for fields[name] != nil {
			name = "_" + name
		}
		kept[name] = rest
	}
	data, _ := jsonv2.Marshal(kept, jsonv2.Deterministic(true)) // Nil leaves the client the words.
	return data
}

func startsWithLines(words, start string) bool {
	rest, ok := strings.CutPrefix(words, start)
	return ok && (strings.HasSuffix(start, "\n") || strings.HasPrefix(rest, "\n"))
}

func sameJSON(structured json.RawMessage, words string) bool {
	a, b := jsontext.Value(structured).Clone(), jsontext.Value(words)
	exact := []jsontext.Options{jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)}
	return string(structured) == words || b.Canonicalize(exact...) == nil && a.Canonicalize(exact...) == nil && bytes.Equal(a, b)
}
