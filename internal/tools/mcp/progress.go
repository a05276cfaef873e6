package mcp

import (
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// followProgress reports what the server says under a token, until stop is called.
func (b *router) followProgress(token string, report func(tool.Event)) (stop func()) {
	b.progress.Store(token, report)
	return func() { b.progress.Delete(token) }
}

// noteProgress passes over a notification that cannot be read, or whose call has ended.
func (b *router) noteProgress(notification []byte) {
	var n struct {
		Params struct {
			Token    string         `json:"progressToken"`
			Progress jsontext.Value `json:"progress"`
			Total    jsontext.Value `json:"total"`
			Message  string         `json:"message"`
		} `json:"params"`
	}
	if jsonv2.Unmarshal(notification, &n, lenient) != nil {
		return
	}
	report, ok := b.progress.Load(n.Params.Token)
	if !ok {
		return
	}
	words := n.Params.Message
	if p := n.Params; p.Progress.Kind() == '0' && p.Total.Kind() == '0' {
		words += " (" + string(p.Progress) + " of " + string(p.Total) + ")"
	} else if words == "" {
		words = string(p.Progress)
	}
	report.(func(tool.Event))(tool.Event{Text: text.Valid(strings.TrimSpace(words)), Alive: true})
}
