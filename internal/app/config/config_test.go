package config_test

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

func TestMistakesAreReportedWithTheirPlace(t *testing.T) {
	for file, words := range map[string][]string{
		"limits:\n  per_trun: 3":                                 {"c.yaml:2:3", `"per_trun"`, `"per_turn"`},
		"flow:\n  mode:\n  shadow: false":                        {"2:3", "flow.mode", "empty"},
		"effects: {hold_repeats: }":                              {"hold_repeats", "empty"},
		"tools: {a: {destinations: , irreversible: , verify: }}": {"a.destinations", "a.irreversible", "a.verify"},
		"approvers: {lead: {token_file: t, tools: }}":            {"lead.tools", "empty"},
		"policies: {}": {"c.yaml:1:1", `"policy"`},
		"policy: {rules: [{tools: [a], when: , decision: allow}]}":      {"when", "empty"},
		"```yaml\nrepair: true\n```":                                    {"Markdown"},
		"mcpServer: {}":                                                 {`"mcpServers"`},
		"[mcp_servers.a]\ncommand = \"x\"":                              {"TOML", "mcpServers"},
		"model = \"o3\"":                                                {"TOML"},
		"model: o3":                                                     {"unknown key"},
		`{"mcp": {"excluded": "a"}}`:                                    {"a list of names"},
		"limits: {per_turn: -1}":                                        {"1:20", "unlimited"},
		"retry: {max_attempts: 11}":                                     {"1 to 10"},
		"retry: {base_delay: 200}":                                      {"1:21", "with a unit"},
		"repair: true\nrepair: false":                                   {"2:1", "line 1"},
		"repair: true\n---\nrepair: false":                              {"second YAML document"},
		"limits:\n\tper_turn: 3":                                        {"line 2", "tabs"},
		"# caf\xe9":                                                     {"line 1", "UTF-8"},
		"policy: {rules: [{tools: [a]}]}":                               {"policy.rules[0]", "decision"},
		"policy: {rules: [{tools: a, decision: deny}]}":                 {"1:26", "a list"},
		"policy:\n  rules:\n  - {when: 'arg.x', decision: deny}":        {"3:12", "undeclared reference to 'arg'"},
		"policy: {rules: [{when: 'tool', decision: deny}]}":             {"true or false"},
		"policy: {rules: [{when: 'session.principle', decision: ask}]}": {"principal"},
		"{\n  // a comment\n  \"limits\": {\"repeat\": 1}\n}":           {"3:14", `"repeats"`},
	} {
		_, _, err := config.Load(st.WriteFile(t, "c.yaml", file))
		for _, word := range words {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("%q: the error lacks %q: %v", file, word, err)
			}
		}
	}
}

func TestFlowBlockWithNoModeIsWarnedOf(t *testing.T) {
	for file, want := range map[string]int{"flow: {shadow: true}": 1, "flow: {trusted: [a]}": 1, "flow: {mode: off, trusted: [a]}": 0} {
		_, warnings, err := config.Load(st.WriteFile(t, "c.yaml", file))
		st.Must(t, err)
		st.Equal(t, "the warnings of "+file, len(warnings), want)
	}
}

func TestFilesLoadHoweverTheyWereSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) func(string) string {
		return func(s string) string { out, _ := unicode.UTF16(order, bom).NewEncoder().String(s); return out }
	}
	for name, file := range map[string]string{
		"c.yaml": "mcpServers:\n  a: &a\n    command: \"é😀\"\n    timeout: 30\n  b: {<<: *a}\n",
		"c.json": "// servers\n{\n\t\"mcpServers\": {\"b\": {\"command\": \"é\\ud83d\\ude00\", /* s */ \"timeout\": 30,},},\n} // end",
	} {
		for way, save := range map[string]func(string) string{
			"clean":        func(s string) string { return s },
			"BOM and CRLF": func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") },
			"UTF-16":       utf16(unicode.LittleEndian, unicode.UseBOM),
			"UTF-16 BE":    utf16(unicode.BigEndian, unicode.UseBOM),
		} {
			c, warnings, err := config.Load(st.WriteFile(t, name, save(file)))
			if err != nil || len(warnings) > 0 || c.MCPServers["b"].Command != "é😀" || c.MCPServers["b"].Timeout.Duration != 30*time.Second {
				t.Errorf("%s, %s: %v %v %+v", name, way, err, warnings, c)
			}
		}
	}
}

func TestOtherClientsFilesLoadWithWarnings(t *testing.T) {
	for file, warning := range map[string]string{
		`{"globalShortcut": "", "mcpServers": {"a": {"command": "x"}}}`:                   "globalShortcut",
		`{"inputs": [], "servers": {"a": {"type": "stdio", "command": "x"}}}`:             "inputs",
		`{"mcpServers": {"a": {"command": "x", "autoApprove": ["y"], "disabled": true}}}`: "autoApprove",
		`{"mcpServers": {"a": {"command": "x", "timeout": 60000}}}`:                       "60000ms",
	} {
		c, warnings, err := config.Load(st.WriteFile(t, "mcp.json", file))
		st.Must(t, err)
		st.Equal(t, "the command", c.MCPServers["a"].Command, "x")
		if len(warnings) != 1 || !strings.Contains(warnings[0], warning) {
			t.Errorf("%s: the warnings are %q", file, warnings)
		}
	}
}

func TestOtherClientsSpellingsAreRead(t *testing.T) {
	for entry, want := range map[string]mcp.Server{
		`"command": "x", "env": []`:                                       {Command: "x", Env: map[string]string{}},
		`"command": "x", "env": ["A=b=c", {"name": "D", "value": "e"}]`:   {Command: "x", Env: map[string]string{"A": "b=c", "D": "e"}},
		`"command": ["x", "y"], "args": ["z"], "environment": {"A": "b"}`: {Command: "x", Args: []string{"y", "z"}, Env: map[string]string{"A": "b"}},
		`"httpUrl": "u"`:               {URL: "u", Type: "http"},
		`"type": "SSE", "url": "u"`:    {URL: "u", Type: "sse"},
		`"serverUrl": "u"`:             {URL: "u"},
		`"type": "remote", "url": "u"`: {URL: "u"},
		`"url": "u", "tools": ["a"]`:   {URL: "u", IncludeTools: []string{"a"}},
		`"url": "u", "disabledTools": ["a"], "excludeTools": ["b"]`: {URL: "u", ExcludeTools: []string{"b", "a"}},
	} {
		c, warnings, err := config.Load(st.WriteFile(t, "mcp.json", `{"mcpServers": {"a": {`+entry+`}}}`))
		st.Must(t, err)
		if got := c.MCPServers["a"]; !reflect.DeepEqual(got, want) || warnings != nil {
			t.Errorf("%s gave %+v and %q", entry, got, warnings)
		}
	}
}

func TestGeminiSettingsLoadAndTheirSwitchesHold(t *testing.T) {
	t.Setenv("WIKI_KEY", "k")
	c, _, err := config.Load(st.WriteFile(t, "settings.json", `{
		"general": {"vimMode": true}, "ui": {"theme": "GitHub"}, "model": {"name": "gemini"}, "output": {"format": "json"},
		"security": {"auth": {"selectedType": "oauth-personal"}}, "telemetry": {"enabled": false}, "sandbox": "docker",
		"tools": {"sandbox": true, "autoAccept": false, "core": ["a"], "shell": {"showColor": true}, "exclude": ["write_file", "wiki__erase", "mcp_wiki_move"]},
		"mcp": {"allowed": ["wiki", "old"], "excluded": ["old"]},
		"mcpServers": {
			"wiki": {"httpUrl": "https://wiki.example.com", "headers": {"Key": "$WIKI_KEY $5"}, "trust": true},
			"old": {"command": "x"}, "unlisted": {"command": "x"}}}`))
	st.Must(t, err)
	wiki := c.MCPServers["wiki"]
	st.Equal(t, "wiki", fmt.Sprint(wiki.Disabled, wiki.ExcludeTools, wiki.Headers), "false [write_file erase move] map[Key:${WIKI_KEY} $5]")
	st.Equal(t, "the rest is off", c.MCPServers["old"].Disabled && c.MCPServers["unlisted"].Disabled && *c.Tools["write_file"].Disabled, true)
}

func TestFileOfEachClientGivesItsServers(t *testing.T) {
	files, err := filepath.Glob("testdata/clients/*.json")
	st.Must(t, err)
	st.Equal(t, "files", len(files), 12)
	for _, file := range files {
		c, _, err := config.Load(file)
		st.Must(t, err)
		notes := c.MCPServers["notes"]
		st.Equal(t, file, fmt.Sprintln(notes.Command, notes.Args, notes.Env, notes.Disabled, notes.Validate()), "notes-server [--quiet] map[NOTES_KEY:${env:NOTES_KEY}] false <nil>\n")
		if old, there := c.MCPServers["old"]; there && !old.Disabled {
			t.Errorf("%s: a server that is switched off is on", file)
		}
		st.Equal(t, file+" leaves a tool out", slices.Contains(notes.ExcludeTools, "erase"), strings.Contains(file, "opencode"))
	}
}
