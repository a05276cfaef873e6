package main_test

import (
	"os"
	"path/filepath"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

const remembering = `
quotas: [{name: daily, tools: [refund], amount: args.amount, max: 500, window: 24h, over: ask}]
flow: {mode: ask, trust_user_text: true}
tools: {refund: {output: trusted}, send: {destinations: [to]}}
`

func TestPolicyTestsPlayEarlierCallsTextAndTime(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	file := st.WriteFile(t, "t.yaml", `
tools:
  refund: {schema: {type: object, properties: {amount: {type: string, default: "450.50"}}}}
  inbox: {read_only: true}
tests:
  - {earlier: [{tool: refund}], tool: refund, arguments: {amount: "49.51"}, expect: ask, reason: 49.5 is left}
  - {earlier: [{tool: refund}, {wait: 24h}], tool: refund, expect: allow}
  - {tool: refund, expect: allow}
  - {earlier: [{tool: inbox, output: hello}], tool: send, arguments: {to: a@x.example}, expect: ask}
  - {earlier: [{user: Mail a@x.example}, {untrusted: a page}], tool: send, arguments: {to: a@x.example}, expect: allow}
`)
	u.expect(u.sidecar("policy", "test", "--config", st.WriteFile(t, "c.yaml", remembering), file), 0, "5 passed")
}

func TestReplayListsWhatAnotherConfigWouldChangeAndRunsNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.serve("--config", st.WriteFile(t, "old.yaml", "quotas: [{name: writes, tools: [write_file], max: 9, window: 1h}]\npolicy: {rules: [{tools: [list_dir], decision: deny, name: no lists}]}"))
	for _, path := range []string{"a", "b", "c", "prod/d"} {
		u.expect(u.sidecar("call", "write_file", `{"path": "`+path+`", "content": "x"}`), 0)
	}
	u.expect(u.sidecar("call", "list_dir", "{}"), 1)
	u.expect(u.sidecar("quotas"), 0, "writes", "4", "1h")
	st.Must(t, os.Remove(filepath.Join(u.workspace, "a")))
	stricter := st.WriteFile(t, "new.yaml", `
quotas: [{name: two a day, tools: [write_file], max: 2, window: 24h}]
policy: {rules: [{when: 'paths.exists(p, p.startsWith("prod/"))', decision: deny}]}`)
	u.expect(u.sidecar("policy", "replay", "--config", stricter, "--since", "1h"), 0,
		"two a day (1)", "policy.rules[0] (1)", "no longer no lists (1)", "3 of 5 calls", "start from nothing")
	_, err := os.Stat(filepath.Join(u.workspace, "a"))
	st.Equal(t, "the file was written again", err == nil, false)
}

func TestPolicyTestRemembersTheEffectOfAnEarlierCall(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	file := st.WriteFile(t, "t.yaml", `
tests:
  - {earlier: [&first {tool: refund, arguments: {order: 1, amount: 5}}], tool: refund, arguments: {order: 1, amount: 6}, expect: deny}
  - {earlier: [*first, *first], tool: refund, arguments: {order: 2, amount: 6}, expect: allow}
  - {earlier: [*first, {wait: 25h}], tool: refund, arguments: {order: 1, amount: 6}, expect: allow}
`)
	config := st.WriteFile(t, "c.yaml", "tools: {refund: {effect_key: string(args.order)}}")
	u.expect(u.sidecar("policy", "test", "--config", config, file), 0, "3 passed")
}

func TestCallCountsTowardsItsPrincipalsQuota(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.serve("--config", st.WriteFile(t, "c.yaml", "quotas: [{name: lists, per: session.principal, max: 1, window: 1h}]"))
	u.expect(u.sidecar("call", "--principal", "ann", "list_dir"), 0)
	u.expect(u.sidecar("call", "--principal", "ann", "list_dir"), 1, "lists")
	u.expect(u.sidecar("call", "--principal", "bob", "list_dir"), 0)
}
