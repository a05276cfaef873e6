package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

// Translate implements document.Translator, so that the file of an MCP client loads as it is.
func (c *Config) Translate(m *document.Mapping) {
	c.gatherServers(m)
	if m.IsJSON() {
		c.translateGemini(m)
	}
}

// gatherServers moves the servers of each block that another client would read under "servers".
func (c *Config) gatherServers(m *document.Mapping) {
	var entries []*yaml.Node
	for _, path := range mcp.Spellings.Blocks {
		block := m.Get(path[0])
		if len(path) > 1 {
			block = under(block, path[1])
		}
		if !isServers(block, path) {
			continue
		}
		if entries = append(entries, block.Content...); len(path) == 1 {
			m.Take(path[0])
			continue
		}
		m.TakeUnder(path[0], func(key string, _ *yaml.Node) bool { return key == path[1] })
		if len(m.Get(path[0]).Content) == 0 {
			m.Take(path[0])
		}
	}
	if entries == nil {
		return
	}
	c.foreignFile = true
	if own := m.Get("servers"); own != nil {
		entries = append(entries, own.Content...)
	}
	m.Set("servers", &yaml.Node{Kind: yaml.MappingNode, Content: entries})
	// opencode switches tools with tools: {NAME: false}.
	m.TakeUnder("tools", func(name string, value *yaml.Node) bool {
		if value.Value == "false" {
			c.gemini.excludedTools = append(c.gemini.excludedTools, name)
		}
		return value.ShortTag() == "!!bool"
	})
}

// isServers tells opencode's "mcp", which holds nothing but servers, from Gemini CLI's, which holds settings.
func isServers(block *yaml.Node, path []string) bool {
	if block == nil || block.Kind != yaml.MappingNode {
		return false
	}
	if !slices.Equal(path, []string{"mcp"}) {
		return true
	}
	for entry := range slices.Chunk(block.Content, 2) {
		if entry[1].Kind != yaml.MappingNode {
			return false
		}
	}
	return true
}

// openCodeVariable matches {env:NAME}, and ${env:NAME} too.
var openCodeVariable = regexp.MustCompile(`\$?\{env:\w+\}`)

func withDollars(text string) string {
	return openCodeVariable.ReplaceAllStringFunc(text, func(match string) string { return "$" + strings.TrimPrefix(match, "$") })
}
