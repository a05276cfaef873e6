package main_test

import (
	"bufio"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestInitWritesAConfigThatDoctorPasses(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.expect(u.sidecar("init"), 0, "--config sidecar.yaml")
	u.expect(u.sidecar("init"), 2, "left alone")
	u.expect(u.sidecar("init", "sidecar.json"), 2, "YAML")
	u.expect(u.sidecar("doctor"), 0, "Pass --config")
	u.expect(u.sidecar("doctor", "--config", "sidecar.yaml"), 0, "ok       config", "sandbox: ")
}

func TestDoctorGivesTheFixForEachFault(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	server, _ := st.TestServer(t)
	u.expect(u.sidecar("doctor", "--config", st.WriteFile(t, "c.yaml", server+`  gone: {command: no-such-program}
  astray: {command: sh, cwd: no-such-folder}
  unset: {command: x, args: ["${NO_SUCH_VARIABLE}"]}
secrets: {NO_SUCH_SECRET: {hosts: [example.com]}}
builder: {provider: anthropic, model: any, api_key_env: NO_SUCH_KEY}`)), 1,
		"ok       mcp:test: 6 tools", "fault    mcp:gone", "Fix: Install the program", "no-such-folder is not a folder", "correct cwd", "NO_SUCH_VARIABLE", "NO_SUCH_SECRET is not set", "fault    builder: model", "NO_SUCH_KEY", "builder: go")
	u.expect(u.sidecar("doctor", "--json", "--config", st.WriteFile(t, "c.yaml", "polcy: {}")), 1, `"level":"fault"`, "c.yaml:1:1")
}

func TestHistoryFollows(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.serve()
	u.expect(u.sidecar("call", "before"), 1)
	follow := u.sidecar("history", "--follow", "--json", "--status", "refused")
	out, err := follow.StdoutPipe()
	st.Must(t, err)
	st.Must(t, follow.Start())
	t.Cleanup(func() { _ = follow.Process.Kill(); _ = follow.Wait() })
	lines := bufio.NewScanner(out)
	st.Equal(t, "it starts with the past", lines.Scan() && strings.Contains(lines.Text(), `"before"`), true)
	u.expect(u.sidecar("call", "list_dir"), 0)
	u.expect(u.sidecar("call", "after"), 1)
	st.Equal(t, "it goes on with what matches", lines.Scan() && strings.Contains(lines.Text(), `"after"`), true)
}
