package mcp

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
)

// toolSwitch matches a key that seems to choose among a server's tools.
var toolSwitch = regexp.MustCompile(`(?i)^(disable|enable|exclude|include|block|den(y|ied)|(dis)?allow|hidden|ignore)(e?d)?(mcp)?tool|^tools?filter`)

// ForeignKey lets a file of another MCP client load as it is. A switch that is not understood cannot be
// obeyed, so it takes its server down.
func (Server) ForeignKey(key string, nearMiss bool) bool {
	if toolSwitch.MatchString(key) {
		return false
	}
	known := []string{"description", "name", "dev", "gallery", "version", "trust", "tools", "auth", "transport", "source", "icon", "sandbox", "settings"}
	return slices.Contains(known, key) || !nearMiss && key != strings.ToLower(key)
}

// Spellings is how other clients write a file of servers.
var Spellings = struct {
	// Blocks are the paths, beside mcpServers and servers, under which the servers stand.
	Blocks [][]string
	// Keys gives our key for theirs, and Types our type for theirs in lower case. The empty type is found by trying.
	Keys, Types map[string]string
}{
	Blocks: [][]string{
		{"mcp", "servers"}, {"mcp.servers"}, // VS Code's settings
		{"mcp"},             // opencode
		{"context_servers"}, // Zed
		{"amp.mcpServers"},  // Amp
		{"mcp_servers"},     // Codex's table, as YAML or JSON
	},
	Keys: map[string]string{
		"serverUrl": "url", "environment": "env", "env_file": "envFile", "isActive": "enabled",
		"disabledTools": "excludeTools", "disabled_tools": "excludeTools", "exclude_tools": "excludeTools",
		"blockedTools": "excludeTools", "disallowedTools": "excludeTools",
		"enabledTools": "includeTools", "enabled_tools": "includeTools", "include_tools": "includeTools",
		"allowedTools": "includeTools", "allowed_tools": "includeTools",
	},
	Types: map[string]string{
		"stdio": "stdio", "local": "stdio", "sse": "sse", "remote": "",
		"http": "http", "streamable_http": "http", "streamable-http": "http", "streamablehttp": "http",
	},
}

// Translate implements document.Translator for the spellings of other clients that have one meaning.
func (Server) Translate(m *document.Mapping) {
	if command := m.Get("command"); command != nil && command.Kind == yaml.MappingNode { // Zed's {path, args, env}
		for entry := range slices.Chunk(m.Take("command").Content, 2) {
			m.Set(entry[0].Value, entry[1])
		}
		m.Rename("path", "command")
	}
	if tools := m.Get("tools"); tools != nil && tools.Kind == yaml.SequenceNode {
		m.Rename("tools", "includeTools")
	} else if tools != nil && tools.Kind == yaml.MappingNode {
		translateSwitches(m, tools)
	}
	for _, other := range slices.Sorted(maps.Keys(Spellings.Keys)) {
		ours := Spellings.Keys[other]
		if ours == "excludeTools" && isList(m.Get(ours)) && isList(m.Get(other)) {
			m.Set(ours, document.List(slices.Concat(m.Get(ours).Content, m.Take(other).Content)...))
		}
		m.Rename(other, ours)
	}
	if address := m.Take("httpUrl"); address != nil {
		m.Set("url", address)
		m.Set("type", document.Text("http"))
	}
	if kind := m.Get("type"); kind != nil {
		if ours, known := Spellings.Types[strings.ToLower(kind.Value)]; known {
			m.Set("type", document.Text(ours))
		}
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

// translateSwitches reads tools: {include: [a], exclude: [b], c: false, d: {enabled: false}}.
func translateSwitches(m *document.Mapping, tools *yaml.Node) {
	var excluded []*yaml.Node
	for entry := range slices.Chunk(tools.Content, 2) {
		name, value := entry[0], entry[1]
		names := []*yaml.Node{value}
		if isList(value) {
			names = value.Content
		}
		switch {
		case name.Value == "include" && len(names) > 0:
			m.Set("include_tools", document.List(names...)) // Beside includeTools, that is reported as given twice.
		case name.Value == "exclude":
			excluded = append(excluded, names...)
		case isOff(value):
			excluded = append(excluded, name)
		}
	}
	if own := m.Get("excludeTools"); isList(own) {
		excluded = append(excluded, own.Content...)
	} else if own != nil {
		excluded = append(excluded, own)
	}
	m.Set("excludeTools", document.List(excluded...))
	m.TakeUnder("tools", func(key string, value *yaml.Node) bool { return key == "include" || key == "exclude" || isOff(value) })
	if len(m.Get("tools").Content) == 0 {
		m.Take("tools") // What is left gets a warning.
	}
}

func isOff(n *yaml.Node) bool {
	var switches struct {
		Disabled bool
		Enabled  *bool
	}
	if n.Decode(&switches) == nil {
		return Server{Disabled: switches.Disabled, Enabled: switches.Enabled}.off()
	}
	return n.Value == "false"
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
