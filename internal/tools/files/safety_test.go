package files_test

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func content(s *st.Sidecar, name string) string {
	data, _ := os.ReadFile(filepath.Join(s.Workspace, name))
	return string(data)
}

func wantCode(t *testing.T, result *pb.ToolResult, code string) {
	t.Helper()
	st.Equal(t, "the code of "+result.GetText(), result.GetError().GetCode(), code)
}

func TestWriteOverAFileThatChangedSinceItWasReadIsRefused(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{"f": "a\nb\n"})
	call(s, "read_file", "path", "f")
	put(t, s.Workspace, files{"f": "a\nmine\n"})
	wantCode(t, call(s, "write_file", "path", "f", "content", "x"), "file_changed")
	wantCode(t, call(s, "apply_patch", "path", "f", "old_string", "a", "new_string", "c"), "")
	wantCode(t, call(s, "write_file", "path", "f", "content", "x"), "file_changed")
	wantCode(t, call(s, "apply_patch", "input", "*** Begin Patch\n*** Delete File: f\n*** Add File: f\n+x\n*** End Patch"), "file_changed")
	st.Equal(t, "the file", content(s, "f"), "c\nmine\n")

	call(s, "read_file", "path", "f")
	shell(t, s.Workspace, "touch f")
	wantCode(t, call(s, "apply_patch", "path", "f", "old_string", "c", "new_string", "d"), "")
	wantCode(t, call(s, "write_file", "path", "f", "content", "x"), "")
	wantCode(t, s.Execute("write_file", `{"path":"f","content":"y"}`, st.In(&pb.Session{Id: "other"})), "")
	wantCode(t, call(s, "write_file", "path", "f", "content", "z"), "file_changed")
	for range 2 {
		s.Restart()
		wantCode(t, call(s, "write_file", "path", "f", "content", "z"), "file_changed")
		wantCode(t, call(s, "write_file", "path", "g", "content", fmt.Sprint(s.Now())), "")
	}
}

func TestMaskNeverTakesThePlaceOfASecret(t *testing.T) {
	t.Parallel()
	const saved = "debug = 0\nurl = postgres://app:hunter2@db/x\n"
	ran := st.Tool(tool.Spec{Name: "put", Default: tool.Allow}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{}, nil })
	s := st.Start(t, st.Config(unlimited), st.Tools(ran))
	put(t, s.Workspace, files{"f": saved, "doc": "text\n"})
	read := call(s, "read_file", "path", "f").GetText()
	st.Equal(t, "what is read", read, "debug = 0\nurl = postgres://app:[REDACTED]@db/x\n")
	st.Want(t, call(s, "write_file", "path", "f", "content", read), tool.Failed, "apply_patch")
	wantCode(t, call(s, "apply_patch", "input", "*** Begin Patch\n*** Delete File: f\n*** Add File: f\n+url = [REDACTED]\n*** End Patch"), "redacted_value")
	wantCode(t, call(s, "apply_patch", "input", "*** Begin Patch\n*** Delete File: f\n*** Add File: g\n+url = [REDACTED]\n*** End Patch"), "redacted_value")
	wantCode(t, call(s, "exec_command", "cmd", "cat >f <<E\n"+read+"E"), "redacted_value")
	wantCode(t, call(s, "put", "body", map[string]string{"key": "[REDACTED]"}), "redacted_value")
	st.Want(t, call(s, "apply_patch", "path", "f", "old_string", read, "new_string", "x"), tool.Failed, "leave it out of the edit")
	st.Equal(t, "the file, and the runs", fmt.Sprint(content(s, "f"), s.Runs("put")), saved+"0")

	wantCode(t, call(s, "apply_patch", "path", "f", "old_string", "debug = 0", "new_string", "# not [REDACTED]"), "")
	wantCode(t, call(s, "write_file", "path", "doc", "content", "key = [REDACTED]"), "")
}

func TestEncodingIsNamedAndNeverGuessed(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	for encoding, c := range map[string]struct{ saved, text, added, savedAdded string }{
		"shift_jis": {"\x93\xfa\x96\x7b\n", "日本\n", "語", "\x8c\xea"}, "gbk": {"\xd6\xd0\n", "中\n", "文", "\xce\xc4"},
		"windows-1252": {"caf\xe9\n", "café\n", "€", "\x80"}, "utf-8": {"é\xff\n", "é\uFFFD\n", "ü", "ü"},
		"cp932": {"\x93\xfa\n", "日\n", "語", "\x8c\xea"}, "latin-1": {"\xe9\n", "é\n", "ü", "\xfc"}, "cp437": {"\x82\n", "é\n", "ü", "\x81"},
	} {
		put(t, s.Workspace, files{encoding: c.saved + "a\n"})
		st.Want(t, call(s, "read_file", "path", encoding), tool.Failed, `"encoding"`)
		st.Want(t, call(s, "write_file", "path", encoding, "content", "x"), tool.Failed, `"encoding"`)
		st.Want(t, call(s, "apply_patch", "path", encoding, "old_string", "a\n", "new_string", "b"), tool.Failed, `"encoding"`)
		st.Equal(t, encoding, call(s, "read_file", "path", encoding, "encoding", encoding).GetText(), c.text+"a\n")
		call(s, "apply_patch", "path", encoding, "old_string", "\na", "new_string", "\n"+c.added, "encoding", encoding)
		st.Equal(t, encoding+", patched", content(s, encoding), c.saved+c.savedAdded+"\n")
		call(s, "write_file", "path", encoding, "content", c.added, "encoding", encoding)
		st.Equal(t, encoding+", written", content(s, encoding), c.savedAdded)
	}
	st.Want(t, call(s, "write_file", "path", "shift_jis", "content", "한", "encoding", "shift_jis"), tool.Failed, "lacks a character")
	st.Want(t, call(s, "read_file", "path", "gbk", "encoding", "klingon"), tool.Failed, "not known")
}

func TestWrongEncodingGarblesNoFile(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	put(t, s.Workspace, files{"new": "café x\n", "old": "caf\xe9 x\n"})
	st.Want(t, call(s, "apply_patch", "path", "new", "old_string", "x", "new_string", "é", "encoding", "windows-1252"), tool.Failed, "is UTF-8")
	st.Want(t, call(s, "apply_patch", "path", "old", "old_string", "x", "new_string", "é", "encoding", "utf-8"), tool.Failed, "is not UTF-8")
	read := call(s, "read_file", "path", "old", "encoding", "utf-8").GetText()
	st.Want(t, call(s, "write_file", "path", "old", "content", read, "encoding", "utf-8"), tool.Failed, "U+FFFD")
	st.Equal(t, "the files", content(s, "new")+content(s, "old"), "café x\ncaf\xe9 x\n")
	st.Want(t, call(s, "search_files", "pattern", "café"), tool.OK, "new:1:", "1 files are not UTF-8")

	call(s, "write_file", "path", "new", "content", "é", "encoding", "windows-1252")
	call(s, "write_file", "path", "old", "content", "é", "encoding", "utf-8")
	st.Equal(t, "the converted files", content(s, "new")+content(s, "old"), "\xe9é")
}

func TestWritesKeepAFilesFormAndAttributes(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	for i, c := range [][2]string{{"\uFEFFa\r\nb\r\n", "\uFEFFé\r\n"}, {"\xff\xfea\x00\n\x00", "\xff\xfe\xe9\x00\n\x00"}, {"a\n", "é\n"}, {"\x00\xff", "é\n"}} {
		put(t, s.Workspace, files{strconv.Itoa(i): c[0]})
		call(s, "write_file", "path", strconv.Itoa(i), "content", "é\n")
		st.Equal(t, strconv.Quote(c[0]), content(s, strconv.Itoa(i)), c[1])
	}
	shell(t, s.Workspace, "echo a >linked; ln linked twin; echo a >locked; chmod 444 locked; echo a >tagged")
	st.Want(t, call(s, "write_file", "path", "linked", "content", "b"), tool.OK, "hard links")
	st.Want(t, call(s, "write_file", "path", "locked", "content", "b"), tool.Failed, "read-only")
	st.Want(t, call(s, "apply_patch", "path", "locked", "old_string", "a", "new_string", "b"), tool.Failed, "read-only")
	st.Equal(t, "the files", content(s, "twin")+content(s, "locked"), "a\na\n")

	tagged, value := filepath.Join(s.Workspace, "tagged"), make([]byte, 3)
	if err := unix.Setxattr(tagged, "user.colour", []byte("red"), 0); err != nil {
		st.Skip(t, "no extended attributes: %v", err)
	}
	call(s, "write_file", "path", "tagged", "content", "b")
	call(s, "apply_patch", "path", "tagged", "old_string", "b", "new_string", "c")
	_, err := unix.Getxattr(tagged, "user.colour", value)
	st.Equal(t, "the file and its attribute", fmt.Sprint(content(s, "tagged"), string(value), err), "cred<nil>")
}

func TestUntrackedCredentialFilesAreHidden(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	const key = "-----BEGIN PRIVATE KEY-----\nshort\n"
	s := st.Start(t, st.With(func(o *daemon.Options) { o.ConfigFile = filepath.Join(o.Workspace, "c.yaml") }),
		st.Config(unlimited+"mcpServers: {a: {disabled: true, command: a, env: {API_KEY: 0123456789abcdef}}}"))
	put(t, s.Workspace, files{".npmrc": "x", "a/.netrc": "x", ".pgpass": "x", "prod.env": "x", "id_ed25519": "x", "tls/server.pem": key, "deploy_key": key,
		"id_rsa_work": key, "service-account.json": key, "me.asc": "-----BEGIN PGP PRIVATE KEY BLOCK-----\n", ".aws/credentials": "x",
		"tls/ca.pem": "x", "sample.env": "x", "tracked/.npmrc": "x"})
	shell(t, s.Workspace, "git init -q; git add tracked")
	for _, name := range []string{".npmrc", "a/.netrc", ".pgpass", "prod.env", "id_ed25519", "tls/server.pem", "deploy_key", "c.yaml",
		"id_rsa_work", "service-account.json", "me.asc", ".aws/credentials"} {
		wantCode(t, call(s, "read_file", "path", name), "hidden_path")
	}
	st.Equal(t, "what a search finds", call(s, "search_files", "pattern", ".").GetText(), "sample.env:1:x\ntls/ca.pem:1:x\ntracked/.npmrc:1:x")
}

func TestLongFileIsReadInPagesThatLoseNothing(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited+"output: {max_text_bytes: 2000}"))
	var whole, got string
	for i := range 300 {
		whole += fmt.Sprintln("line", i, strings.Repeat("é", i%40))
	}
	put(t, s.Workspace, files{"f": whole})
	more := regexp.MustCompile(`(?s)^(.*)\[More lines follow. Go on with offset (\d+).\]$`)
	for offset := 1; offset > 0; {
		result := call(s, "read_file", "path", "f", "offset", offset)
		st.Equal(t, "truncated", result.GetTruncated(), false)
		page := append(more.FindStringSubmatch(result.GetText()), "", result.GetText(), "0")
		got += page[1]
		offset, _ = strconv.Atoi(page[2])
	}
	st.Equal(t, "the pages", got, whole)
}

func TestImageIsReadAndALookalikeIsNamed(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(unlimited))
	var picture bytes.Buffer
	st.Must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	put(t, s.Workspace, files{"shot.jpg": picture.String(), "cafe\u0301/menu": "a\u00a0= 1\n", "9.41\u202fAM": ""})
	part := call(s, "read_file", "path", "shot.jpg").GetContent()[0]
	st.Equal(t, "the image", part.GetMimeType()+string(part.GetData()), "image/png"+picture.String())
	st.Want(t, call(s, "read_file", "path", "caf\u00e9/menu"), tool.Failed, `cafe\u0301/menu`, "U+0301 (NFD)")
	st.Want(t, call(s, "read_file", "path", "Shot.JPG "), tool.Failed, `"shot.jpg" does`)
	st.Want(t, call(s, "list_dir", "path", "caf\u00e9"), tool.Failed, "U+0301")
	st.Want(t, call(s, "apply_patch", "path", "9.41 AM", "old_string", "a", "new_string", "b"), tool.Failed, "U+202F (a no-break space)")
	st.Want(t, call(s, "apply_patch", "path", "cafe\u0301/menu", "old_string", "a = 1", "new_string", "b"), tool.Failed, "U+00A0")
}
