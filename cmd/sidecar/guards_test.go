package main_test

import (
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestInitSwitchesTheGuardsOn(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.expect(u.sidecar("init"), 0)
	u.expect(u.sidecar("doctor", "--config", "sidecar.yaml"), 0, "ok       effects: repeats are held", "ok       flow: ask, in shadow")
}

func TestDoctorWarnsOfWeakGuardsAndStillPasses(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	u.expect(u.sidecar("doctor"), 0, "ok       effects: repeats are held", "warning  flow: it is off")
	u.expect(u.sidecar("doctor", "--config", st.WriteFile(t, "c.yaml", "effects: {hold_repeats: false}")), 0, "a lost write of remote_trigger\n")
	out := u.expect(u.sidecar("doctor", "--config", st.WriteFile(t, "c.yaml", `
flow: {mode: strict}
effects: {hold_repeats: false}
quotas: [{name: daily, tools: [refnud, "read_*"], max: 1, window: 1h}]
approvers: {lead: {token_file: `+st.WriteFile(t, "token", strings.Repeat("t", 32))+`, tools: [py]}}
tools:
  "remote_*": {effect_key: args.url, verify: {tool: write_file, applied: "true"}}
  pay: {effect_key: args.id, verify: {tool: find, applied: "true"}}
  mail: {destinations: [to]}`)), 0,
		"ok       flow: strict", `daily names "refnud"`, `lead names "py"`, `an effect_key names "pay"`, `the verify of pay names "find"`,
		`tools names "mail"`, "write_file, which may write")
	for _, sound := range []string{"lost write", `"read_*"`, `"remote_*"`} {
		st.Equal(t, "a warning of "+sound, strings.Contains(out, sound), false)
	}
}
