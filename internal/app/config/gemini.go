package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// gemini is what the top level of Gemini CLI's settings.json says about servers and tools.
type gemini struct {
	// seen says that the file has one of its sections.
	seen bool
	// allowedServers is nil if all are allowed.
	allowedServers, excludedServers, excludedTools []string
	// err is an off switch that cannot be read, and so cannot be obeyed.
	err error
}

var geminiSections = []string{
	"admin", "advanced", "agents", "billing", "context", "experimental", "general", "hooks", "ide", "mcp", "model",
	"privacy", "security", "skills", "telemetry", "ui", "checkpointing", "accessibility",
}

// translateGemini reads Gemini CLI's settings. It has its own tools, output and sandbox, which are told from ours
// by what they hold.
func (c *Config) translateGemini(m *document.Mapping) {
	g := &c.gemini
	g.allowedServers = g.names(cmp.Or(under(m.Get("mcp"), "allowed"), m.Take("allowMCPServers")))
	g.excludedServers = g.names(under(m.Get("mcp"), "excluded"), m.Take("excludeMCPServers"),
		m.Take("disabledMcpServers"), m.Take("disabledMcpjsonServers")) // These two are Claude Code's.
	if exclude := under(m.Get("tools"), "exclude"); exclude != nil && exclude.Kind != yaml.MappingNode {
		g.excludedTools = append(g.excludedTools, g.names(exclude)...)
	}
	g.excludedTools = append(g.excludedTools, g.names(m.Take("excludeTools"))...)
	// The off switches are obeyed, so they get no warning.
	m.TakeUnder("tools", func(key string, value *yaml.Node) bool { return key == "exclude" && value.Kind != yaml.MappingNode })
	if len(m.TakeUnder("mcp", func(key string, _ *yaml.Node) bool { return key == "allowed" || key == "excluded" })) > 0 {
		g.seen = true
		m.IgnoreUnder("mcp", func(string, *yaml.Node) bool { return true })
		m.Take("mcp")
	}
	for _, section := range geminiSections {
		g.seen = g.seen || m.Get(section) != nil
		m.Ignore(section)
	}
	if sandbox := m.Get("sandbox"); sandbox != nil && slices.Contains([]string{"true", "false", "docker", "podman", "sandbox-exec"}, sandbox.Value) {
		m.Ignore("sandbox")
	}
	m.IgnoreUnder("output", func(key string, _ *yaml.Node) bool { return key == "format" })
	m.IgnoreUnder("tools", func(key string, value *yaml.Node) bool {
		if value.Kind == yaml.MappingNode {
			return key == "shell" && len(value.Content) > 0 && (isCamelCase(value.Content[0].Value) || value.Content[0].Value == "pager")
		}
		return slices.Contains([]string{"core", "allowed", "sandbox"}, key) || isCamelCase(key) && (g.seen || c.namedAsGeminis())
	})
}

func isCamelCase(key string) bool { return key != strings.ToLower(key) }

func (c *Config) namedAsGeminis() bool { return filepath.Base(c.Path) == "settings.json" }

// under returns the value of a key in a mapping, or nil.
func under(mapping *yaml.Node, key string) *yaml.Node {
	if mapping != nil && mapping.Kind == yaml.MappingNode {
		for entry := range slices.Chunk(mapping.Content, 2) {
			if entry[0].Value == key {
				return entry[1]
			}
		}
	}
	return nil
}

// names joins the lists that are there. It is nil if none is.
func (g *gemini) names(lists ...*yaml.Node) (all []string) {
	for _, list := range lists {
		if list == nil || list.ShortTag() == "!!null" {
			continue
		}
		var names []string
		if list.Decode(&names) != nil {
			g.err = fmt.Errorf("line %d: want a list of names, such as [\"a\", \"b\"]", list.Line)
		}
		all = append(append([]string{}, all...), names...)
	}
	return all
}

var bareVariable = regexp.MustCompile(`\$\w+`)

// applyGemini obeys the file's off switches, and reads its $VAR as ${VAR}.
func (c *Config) applyGemini() error {
	g := &c.gemini
	braced := func(text string) string {
		return bareVariable.ReplaceAllStringFunc(withDollars(text), func(match string) string {
			if _, set := os.LookupEnv(match[1:]); set && (g.seen || c.namedAsGeminis()) {
				return "${" + match[1:] + "}"
			}
			return match
		})
	}
	for name, s := range c.MCPServers {
		if tool.MatchAny(g.excludedServers, name) || g.allowedServers != nil && !tool.MatchAny(g.allowedServers, name) {
			s.Disabled = true
		}
		for _, excluded := range g.excludedTools {
			s.ExcludeTools = append(s.ExcludeTools, strings.TrimPrefix(strings.TrimPrefix(excluded, name+"__"), "mcp_"+name+"_"))
			// opencode names a tool SERVER_TOOL.
			if own, ok := strings.CutPrefix(excluded, name+"_"); ok && c.foreignFile {
				s.ExcludeTools = append(s.ExcludeTools, own)
			} else if c.foreignFile && tool.MatchAny([]string{excluded}, name+"_") {
				s.Disabled = true
			}
		}
		s.Command, s.Cwd, s.URL = braced(s.Command), braced(s.Cwd), braced(s.URL)
		s.OAuth.ClientID, s.OAuth.ClientSecret = withDollars(s.OAuth.ClientID), withDollars(s.OAuth.ClientSecret)
		for i, arg := range s.Args {
			s.Args[i] = braced(arg)
		}
		for _, values := range []map[string]string{s.Env, s.Headers} {
			for key, value := range values {
				values[key] = braced(value)
			}
		}
		c.MCPServers[name] = s
	}
	for _, excluded := range g.excludedTools {
		if c.Tools == nil {
			c.Tools = catalog.Overrides{}
		}
		override := c.Tools[excluded]
		override.Disabled = new(true)
		c.Tools[excluded] = override
	}
	return g.err
}
