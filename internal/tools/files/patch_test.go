package files_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func envelope(body string) string { return "*** Begin Patch\n" + body + "\n*** End Patch" }

func update(hunks string) string { return envelope("*** Update File: f\n" + hunks) }

func diff(hunks string) string { return "--- a/f\n+++ b/f\n" + hunks + "\n" }

func TestPatchChangesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	const runs = "class A:\n  def run():\n    x\ndef run():\n  x\n"
	const twice = "func a() {\n\treturn 1\n}\nfunc b() {\n\treturn 1\n}\n"
	for _, c := range []struct{ name, before, patch, after string }{
		{"plain", "a\nb\nc\n", update("@@\n a\n-b\n+B\n c"), "a\nB\nc\n"},
		{"CRLF and BOM", "\uFEFFa\r\nb\r\n", update("-a\n+A\n+A2"), "\uFEFFA\r\nA2\r\nb\r\n"},
		{"a patch in CRLF", "a\n", strings.ReplaceAll(update("-a\n+A"), "\n", "\r\n"), "A\n"},
		{"mixed endings", "a\r\nb\nc\n", update(" a\n-b\n+B"), "a\r\nB\nc\n"},
		{"no last newline", "a\nb", update("-b\n+B\n+C"), "a\nB\nC"},
		{"appending with no last newline", "a", update("+b"), "a\nb"},
		{"UTF-16", "\xff\xfea\x00\r\x00\n\x00", update("-a\n+é"), "\xff\xfe\xe9\x00\r\x00\n\x00"},
		{"spaces at the end", "a  \nb\n", update(" a\n-b\n+B"), "a  \nB\n"},
		{"a blank line without its space", "a\n\nb\n", update(" a\n\n-b\n+B\n"), "a\n\nB\n"},
		{"an anchor", twice, update("@@ func b\n-\treturn 1\n+\treturn 2"), "func a() {\n\treturn 1\n}\nfunc b() {\n\treturn 2\n}\n"},
		{"an anchor repeated as context", twice, update("@@ func a() {\n func a() {\n+\tx()"), strings.Replace(twice, "{\n", "{\n\tx()\n", 1)},
		{"equal hunks in order", "x\nx\n", update("@@\n-x\n+1\n@@\n-x\n+2"), "1\n2\n"},
		{"the end of the file", "x\nx\n", update("-x\n+2\n*** End of File"), "x\n2\n"},
		{"a here-document", "a\n", "apply_patch <<'EOF'\n" + update("-a\n+A") + "\nEOF\n", "A\n"},
		{"a diff's line number", "x\nx\nx\n", diff("@@ -2 +2 @@\n-x\n+2"), "x\n2\nx\n"},
		{"a diff with wrong numbers", "a\nb\n", "```diff\n" + diff("@@ -7,9 +7,1 @@\n a\n-b\n+B") + "```", "a\nB\n"},
		{"a diff that adds the newline", "a", diff("@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a"), "a\n"},
		{"a diff of a comment in SQL", "-- a\n", diff("@@ -1 +1 @@\n--- a\n+++ b"), "++ b\n"},
		{"a diff against a copy", "a\n", "--- f.orig\t2026-01-01\n+++ f\t2026-01-02\n@@ -1 +1 @@\n-a\n+A\n", "A\n"},
		{"a diff that holds the BOM", "\uFEFFa\r\nb\r\n", diff("@@ -1,2 +1,2 @@\n \uFEFFa\r\n-b\r\n+B\r"), "\uFEFFa\r\nB\r\n"},
		{"a diff of the BOM's line", "\uFEFFa\n", diff("@@ -1 +1,2 @@\n-\uFEFFa\n+\uFEFFz\n+a"), "\uFEFFz\na\n"},
		{"a diff that brings CRLF", "a\n", diff("@@ -1 +1 @@\n-a\n+a\r"), "a\r\n"},
		{"a new file in CRLF", "a\n", envelope("*** Delete File: f\n*** Add File: f\n+b\r\n+c\r"), "b\r\nc\r\n"},
		{"CR copied into the old lines alone", "a\r\nb\r\n", update(" a\r\n-b\r\n+B"), "a\r\nB\r\n"},
		{"an anchor that starts a longer name", "def get_all():\n x\ndef get():\n x\n", update("@@ def get\n- x\n+ y"), "def get_all():\n x\ndef get():\n y\n"},
		{"an exact anchor", runs, update("@@ def run():\n+  y"), runs[:len(runs)-4] + "  y\n  x\n"},
		{
			"an exact anchor that two hunks share", "def run():\n  a\n  x\nclass A:\n  def run():\n  x\n",
			update("@@ def run():\n-  a\n+  b\n@@ def run():\n-  x\n+  y"), "def run():\n  b\n  y\nclass A:\n  def run():\n  x\n",
		},
		{"an exact start of a line", runs, update("@@ def run\n+  y"), runs[:len(runs)-4] + "  y\n  x\n"},
		{"an indented anchor", "def run():\n" + runs, update("@@   def run():\n+    y"), "def run():\n" + strings.Replace(runs, "    x", "    y\n    x", 1)},
		{"an anchor inside another", runs, update("@@ class A:\n@@ def run():\n+    y"), strings.Replace(runs, "    x", "    y\n    x", 1)},
		{"closing stars", "a\n", "*** Begin Patch ***\n*** Update File: f ***\n-a\n+A\n*** End Patch ***", "A\n"},
		{"padded headers", "a\n", " *** Begin Patch \n  ***  Update File:  f \n-a\n+b\n  *** Update File: f\n-b\n+A\n *** End Patch\n", "A\n"},
		{"an indented patch", "a\nb\n", "  *** Begin Patch\n  *** Update File: f\n   a\n  -b\n  +B\n  *** End Patch", "a\nB\n"},
		{"headers as context", "*** Delete File: f\n*** End Patch\na\n", update(" *** Delete File: f\n *** End Patch\n-a"), "*** Delete File: f\n*** End Patch\n"},
		{"a blank last context line", "a\nb\n", update(" a\n-b\n+B\n "), "a\nB\n"},
		{"one that tells two places apart", "x\ny\nx\n\n", update("-x\n+X\n "), "x\ny\nX\n\n"},
		{"dots for line numbers", "a\n", update("@@ ... @@\n-a\n+A"), "A\n"},
		{"deleted and added", "a\n", envelope("*** Delete File: f\n*** Add File: f\n+b\n\n+c"), "b\n\nc\n"},
	} {
		put(t, s.Workspace, files{"f": c.before})
		call(s, "read_file", "path", "f")
		if result := call(s, "apply_patch", "input", c.patch); result.GetStatus() != tool.OK {
			t.Errorf("%s: %s", c.name, result.GetText())
		}
		st.Equal(t, c.name, snapshot(t, s.Workspace), fmt.Sprintf("%q", files{"f": c.after}))
	}
}

func TestFaultyPatchChangesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{"f": "one\n  total := sum(a)\nx\nx\n", "g": "g\n"})
	before := snapshot(t, s.Workspace)
	const good = "*** Add File: new/dir/h\n+h\n*** Update File: g\n-g\n+G\n"
	for patch, words := range (files{
		envelope(good + "*** Update File: f\n one\n-  total := sum(b)\n+y"): "    2 |   total := sum(a)",
		envelope(good + "*** Update File: f\n-total := sum(a)\n+y"):         `expects "total := sum(a)" at line 2`,
		envelope(good + "*** Update File: f\n-x\n+y"):                       "at line 3 and at line 4",
		envelope(good + "*** Update File: f\n@@ two\n-x\n+y"):               `No line holds "two"`,
		envelope(good + "*** Update File: f\n-x\n-x\n@@\n-one"):             "in the file's order",
		envelope(good + "*** Update File: f\n one\nx"):                      "Line 9 of the patch",
		envelope(good + "*** Update File: missing\n+y"):                     "does not exist",
		envelope(good + "*** Add File: f\n+y"):                              "already exists",
		envelope(good + "*** Add File: h\n y"):                              `must start with "+"`,
		envelope(good + "*** Add File: new/dir\n+y"):                        "cannot be used", // It fails last, once the others are in place.
		envelope(good + "*** Delete File: f\n*** Add File: new\n+y"):        "cannot be used",
		"*** Begin Patch\n" + good:                                          `"*** End Patch" is missing`,
		envelope(""):                                                        "names no file",
		"please change f":                                                   "is no patch",
		"--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n":                     "more lines than the patch deletes",
		"diff --git a/f b/f\nBinary files a/f and b/f differ\n":             "binary files",
		"diff --git \n": "names no file",
	}) {
		st.Want(t, call(s, "apply_patch", "input", patch), tool.Failed, words)
		st.Equal(t, "the workspace after "+patch, snapshot(t, s.Workspace), before)
	}
}

func TestWhatGitDiffPrintsIsAppliedExactly(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s, theirs := st.Start(t, st.Config(unlimited)), t.TempDir()
	const git = "git -c user.name=a -c user.email=a@example.com --git-dir=../repository "
	shell(t, theirs, "git init -q --bare ../repository; git -C ../repository config core.bare false; "+git+"commit -q --allow-empty -m start")
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{"", "a", "b", "-- c", "++ d", "@@ e", "\tf ", "*** End Patch", "é"}
	names, texts := []string{"a", "b c", "é", "a b/d"}, map[string][]string{}
	for round := range 40 {
		name, other := names[random.IntN(len(names))], names[random.IntN(len(names))]
		switch lines := texts[name]; {
		case lines != nil && round%7 == 0:
			delete(texts, name)
		case lines != nil && texts[other] == nil && round%3 == 0:
			texts[other] = lines
			delete(texts, name)
		default:
			for range 1 + random.IntN(12) {
				at := random.IntN(len(lines) + 1)
				lines = slices.Replace(lines, at, min(at+random.IntN(2), len(lines)), words[random.IntN(len(words))], fmt.Sprint(random.IntN(3)))
			}
			texts[name] = lines
		}
		shell(t, theirs, "rm -rf ./*")
		for name, lines := range texts {
			put(t, theirs, files{name: strings.Join(lines, "\n") + "\n"[:round%2]})
			st.Must(t, os.Chmod(theirs+"/"+name, []os.FileMode{0o644, 0o755}[round/5%2]))
		}
		show := []string{"show -U0", "show", "format-patch --stdout -1"}[round%3]
		patch := shell(t, theirs, git+"add -A; "+git+"commit -qm change; "+git+show)
		if result := call(s, "apply_patch", "input", patch); result.GetStatus() != tool.OK {
			t.Fatalf("%s\n%s", result.GetText(), patch)
		}
		if status := shell(t, s.Workspace, "git --git-dir="+theirs+"/../repository status --short"); status != "" {
			t.Fatalf("the files differ from git's:\n%s\n%s", status, patch)
		}
	}
}

func TestRecursiveDiffAddsAndDeletesFiles(t *testing.T) {
	t.Parallel()
	st.Program(t, "diff")
	s, theirs := st.Start(t, st.Config(unlimited)), t.TempDir()
	before, after := files{"gone": "g\n", "emptied": "e\n", "kept": "k\n"}, files{"new one": "n\n", "emptied": "", "kept": "K\n"}
	put(t, s.Workspace, before)
	put(t, theirs+"/a", before)
	put(t, theirs+"/b", after)
	st.Want(t, call(s, "apply_patch", "input", shell(t, theirs, "TZ=PST8 diff -ruN a b || true")), tool.OK)
	st.Equal(t, "the workspace", snapshot(t, s.Workspace), fmt.Sprintf("%q", after))
}

func TestPatchThatChangesNoTextSaysSo(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	put(t, s.Workspace, files{"f": "a\r\n"})
	st.Want(t, call(s, "apply_patch", "input", diff("@@ -1 +1 @@\n-a\r\n+a")), tool.OK, "its text is as it was")
}

func TestPatchesAtOnceLoseNoChange(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{"f": ""})
	var patching sync.WaitGroup
	for i := range 20 {
		patching.Go(func() { call(s, "apply_patch", "input", update(fmt.Sprint("+", i))) })
	}
	patching.Wait()
	st.Equal(t, "lines", strings.TrimSpace(shell(t, s.Workspace, "wc -l <f")), "20")
}
