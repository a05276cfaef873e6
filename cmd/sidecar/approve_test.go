package main_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func askingUser(t *testing.T) (*user, st.Ledger) {
	t.Helper()
	u := newUser(t, st.ShortDir(t))
	server, ledger := st.TestServer(t)
	u.serve("--config", st.WriteFile(t, "c.yaml", server))
	return u, ledger
}

func (u *user) escalate(arguments string) string {
	u.t.Helper()
	return regexp.MustCompile(`esc-\w+`).FindString(u.expect(u.sidecar("call", "mcp__test__write", arguments), 1, "sidecar approve esc-"))
}

func TestScriptsApproveDenyAndRevoke(t *testing.T) {
	t.Parallel()
	u, ledger := askingUser(t)
	u.expect(u.sidecar("deny", u.escalate(`{"id":1}`), "--reason", "Not today."), 0)
	u.expect(u.sidecar("call", "mcp__test__write", `{"id":1}`), 1, "Not today.")
	id := u.escalate(`{"id":2}`)
	u.expect(u.sidecar("approvals"), 0, id, "1 pending")
	u.expect(u.sidecar("approve", id, "--scope", "always", "--whole-tool"), 0)
	u.expect(u.sidecar("deny", id), 2, "was approved")
	u.expect(u.sidecar("call", "mcp__test__write", `{"id":3}`), 0)
	u.expect(u.sidecar("grants", "revoke", regexp.MustCompile(`grant-\w+`).FindString(u.expect(u.sidecar("grants"), 0, "any call"))), 0)
	u.escalate(`{"id":3}`)
	st.Equal(t, "the server ran", ledger.Tools(), "write")
}

func TestInboxShowsTheWholeCallAndTakesDecisions(t *testing.T) {
	t.Parallel()
	u, ledger := askingUser(t)
	const tricky = `{"key":"a\u001b[2J\u202eb\nsecond line"}`
	u.escalate(tricky)
	socket := filepath.Join(st.ShortDir(t), "tmux")
	tmux := func(args ...string) string {
		return u.expect(u.command(st.Program(t, "tmux"), append([]string{"-u", "-S", socket}, args...)...), 0)
	}
	shows := func(words string) {
		st.Eventually(t, "the inbox shows "+words, func() bool { return strings.Contains(tmux("capture-pane", "-p"), words) })
	}
	tmux("new-session", "-d", "-x", "150", "-y", "60", st.Binary(t), "approvals")
	t.Cleanup(func() { tmux("kill-server") })
	shows(`a\u001b[2J\u202eb`)
	shows("│     second line")
	shows("Approve?")
	tmux("send-keys", "y", "Enter")
	shows("Approved mcp__test__write: once")
	u.expect(u.sidecar("call", "mcp__test__write", tricky), 0)

	shows(u.escalate(`{"id":2}`))
	tmux("send-keys", "d", "Enter", "Too late.", "Enter")
	shows("Denied")
	u.expect(u.sidecar("call", "mcp__test__write", `{"id":2}`), 1, "Too late.")

	id := u.escalate(`{"id":3}`)
	shows(id)
	u.expect(u.sidecar("deny", id), 0)
	shows("decided elsewhere")
	st.Equal(t, "the server ran", ledger.Tools(), "write")
}

func TestPolicyTestReportsEachCase(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	config := st.WriteFile(t, "c.yaml", `
policy:
  rules:
    - {tools: ["mcp__db__drop_*"], decision: deny, reason: By hand.}
    - {tools: [read_file], when: 'args.limit > 100 && session.principal != "ops"', decision: ask}`)
	passing := `
tests:
  - {tool: mcp__db__drop_table, expect: deny, reason: By hand}
  - {tool: mcp__db__insert, expect: ask}
  - {tool: read_file, arguments: {path: a}, expect: ask}
  - {tool: read_file, arguments: {path: a}, session: {principal: ops}, expect: allow}
`
	test := func(file string, code int, words ...string) {
		u.expect(u.sidecar("policy", "test", "--config", config, st.WriteFile(t, "t.yaml", file)), code, words...)
	}
	test(passing, 0, "4 passed, 0 failed")
	test(passing+"  - {name: short reads, tool: read_file, arguments: {path: a, limit: 5}, expect: deny}", 1, "FAIL  short reads: want deny, got allow")
	test("tests: [{tool: read_file, arguments: {}, expect: deny}]", 1, "got error", "path")
	test("tests: [{tool: a, expekt: deny}]", 2, "t.yaml:1:19", `"expect"`)
}

func TestCutOffCallIsRefusedBeforeAnybodyIsAsked(t *testing.T) {
	t.Parallel()
	u, _ := askingUser(t)
	u.expect(u.sidecar("call", "--cut-off", "mcp__test__write", `{"id":1}`), 1, "cut off")
	u.expect(u.sidecar("call", "--cut-off", "--check", "mcp__test__write", `{"id":1}`), 1, "cut off")
}
