package interceptor_test

import (
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// neighbours holds, for each stage and the next, what would go wrong if the two were swapped.
var neighbours = map[string]func(*testing.T){
	"journal present": func(t *testing.T) {
		s := st.Start(t)
		r := s.Execute("invented", "{}")
		st.Equal(t, "the recorded text", s.Record(r).GetResult().GetText(), r.GetText())
	},
	"present loop": func(t *testing.T) {
		s := st.Start(t, st.Config("limits: {repeats: 1}"))
		s.Execute("echo", "{}")
		st.Want(t, s.Execute("echo", "{}"), tool.Refused, "Change course")
	},
	"loop resolve": func(t *testing.T) {
		s := st.Start(t, st.Config("limits: {repeats: 1}"))
		s.Execute("invented", "{}")
		st.Equal(t, "code", s.Execute("invented", "{}").GetError().GetCode(), "loop_detected")
	},
	"resolve arguments": func(t *testing.T) {
		st.Equal(t, "code", st.Start(t).Execute("invented", "[").GetError().GetCode(), "tool_not_found")
	},
	"arguments effects": func(t *testing.T) {
		s := st.Start(t, st.Config("tools: {counter: {effect_key: args.n}}"))
		st.Want(t, s.Execute("counter", `{"n": 1}`), tool.OK)
		st.Equal(t, "replayed", s.Execute("counter", "{n: 1,}").GetReplayed(), true)
	},
	"effects gate": func(t *testing.T) {
		s := st.Start(t, st.Config("tools: {payment: {effect_key: args.n}}"))
		s.Approve(s.Execute("payment", `{"n": 1}`))
		st.Want(t, s.Execute("payment", `{"n": 1}`), tool.OK)
		st.Want(t, s.Execute("payment", `{"n": 1, "note": "again"}`), tool.Refused, "only once")
	},
	"gate admit": func(t *testing.T) {
		s := st.Start(t)
		s.Approve(s.Execute("payment", "{}"))
		st.Want(t, s.Execute("payment", "{}"), tool.OK)
		st.Want(t, s.Execute("payment", "{}"), tool.ApprovalRequired)
	},
	"admit retry": func(t *testing.T) {
		s := st.Start(t, st.Config("limits: {per_session: 1}"), failing(tool.Spec{}, 2, tool.Error{Category: tool.Network, Retryable: true}))
		st.Want(t, s.Execute("flaky", "{}", st.Attempts(3)), tool.OK)
	},
}

func TestEachStageStandsWhereItMust(t *testing.T) {
	t.Parallel()
	for pair, test := range neighbours {
		t.Run(pair, test)
	}
}
