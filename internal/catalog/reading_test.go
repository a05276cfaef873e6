package catalog_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestOperatorsAliasesLeadToTheRealToolAndItsPolicy(t *testing.T) {
	const schema = `{"properties": {"to": {"type": "string"}}}`
	s := st.Start(t, st.Tools(echo(tool.Spec{Name: "post", Schema: []byte(schema)}), echo(tool.Spec{Name: "mcp__old__notify"})), st.Config(`
tools: {post: {aliases: [notify], key_aliases: {recipient: to}, check_markup: false}}
policy: {default: allow, rules: [{tools: [post], when: 'args.to == "all"', decision: deny}]}`))
	st.Equal(t, "arguments", s.Execute("functions.notify", `{"recipient": "ada"}`).GetOutputJson(), `{"to":"ada"}`)
	st.Want(t, s.Execute("notify", `{"recipient": "all"}`), tool.Refused)
	st.Want(t, s.Execute("post json", `{"name": "functions.post", "arguments": {"to": "all"}}`), tool.Refused)
	st.Want(t, s.Execute("post", `{"to": "a</invoke>"}`), tool.OK)
	st.Want(t, s.Execute("mcp__old__notify", `{"to": "a</invoke>"}`), tool.Refused, "markup")
	st.Equal(t, "runs", s.Runs("post"), 2)
}

func TestFlawedSchemaIsListedValidAndWarnedOfOnce(t *testing.T) {
	flawed := []byte(`{"type":"object","properties":{"n":{"type":"int","required":true}}}`)
	s := st.Start(t, st.Tools(echo(tool.Spec{Name: "flawed", Schema: flawed, ReadOnly: true}), echo(tool.Spec{Name: "replaced", Schema: flawed, ReadOnly: true})),
		st.Config("tools: {replaced: {schema: {type: object, required: [m]}}}"))
	st.Want(t, s.Execute("flawed", `{"n": 1}`), tool.OK)
	st.Want(t, s.Execute("flawed", `{}`), tool.Refused)
	st.Want(t, s.Execute("replaced", `{"m": 1}`), tool.OK)
	listed, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"flawed", "replaced"}}}})
	st.Must(t, err)
	st.Equal(t, "mended", listed.GetTools()[0].GetInputSchemaJson(), `{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`)
	st.Equal(t, "replaced", listed.GetTools()[1].GetInputSchemaJson(), `{"required":["m"],"type":"object"}`)
	st.Equal(t, "warnings", strings.Count(s.Logs(), "schema is not valid"), 1)
}

func TestBuiltInsKnowOtherAgentsSpellings(t *testing.T) {
	s := st.Start(t)
	st.Want(t, s.Execute("write_file", `{"file_path": "a", "contents": "one\n</invoke>"}`), tool.OK)
	st.Want(t, s.Execute("apply_patch", "*** Begin Patch\n*** Add File: b\n+one\n+two\n*** End Patch\n"), tool.OK)
	written, err := os.ReadFile(filepath.Join(s.Workspace, "b"))
	st.Must(t, err)
	st.Equal(t, "b", string(written), "one\ntwo\n")
	st.Want(t, s.Execute("read_file", `{"file_path": "b", "start_line": 2}`), tool.OK, "two")
	st.Want(t, s.Execute("exec_command", `{"command": "true", "timeout": 5}`), tool.Refused, "timeout: use yield_time_ms")
	checked, err := s.Client.CheckTool(t.Context(), &pb.CheckToolRequest{Tool: "exec_command", Arguments: `{"command": ["echo", "a b"]}`})
	st.Must(t, err)
	st.Equal(t, "arguments", checked.GetArguments(), `{"cmd":"echo 'a b'"}`)
}

func TestSuggestionEndsWithASentence(t *testing.T) {
	for description, want := range map[string]string{
		"Edits files. The input is a diff, or:\nsomething else.": "Edits files.",
		"Edits the files\nof a folder.\nMore.":                   "Edits the files of a folder.",
		"Edits. Files, e.g. " + strings.Repeat("big ", 99):       "Edits.",
	} {
		s := st.Start(t, st.Tools(echo(tool.Spec{Name: "revise", Description: description})))
		st.Want(t, s.Execute("revize", "{}"), tool.Refused, "revise: "+want+"\n")
	}
}
