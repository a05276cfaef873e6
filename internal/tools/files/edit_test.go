package files_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestReplacementChangesOnlyItsText(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	for _, c := range []struct {
		before, old, new string
		all              bool
		after, code      string
	}{
		{"a b c", "b", "B\nB", false, "a B\nB c", ""},
		{"\uFEFFa\r\nb\r\nc\n", "a\nb", "x\ny\nz", false, "\uFEFFx\r\ny\r\nz\r\nc\n", ""},
		{"caf\xe9\n", "é", "€", false, "caf\xe9\n", "invalid_arguments"},
		{"a\nb\n", "a\nb\n", "", false, "", ""},
		{"x\r\nx\n", "x", "y", true, "y\r\ny\n", ""},
		{"x\nx\n", "x", "y", false, "x\nx\n", "patch_ambiguous"},
		{"aaa", "aa", "b", false, "aaa", "patch_ambiguous"},
		{"\ta\n", "  a", "b", false, "\ta\n", "patch_mismatch"},
		{"", "a", "b", false, "", "patch_mismatch"},
		{"a", "", "b", true, "a", "invalid_arguments"},
	} {
		put(t, s.Workspace, files{"f": c.before})
		result := call(s, "apply_patch", "path", "f", "old_string", c.old, "new_string", c.new, "replace_all", c.all)
		st.Equal(t, fmt.Sprintf("the code for %+v", c), result.GetError().GetCode(), c.code)
		st.Equal(t, fmt.Sprintf("the file for %+v", c), snapshot(t, s.Workspace), fmt.Sprintf("%q", files{"f": c.after}))
	}
	st.Want(t, call(s, "apply_patch", "path", ".env", "old_string", "a", "new_string", "b"), tool.Failed, "hidden")
	st.Want(t, call(s, "apply_patch", "path", "f", "old_string", "a"), tool.Refused, "new_string")
	st.Want(t, call(s, "apply_patch", "input", update("+b"), "path", "f"), tool.Refused, "either")
	st.Want(t, call(s, "Edit", "file_path", "f", "old_string", "a", "new_string", "b"), tool.Refused, "apply_patch", `"new_string"?: string, "old_string"?: string, "path"?: string`)
}

func TestRulesJudgeTheFileAndNotItsSpelling(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{
		`{rules: [{when: 'paths.exists(p, p.startsWith("prod/"))', decision: deny}]}`,
		`{rules: [{when: 'has(args.path) && args.path.startsWith("prod/")', decision: deny}]}`,
		`{default: deny, rules: [{when: 'paths.all(p, p.startsWith("x/"))', decision: allow}]}`,
	} {
		s := st.Start(t, st.Config(unlimited+"policy: "+policy))
		put(t, s.Workspace, files{"prod/a": "a\n", "x/b": "b\n"})
		shell(t, s.Workspace, "ln -s ../prod x/link")
		before := snapshot(t, s.Workspace)
		for _, path := range []string{"prod/a", "./prod/a", "x/../prod/a", s.Workspace + "/prod/a", "x/link/a", "x/link/../prod//a"} {
			for _, c := range [][]any{
				{"read_file", "path", path},
				{"write_file", "path", path, "content", ""},
				{"apply_patch", "path", path, "old_string", "a", "new_string", "b"},
				{"apply_patch", "input", envelope("*** Update File: x/b\n+c\n*** Delete File: " + path)},
				{"apply_patch", "input", envelope("*** Update File: x/b\n*** Move to: " + path + "2")},
			} {
				st.Equal(t, fmt.Sprint(policy, c), call(s, c[0].(string), c[1:]...).GetError().GetCode(), "policy_denied")
			}
		}
		st.Equal(t, "the workspace", snapshot(t, s.Workspace), before)
		st.Want(t, call(s, "write_file", "path", "./x/c", "content", ""), tool.OK)
	}
}

func TestAllowRuleAndGrantDoNotFollowALink(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`policy: {default: ask, rules: [{tools: [write_file], when: 'args.path.startsWith("docs/")', decision: allow}]}`))
	put(t, s.Workspace, files{"docs/a": "", "one": "", "two": ""})
	shell(t, s.Workspace, "ln -s ../one docs/link")
	st.Want(t, call(s, "write_file", "path", "docs/a", "content", "x"), tool.OK)
	st.Want(t, call(s, "write_file", "path", "docs/../one", "content", "x"), tool.ApprovalRequired)
	s.Approve(call(s, "write_file", "path", "docs/link", "content", "x"))
	shell(t, s.Workspace, "ln -sf ../two docs/link")
	st.Want(t, call(s, "write_file", "path", "docs/link", "content", "x"), tool.ApprovalRequired)
}

func TestReadFileNumbersLinesAndShowsNoPartOfASecret(t *testing.T) {
	key := strings.Repeat("first", 12) + "\n" + strings.Repeat("second", 8)
	t.Setenv("KEY", key)
	s := st.Start(t, st.Config("secrets: {KEY: {}}"))
	encoded := base64.StdEncoding.EncodeToString([]byte(key))
	put(t, s.Workspace, files{"f": "a\n" + key + "\n" + encoded[:76] + "\n" + encoded[76:] + "\nb", "long": strings.Repeat("a", 9000) + "\nb\n"})
	st.Equal(t, "the file", call(s, "read_file", "path", "f", "offset", 3, "line_numbers", true).GetText(),
		"     3\t[REDACTED]\n     4\t[REDACTED]\n     5\t[REDACTED]\n     6\tb")
	st.Equal(t, "one line", call(s, "read_file", "path", "f", "offset", 4, "limit", 1).GetText(), "[REDACTED]\n[More lines follow. Go on with offset 5.]")
	st.Equal(t, "numbers in a file with a long line", strings.Count(call(s, "read_file", "path", "long", "line_numbers", true).GetText(), "\t"), 2)
}

func TestListDirEntersTheFoldersThatGitDoesNotIgnore(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s := st.Start(t)
	shell(t, s.Workspace, "git init -q; mkdir -p .git/info; echo local > .git/info/exclude")
	put(t, s.Workspace, files{
		".gitignore":   "# c\r\nnode_modules/\r\n/dist\n*.tmp\n!keep.tmp\na/**/gen\nout[!0-9]\n",
		"a/.gitignore": "/b/cache\n!x.tmp\n",
	})
	folders := strings.Fields("node_modules a/node_modules dist a/dist x.tmp keep.tmp a/x.tmp a/gen a/b/c/gen gen a/b/cache a/cache outx out1 local")
	for _, folder := range folders {
		put(t, s.Workspace, files{folder + "/f": ""})
	}
	ignored := "\n" + shell(t, s.Workspace, "git check-ignore "+strings.Join(folders, " "))
	listing := "\n" + call(s, "list_dir", "depth", 9).GetText() + "\n"
	below := "\n" + call(s, "list_dir", "path", "a", "depth", 9).GetText() + "\n"
	for _, folder := range folders {
		entered := !strings.Contains(ignored, "\n"+folder+"\n")
		st.Equal(t, folder+" is named", strings.Contains(listing, "\n"+folder+"/\n"), true)
		st.Equal(t, folder+" is entered", strings.Contains(listing, "\n"+folder+"/f\n"), entered)
		if rest, ok := strings.CutPrefix(folder, "a/"); ok {
			st.Equal(t, folder+" is entered from a", strings.Contains(below, "\n"+rest+"/f\n"), entered)
		}
	}
	st.Want(t, call(s, "list_dir", "depth", 2, "include_ignored", true), tool.OK, "node_modules/f")
	st.Equal(t, "an ignored folder, by its path", call(s, "list_dir", "path", "dist").GetText(), "f")
}

func TestFileToolsShareTheSessionsTempFolderWithItsCommands(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	st.Want(t, call(s, "write_file", "path", "$TMPDIR/a/f", "content", "one\n"), tool.OK)
	st.Want(t, call(s, "apply_patch", "path", "$TMPDIR/a/f", "old_string", "one", "new_string", "two"), tool.OK)
	st.Equal(t, "the listing", call(s, "list_dir", "path", "$TMPDIR", "depth", 2).GetText(), "a/\na/f")
	st.Equal(t, "the workspace", snapshot(t, s.Workspace), "map[]")
	st.Want(t, call(s, "read_file", "path", "$TMPDIR/../f"), tool.Failed)
	st.Want(t, s.Execute("read_file", `{"path":"$TMPDIR/a/f"}`, st.In(&pb.Session{Id: "other"})), tool.Failed, "does not exist")
	if s.Sandbox.Status().Tier != sandbox.Full {
		st.Skip(t, "this machine lacks the sandbox's full tier")
	}
	st.Want(t, call(s, "exec_command", "cmd", `cat $TMPDIR/a/f; echo three > $TMPDIR/from-command`), tool.OK, "two")
	st.Equal(t, "a command's file", call(s, "read_file", "path", "/tmp/from-command").GetText(), "three\n")
}

func TestHunkOutOfOrderDoesNotEditALookalike(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	put(t, s.Workspace, files{"f": "def run():\n  x\nlimit = 1\nclass A:\n  def run():\n  x\n"})
	patch := update("-limit = 1\n+limit = 2\n@@ def run():\n-  x\n+  y")
	st.Want(t, call(s, "apply_patch", "input", patch), tool.Failed, "in the file's order")
}
