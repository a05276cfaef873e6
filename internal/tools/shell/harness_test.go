package shell_test

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestMain(m *testing.M) {
	os.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(st.Root(), "internal/tools/shell/testdata/gitconfig"))
	m.Run()
}

type args = map[string]any

func encode(base args, more ...args) string {
	for _, m := range more {
		maps.Copy(base, m)
	}
	data, _ := json.Marshal(base)
	return string(data)
}

// line gives the arguments of a command that is waited for to its end.
func line(cmd string, more ...args) string {
	return encode(args{"cmd": cmd, "yield_time_ms": st.Patience.Milliseconds()}, more...)
}

func input(id any, chars string, more ...args) string {
	return encode(args{"session_id": id, "chars": chars, "yield_time_ms": st.Patience.Milliseconds()}, more...)
}

var atOnce = args{"yield_time_ms": 0}

type outcome struct {
	Output     string
	ExitCode   *int `json:"exit_code"`
	Sandbox    string
	SessionID  int `json:"session_id"`
	Background int `json:"background_session_id"`
}

func read(t testing.TB, result *pb.ToolResult) (o outcome) {
	t.Helper()
	st.Want(t, result, tool.OK)
	st.Must(t, json.Unmarshal([]byte(result.GetOutputJson()), &o))
	return o
}

// succeed runs a command that must exit with 0, and gives its output.
func succeed(t testing.TB, s *st.Sidecar, cmd string, options ...st.CallOption) string {
	t.Helper()
	result := s.Execute("exec_command", line(cmd), options...)
	st.Want(t, result, tool.OK, "[Exit code 0.")
	return read(t, result).Output
}

func needTier(t testing.TB, tier sandbox.Tier) {
	t.Helper()
	if err := sandbox.Probe(tier, t.TempDir()).Err; err != nil {
		st.Skip(t, "%v", err)
	}
}

// start starts a sidecar whose commands are confined, and may be repeated.
func start(t testing.TB, config string, options ...st.Option) *st.Sidecar {
	t.Helper()
	s := st.Start(t, append(options, st.Config("limits: {repeats: unlimited, per_second: unlimited}\n"+config))...)
	if status := s.Sandbox.Status(); status.Tier != sandbox.Full && !strings.Contains(config, "mode:") {
		st.Skip(t, "%s", status.Why)
	}
	return s
}

func write(t testing.TB, path, content string) {
	t.Helper()
	st.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	st.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func content(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// outside runs a line as the user would, with no sandbox.
func outside(t testing.TB, dir, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", line)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.com")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

// held reports whether some process holds a lock on the file. Locks cross namespaces, which pids do not.
func held(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	// Closing alone would leave the lock with a child that another test is just starting.
	defer syscall.Flock(int(f.Fd()), syscall.LOCK_UN) //nolint:errcheck // The file is open.
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

// served is the real binary, running.
type served struct {
	*exec.Cmd
	client pb.SidecarServiceClient
	log    string
}

func serve(t testing.TB, cmd *exec.Cmd, state string) *served {
	t.Helper()
	s := &served{Cmd: cmd, log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(s.log)
	st.Must(t, err)
	defer log.Close()
	cmd.Args, cmd.Stderr = append(cmd.Args, "--state-dir", state), log
	st.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if t.Failed() {
			t.Log(content(s.log))
		}
	})
	st.Eventually(t, "the sidecar listens", func() bool { return exists(filepath.Join(state, "address")) })
	s.client = pb.NewSidecarServiceClient(st.Dial(t, strings.TrimSpace(content(filepath.Join(state, "address"))), ""))
	return s
}

func (s *served) execute(t testing.TB, arguments string) *pb.ToolResult {
	t.Helper()
	response, err := s.client.ExecuteTool(context.Background(), st.Request("exec_command", arguments))
	st.Must(t, err)
	return response.GetResult()
}
