package files_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestSearchFindsLinesAndFilesThatAreNeitherHiddenNorIgnored(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{
		"a.go": "x\nneedle 1\n", "src/b.ts": "needle 2", "src/deep/c.go": "hay", ".env": "needle", ".git/x": "needle", "bin": "needle\x00",
		".gitignore": "out/\n*.log\n!keep.log", "out/d": "needle 3", "e.log": "needle", "keep.log": "needle 4", "dsn": "a://b:hunter2@c", "many": strings.Repeat("m\n", 600),
	})
	shell(t, s.Workspace, "ln -s .env link")
	for arguments, want := range map[string]string{
		`{"pattern":"needle"}`: "a.go:2:needle 1\nkeep.log:1:needle 4\nsrc/b.ts:1:needle 2", `{"glob":"*.go"}`: "a.go\nsrc/deep/c.go",
		`{"pattern":"(?i)NEEDLE","glob":"src/**/*.{go,ts}"}`: "src/b.ts:1:needle 2", `{"pattern":"needle","path":"out"}`: "out/d:1:needle 3",
		`{"pattern":"x","path":"a.go"}`: "a.go:1:x",
	} {
		st.Equal(t, arguments, s.Execute("search_files", arguments, st.In(&pb.Session{Planning: true})).GetText(), want)
	}
	st.Want(t, call(s, "search_files", "pattern", "b:hunt"), tool.OK, "Nothing matches")
	st.Want(t, call(s, "search_files", "pattern", "^m$"), tool.OK, "Stopped after 500")
	st.Want(t, call(s, "search_files", "pattern", "("), tool.Failed, "regular expression")
	wantCode(t, call(s, "search_files", "pattern", ".", "path", "link"), "hidden_path")
	wantCode(t, call(s, "search_files", "pattern", ".", "path", ".."), "outside_workspace")
}

func TestSearchOpensNothingThatIsClosedToReadFile(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config  string
		session *pb.Session
		found   bool
	}{
		{"", &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"search_files"}}}, true},
		{"", &pb.Session{DisabledTools: []string{"read_file"}}, false},
		{"", &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"search_*"}}}, false},
		{"tools: {read_file: {disabled: true}}", nil, false},
		{"policy: {rules: [{tools: [read_file], decision: deny}]}", nil, false},
		{`policy: {rules: [{tools: [read_file], when: 'args.path.startsWith("private/")', decision: ask}]}`, nil, false},
		{`policy: {rules: [{tools: [read_file], when: 'args.path.startsWith("other/")', decision: deny}]}`, nil, true},
		{"policy: {rules: [{tools: [list_dir], decision: deny}]}", nil, false},
	} {
		s := st.Start(t, st.Config(c.config))
		put(t, s.Workspace, files{"private/f": "needle"})
		got := s.Execute("search_files", `{"pattern":"need"}`, st.In(c.session)).GetText()
		st.Equal(t, c.config+c.session.String()+got, strings.Contains(got, "needle"), c.found)
	}
}

func TestSearchTakesNoNameFromAUsersTool(t *testing.T) {
	t.Parallel()
	own := func(name string) st.Option {
		return st.Tools(st.Tool(tool.Spec{Name: name, ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "mine"}, nil }))
	}
	st.Want(t, st.Start(t, own("search_files")).Execute("search_files", "{}"), tool.OK, "mine")
	st.Want(t, st.Start(t, own("find"), st.Config("tools: {find: {aliases: [search_files]}}")).Execute("search_files", "{}"), tool.OK, "mine")
	st.Want(t, st.Start(t, own("mcp__fs__search_files")).Execute("search_files", "{}", st.In(&pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"mcp__*"}}})), tool.OK, "mine")
}

func TestWorkspaceThatNobodyNamedIsNotOfferedToAll(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	unnamed, named := st.With(func(o *daemon.Options) { o.Workspace = "" }), st.In(&pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"list_dir"}}})
	listed := func(s *st.Sidecar) bool {
		list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{})
		st.Must(t, err)
		return slices.ContainsFunc(list.GetTools(), func(d *pb.Tool) bool { return d.GetName() == "exec_command" || strings.Contains(d.GetName(), "_file") })
	}
	t.Chdir(home)
	s := st.Start(t, unnamed)
	st.Equal(t, "listed in the home folder", listed(s), false)
	st.Want(t, s.Execute("list_dir", "{}", named), tool.Refused, "--workspace")
	st.Equal(t, "listed there with the flag", listed(st.Start(t, st.With(func(o *daemon.Options) { o.Workspace = home }))), true)

	t.Chdir(t.TempDir())
	st.Equal(t, "listed in a project", listed(st.Start(t, unnamed)), true)
	s = st.Start(t, unnamed, st.Config("mcpServers: {a: {command: a, disabled: true}}"))
	st.Equal(t, "listed beside a config's own tools", listed(s), false)
	st.Want(t, s.Execute("list_dir", "{}", st.In(&pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"*"}}})), tool.Refused, "--workspace")
	st.Want(t, s.Execute("list_dir", "{}", named), tool.OK)
}
