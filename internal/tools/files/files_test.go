package files_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const unlimited = "limits: {repeats: unlimited, per_second: unlimited}\n"

type files = map[string]string

// call takes the arguments as names and values in turn.
func call(s *st.Sidecar, name string, pairs ...any) *pb.ToolResult {
	object := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		object[pairs[i].(string)] = pairs[i+1]
	}
	data, _ := json.Marshal(object)
	return s.Execute(name, string(data))
}

func put(t *testing.T, dir string, all files) {
	t.Helper()
	for name, content := range all {
		st.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		st.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

// snapshot gives the plain files under dir, and its empty folders.
func snapshot(t *testing.T, dir string) string {
	t.Helper()
	all := files{}
	st.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if inside, _ := os.ReadDir(filepath.Join(dir, path)); entry.IsDir() && len(inside) == 0 && path != "." {
			all[path+"/"] = ""
		} else if entry.Type().IsRegular() {
			data, _ := os.ReadFile(filepath.Join(dir, path))
			all[path] = string(data)
		}
		return err
	}))
	return fmt.Sprintf("%q", all)
}

func shell(t *testing.T, dir, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", line)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

func TestEveryToolKeepsToTheSameRules(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	workspace, outside := st.ShortDir(t), t.TempDir()
	s := st.Start(t, st.Config(unlimited+`sandbox: {hide: ["keys/*.pem", private]}`), st.With(func(o *daemon.Options) {
		o.Workspace, o.StateDir, o.ConfigFile = workspace, workspace+"/state", workspace+"/sidecar.yaml"
	}))
	put(t, outside, files{"f": "secret"})
	put(t, workspace, files{".env": "secret", "a/.env.local": "secret", "node_modules/x/.env": "secret", "keys/a.pem": "secret", "private/f": "secret", "prod": "secret",
		".env.test": "x", ".env.example": "x", "a/plain": "x", "keys/a.pub": "x", "hooks/old": "x"})
	shell(t, workspace, `git init -q; git add .env.test; git config core.hooksPath hooks; ln -s `+outside+` out; ln -s `+outside+`/new dangling; ln -s .env to-env; ln -s prod .env.prod
ln -s .git/hooks/new to-hook; ln -s state to-state; ln -s `+workspace+`/a absolute; ln -s a/plain relative; ln -s loop loop`)
	const ok, missing, out, hidden, readOnly = "", "not_found", "outside_workspace", "hidden_path", "read_only_path"
	for path, want := range map[string][2]string{
		"a/plain": {ok, ok}, workspace + "/a/plain": {ok, ok}, "absolute/plain": {ok, ok}, "relative": {ok, ok}, "a/../a/plain": {ok, ok},
		".env.test": {ok, ok}, ".env.example": {ok, ok}, "keys/a.pub": {ok, ok}, "new/deep/f": {missing, ok}, ".git/info/new": {missing, ok},
		outside + "/f": {out, out}, "../f": {out, out}, "out/f": {out, out}, "out/../f": {out, out}, "dangling": {out, out}, "~/f": {out, out}, workspace + "2/f": {out, out},
		".env": {hidden, hidden}, "to-env": {hidden, hidden}, "a/.env.local": {hidden, hidden}, "node_modules/x/.env": {hidden, hidden}, "b/.env": {hidden, hidden},
		".env.prod": {hidden, hidden}, "prod": {hidden, hidden}, "keys/a.pem": {hidden, hidden}, "keys/new.pem": {hidden, hidden}, "private/f": {hidden, hidden},
		"state/operator.token": {hidden, hidden}, "to-state/new": {hidden, hidden},
		"sidecar.yaml": {ok, readOnly}, ".git/config": {ok, readOnly}, ".git/hooks/new": {missing, readOnly}, "to-hook": {missing, readOnly}, "hooks/old": {ok, readOnly},
		".git/commondir": {missing, readOnly}, "c/.git/config": {missing, readOnly}, "c/.GIT/hooks/x": {missing, readOnly}, "c/.git": {missing, readOnly},
		"loop": {"file_error", "file_error"}, "a/plain/below": {missing, missing},
	} {
		result := call(s, "read_file", "path", path)
		st.Equal(t, "the code for reading "+path, result.GetError().GetCode(), want[0])
		st.Equal(t, "a secret in "+path, strings.Contains(result.GetText(), "secret"), false)
		st.Equal(t, "the code for writing "+path, call(s, "write_file", "path", path, "content", "x\n").GetError().GetCode(), want[1])
		st.Equal(t, "the code for patching "+path, call(s, "apply_patch", "input", envelope("*** Update File: "+path+"\n+y")).GetError().GetCode(), want[1])
		if want[1] != ok {
			st.Equal(t, "the code for a move to "+path, call(s, "apply_patch", "input", envelope("*** Update File: keys/a.pub\n*** Move to: "+path)).GetError().GetCode(), want[1])
		}
		if want[1] == hidden || want[1] == readOnly {
			st.Equal(t, "the code for deleting "+path, call(s, "apply_patch", "input", envelope("*** Delete File: "+path)).GetError().GetCode(), want[1])
		}
	}
	st.Equal(t, "what is outside", snapshot(t, outside), `map["f":"secret"]`)
	st.Equal(t, "the listing", call(s, "list_dir", "path", "keys").GetText(), "a.pub")
	st.Want(t, call(s, "list_dir", "path", "to-state"), tool.Failed, "hidden")
	st.Want(t, call(s, "list_dir", "path", "out"), tool.Failed, "outside")
	if listing := call(s, "list_dir", "depth", 5).GetText(); strings.Contains(listing, "token") || strings.Contains(listing, ".env\n") || strings.Contains(listing, "out/f") {
		t.Errorf("the listing shows too much:\n%s", listing)
	}
}

func TestLinkLaidDuringACallRevealsNothing(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{".env": "secret"})
	done := make(chan struct{})
	var swapping sync.WaitGroup
	swapping.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_ = os.WriteFile(s.Workspace+"/plain", []byte("plain"), 0o644)
				_ = os.Rename(s.Workspace+"/plain", s.Workspace+"/f")
				_ = os.Symlink(".env", s.Workspace+"/link")
				_ = os.Rename(s.Workspace+"/link", s.Workspace+"/f")
			}
		}
	})
	defer swapping.Wait()
	defer close(done)
	for range 500 {
		if text := call(s, "read_file", "path", "f").GetText(); text == "secret" {
			t.Fatal("the hidden file was read")
		}
	}
}

func TestReadFileReadsTextHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	for saved, want := range (files{
		"café\n": "café\n", "\xef\xbb\xbfcafé\r\n": "café\r\n", "\xff\xfec\x00a\x00f\x00\xe9\x00": "café", "\xfe\xff\x00c\x00a\x00f\x00\xe9": "café",
		"": "[The file is empty.]", "\xef\xbb\xbf": "[The file is empty.]",
	}) {
		put(t, s.Workspace, files{"f": saved})
		st.Equal(t, fmt.Sprintf("the text of %q", saved), call(s, "read_file", "path", "f").GetText(), want)
	}
	put(t, s.Workspace, files{"f": "1\n2\n3\n4"})
	st.Equal(t, "a part", call(s, "read_file", "path", "f", "offset", 2, "limit", 2).GetText(), "2\n3\n[More lines follow. Go on with offset 4.]")
	st.Want(t, call(s, "read_file", "path", "f", "offset", 9), tool.Failed, "has 4 lines")
}

func TestBinaryHugeAndSpecialFilesGetAClearAnswer(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	put(t, s.Workspace, files{"binary": "\x7fELF\x00\x01", "huge": strings.Repeat("a", 33<<20), "dir/f": ""})
	st.Must(t, syscall.Mkfifo(s.Workspace+"/pipe", 0o600))
	for path, words := range (files{"binary": "binary file", "pipe": "pipe, socket or device", "dir": "is a folder", ".": "is a folder"}) {
		st.Want(t, call(s, "read_file", "path", path), tool.Failed, words)
		st.Want(t, call(s, "apply_patch", "input", envelope("*** Update File: "+path+"\n+x")), tool.Failed, words)
		if path != "binary" {
			st.Want(t, call(s, "write_file", "path", path, "content", ""), tool.Failed, words)
		}
	}
	st.Want(t, call(s, "read_file", "path", "huge"), tool.OK, "limit of 8 MiB")
	st.Want(t, call(s, "apply_patch", "input", envelope("*** Update File: huge\n+x")), tool.Failed, "32 MiB")
	st.Want(t, call(s, "list_dir", "path", "binary"), tool.Failed, "use read_file")
	st.Want(t, call(s, "list_dir", "path", "pipe"), tool.Failed, "not a folder")
}

func TestListDirShowsNamesSafelyAndStopsAtItsLimit(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	st.Equal(t, "the listing", call(s, "list_dir").GetText(), "[The folder is empty.]")
	put(t, s.Workspace, files{"a/b/c": "", "new\nline": "", ".git/HEAD": ""})
	st.Equal(t, "the listing", call(s, "list_dir", "depth", 2).GetText(), ".git/\na/\na/b/\nnew\\nline")
	for i := range 5001 {
		st.Must(t, os.Link(s.Workspace+"/a/b/c", fmt.Sprint(s.Workspace, "/a/", i)))
	}
	st.Want(t, call(s, "list_dir", "path", "a"), tool.OK, "Stopped at 5000 entries")
}

func TestWritesAreAtomicAndKeepModeAndLinks(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	put(t, s.Workspace, files{"script": "old\n"})
	shell(t, s.Workspace, "chmod 750 script; ln -s script link")
	reader, err := os.Open(s.Workspace + "/script")
	st.Must(t, err)
	defer reader.Close()
	st.Want(t, call(s, "write_file", "path", "link", "content", "new\n"), tool.OK, "Replaced")
	st.Want(t, call(s, "apply_patch", "input", envelope("*** Update File: link\n-new\n+newer\n*** Update File: script\n*** Move to: bin/moved")), tool.OK)
	old := make([]byte, 10)
	n, _ := reader.Read(old)
	st.Equal(t, "what an earlier reader sees", string(old[:n]), "old\n")
	info, err := os.Stat(s.Workspace + "/bin/moved")
	st.Must(t, err)
	st.Equal(t, "the mode", info.Mode(), 0o750)
	st.Equal(t, "the link", shell(t, s.Workspace, "readlink link"), "script\n")
	shell(t, s.Workspace, "ln -sf bin/moved link")
	st.Want(t, call(s, "apply_patch", "input", envelope("*** Delete File: link")), tool.OK)
	st.Equal(t, "what is left", shell(t, s.Workspace, "ls -A . bin; cat bin/moved"), ".:\nbin\n\nbin:\nmoved\nnewer\n")
}
