package mcp

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/document"
)

// ForeignKey lets a file of another MCP client load as it is.
func (Server) ForeignKey(key string, nearMiss bool) bool {
	known := []string{"description", "name", "dev", "gallery", "version", "trust", "tools", "auth", "transport", "source", "icon", "sandbox"}
	return slices.Contains(known, key) || !nearMiss && key != strings.ToLower(key)
}

// otherNames gives our key for another client's.
var otherNames = map[string]string{
	"serverUrl": "url", "environment": "env",
	"disabledTools": "excludeTools", "disabled_tools": "excludeTools",
	"enabledTools": "includeTools", "enabled_tools": "includeTools",
}

// Translate implements document.Translator for the spellings of other clients that have one meaning.
func (Server) Translate(m *document.Mapping) {
	if tools := m.Get("tools"); tools != nil && tools.Kind == yaml.SequenceNode {
		m.Rename("tools", "includeTools")
	}
	for _, other := range slices.Sorted(maps.Keys(otherNames)) {
		ours := otherNames[other]
		if ours == "excludeTools" && isList(m.Get(ours)) && isList(m.Get(other)) {
			m.Set(ours, document.List(slices.Concat(m.Get(ours).Content, m.Take(other).Content)...))
		}
		m.Rename(other, ours)
	}
	if address := m.Take("httpUrl"); address != nil {
		m.Set("url", address)
		m.Set("type", document.Text("http"))
	}
	if kind := m.Get("type"); kind != nil && kind.Value == "remote" {
		m.Take("type")
	} else if kind != nil && kind.Value == "streamable_http" {
		m.Set("type", document.Text("http"))
	}
	if command, args := m.Get("command"), m.Get("args"); isList(command) && len(command.Content) > 0 && (args == nil || isList(args)) {
		words := slices.Clone(command.Content[1:])
		if args != nil {
			words = append(words, args.Content...)
		}
		m.Set("command", command.Content[0])
		m.Set("args", document.List(words...))
	}
	if oauth := m.Get("oauth"); oauth != nil && oauth.ShortTag() == "!!bool" {
		m.Set("oauth", &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{document.Text("enabled"), oauth}})
	}
	for _, key := range []string{"env", "headers"} {
		if list := m.Get(key); isList(list) {
			m.Set(key, namedValues(list))
		}
	}
}

func isList(n *yaml.Node) bool { return n != nil && n.Kind == yaml.SequenceNode }

// namedValues turns a list of NAME=VALUE, or of {name, value}, into keys and values. Any other list stays.
func namedValues(list *yaml.Node) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode, Line: list.Line, Column: list.Column}
	for _, item := range list.Content {
		var pair struct{ Name, Value string }
		if name, value, ok := strings.Cut(item.Value, "="); ok {
			pair.Name, pair.Value = name, value
		} else if item.Decode(&pair) != nil || pair.Name == "" {
			return list
		}
		mapping.Content = append(mapping.Content, document.Text(pair.Name), document.Text(pair.Value))
	}
	return mapping
}
