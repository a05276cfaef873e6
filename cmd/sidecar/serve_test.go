package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// user is somebody in a workspace, with a home of their own and no flags.
type user struct {
	t                *testing.T
	workspace, state string
	env              []string
}

func newUser(t *testing.T, home string) *user {
	t.Helper()
	u := &user{t: t, workspace: filepath.Join(t.TempDir(), "my project"), env: append(os.Environ(), "XDG_STATE_HOME="+home)}
	st.Must(t, os.Mkdir(u.workspace, 0o700))
	dir, err := statedir.Find("", u.workspace)
	st.Must(t, err)
	u.state = filepath.Join(home, "toolsidecar", filepath.Base(string(dir)))
	return u
}

func (u *user) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // It ends by itself, or Serve stops it.
	cmd.Dir, cmd.Env = u.workspace, u.env
	return cmd
}

func (u *user) serve(args ...string) *st.Served {
	u.t.Helper()
	return st.Serve(u.t, u.command(st.Binary(u.t), append([]string{"serve"}, args...)...), u.state)
}

// expect runs a program, and wants the exit code and the words in its output.
func (u *user) expect(cmd *exec.Cmd, code int, words ...string) string {
	u.t.Helper()
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != code {
		u.t.Fatalf("%v: exit code %d, want %d:\n%s", cmd.Args, got, code, out)
	}
	for _, word := range words {
		if !strings.Contains(string(out), word) {
			u.t.Fatalf("%v: the output lacks %q:\n%s", cmd.Args, word, out)
		}
	}
	return string(out)
}

func (u *user) sidecar(args ...string) *exec.Cmd { return u.command(st.Binary(u.t), args...) }

func TestPrintedGrpcurlLineWorksAsItStands(t *testing.T) {
	t.Parallel()
	for name, home := range map[string]string{"a space": st.ShortDir(t) + "/it's mine", "too long for a socket": st.ShortDir(t) + "/" + strings.Repeat("x", 100)} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, home)
			st.Must(t, os.WriteFile(filepath.Join(u.workspace, "sidecar.yaml"), []byte("policy: {default: deny}"), 0o600))
			s := u.serve()
			st.Equal(t, "the config that was left alone is pointed out", strings.Contains(s.Greeting, "sidecar.yaml was left alone"), true)
			u.env = append(u.env, "PATH="+filepath.Dir(st.Program(t, "grpcurl"))+":"+os.Getenv("PATH"))
			u.expect(u.command("sh", "-c", regexp.MustCompile(`grpcurl .*`).FindString(s.Greeting)), 0, "CALL_STATUS_OK", "sidecar.yaml")
			u.expect(u.sidecar("address"), 0, s.Address)
			info, err := os.Stat(u.state)
			st.Must(t, err)
			st.Equal(t, "the state folder's mode", info.Mode().Perm(), 0o700)
		})
	}
}

func TestGrpcurlPythonAndGoCallARealServer(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	s := u.serve("--config", st.WriteFile(t, ".mcp.json", fmt.Sprintf(`{"mcpServers": {"all": {"command": %q, "startup_timeout": 120}}}`, st.Program(t, "mcp-server-everything"))))
	const name, arguments = "mcp__all__echo", `{"message": "hello"}`
	u.env = append(u.env, "PYTHONPATH="+filepath.Join(st.Root(), "clients/python/src"))
	for _, cmd := range []*exec.Cmd{
		u.command(st.Program(t, "grpcurl"), "-plaintext", "-d", fmt.Sprintf(`{"tool": %q, "arguments": %q}`, name, arguments), s.Address, "toolsidecar.v1.SidecarService/ExecuteTool"),
		u.command(st.Program(t, "python"), filepath.Join(st.Root(), "examples/stubs/call.py"), s.Address, name, arguments),
		u.command(st.Build(t, "./examples/stubs/go"), s.Address, name, arguments),
		u.sidecar("call", name, arguments),
	} {
		u.expect(cmd, 0, "Echo: hello")
	}
}

func TestCallTakesACredentialFromTheEnvironment(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.serve()
	u.env = append(u.env, "ANNS=token-of-ann")
	u.expect(u.sidecar("call", "--credential", "crm=ANNS", "read_file", `{"path":"token-of-ann"}`), 1, "[REDACTED]")
}

func TestCommandsPrintTextAndJSON(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.expect(u.sidecar("tools"), 2, "sidecar serve")
	u.serve()
	u.expect(u.sidecar("tools"), 0, "read_file")
	u.expect(u.sidecar("call", "\x1b[2Jnope"), 1, "nope")
	u.expect(u.sidecar("call", "list_dir"), 0)
	history := u.expect(u.sidecar("history", "--status", "refused"), 0, `\u001b[2Jnope`)
	st.Equal(t, "history holds an escape or another status", strings.Contains(history, "\x1b") || strings.Contains(history, "list_dir"), false)
	for _, args := range [][]string{{"address"}, {"tools"}, {"call", "list_dir"}, {"history", "-n", "1"}, {"version"}, {"grants"}, {"approvals"}} {
		st.Equal(t, args[0]+" prints JSON", json.Valid([]byte(u.expect(u.sidecar(append(args, "--json")...), 0))), true)
		u.expect(u.sidecar(args[0], "--help"), 0, "Examples:")
	}
	st.Equal(t, "lines of the export", strings.Count(u.expect(u.sidecar("history", "--json", "-n", "0"), 0), "\n"), 3)
}

func TestSecondSidecarIsRefusedAndAStaleSocketReplaced(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	first := u.serve()
	u.expect(u.sidecar("serve"), 2, "already running", u.state, strconv.Itoa(first.Cmd.Process.Pid))
	u.expect(u.sidecar("call", "list_dir"), 0)
	first.Kill()
	u.expect(u.sidecar("call", "list_dir"), 2, "no sidecar answers")
	u.serve()
	u.expect(u.sidecar("call", "list_dir"), 0)
}

func TestSIGTERMDrainsForABoundedTimeAndStopsEveryChild(t *testing.T) {
	t.Parallel()
	for drain, want := range map[string]tool.Status{"1h": tool.OK, "50ms": tool.OutcomeUnknown} {
		u := newUser(t, st.ShortDir(t))
		server, ledger := st.TestServer(t)
		s := u.serve("--drain", drain, "--config", st.WriteFile(t, "c.yaml", server+"policy: {default: allow}"))
		child, err := strconv.Atoi(regexp.MustCompile(`process (\d+)`).FindStringSubmatch(u.expect(u.sidecar("call", "mcp__test__read"), 0))[1])
		st.Must(t, err)
		release, result := filepath.Join(u.workspace, "release"), make(chan *pb.ToolResult)
		go func() {
			response, _ := s.Client.ExecuteTool(t.Context(), st.Request("mcp__test__write", fmt.Sprintf(`{"until":%q}`, release)))
			result <- response.GetResult()
		}()
		st.Eventually(t, "the call runs", func() bool { return ledger.Tools() == "read write" })
		s.Signal(syscall.SIGTERM)
		st.Eventually(t, "it takes no new calls", func() bool { return u.sidecar("call", "list_dir").Run() != nil })
		if want == tool.OK {
			st.Must(t, os.WriteFile(release, nil, 0o600))
		}
		st.Want(t, <-result, want)
		<-s.Exited
		st.Equal(t, "exit code", s.Cmd.ProcessState.ExitCode(), 0)
		st.Equal(t, "the child is gone", syscall.Kill(child, 0) != nil, true)
	}
}

func TestSIGHUPReloadsTheConfig(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	config := st.WriteFile(t, "c.yaml", "")
	s := u.serve("--config", config)
	for _, c := range [][2]string{{"policy: {default: deny}", "was reloaded"}, {"polcy: {default: allow}", "stays in force"}} {
		st.Must(t, os.WriteFile(config, []byte(c[0]), 0o600))
		s.Signal(syscall.SIGHUP)
		st.Eventually(t, "the log says "+c[1], func() bool { return strings.Contains(s.Log(), c[1]) })
		u.expect(u.sidecar("call", "list_dir"), 1, "denied")
	}
}
