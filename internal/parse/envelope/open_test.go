package envelope_test

import (
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func TestEnvelopeOpensWholeOrNotAtAll(t *testing.T) {
	opener := envelope.Opener{Repair: true, Readings: func(string) []string { return nil }}
	for _, c := range []struct{ name, arguments, want string }{
		{"refund", `{"calls":[{"name":"a"}]}`, "no envelope"},
		{"tool_call", `{"calls":[{"name":"a"},{"name":"b","arguments":"{\"n\":1}"}]}`, `a{} b{"n":1}`},
		{"functions.Tool-Call", `{calls: [{name: 'a', arguments: null},]}`, "a{}"},
		{"multi_tool_use.parallel", `{"tool_uses":[{"recipient_name":"a","parameters":{"n":9007199254740993}}]}`, `a{"n":9007199254740993}`},
		{"tool_call", `{"calls":[]}`, "invalid_envelope"},
		{"tool_call", `{"calls":[{"name":"a"}],"mode":"x"}`, "invalid_envelope"},
		{"tool_call", `{"calls":[{"name":"a"},{"name":"a","args":{}}]}`, "invalid_envelope"},
		{"tool_call", `{"calls":[{"name":"a"},{"name":"tool_call"}]}`, "invalid_envelope"},
		{"tool_call", `{"calls":[` + strings.Repeat(`{"name":"a"},`, envelope.MaxChildren) + `{"name":"a"}]}`, "invalid_envelope"},
	} {
		got := "no envelope"
		if e := opener.Open(envelope.Entry{Name: c.name, Arguments: c.arguments}); e != nil && e.Fault != nil {
			got = e.Fault.Code
		} else if e != nil {
			got = strings.Join(wire.Each(e.Children, func(child envelope.Entry) string { return child.Name + child.Arguments }), " ")
		}
		if got != c.want {
			t.Errorf("%s %s gives %s, want %s", c.name, c.arguments, got, c.want)
		}
	}
}

func TestJoinedStatusIsTheOneThatMostNeedsAttention(t *testing.T) {
	for _, c := range [][3]tool.Status{
		{tool.OK, tool.OK, tool.OK},
		{tool.OK, tool.Refused, tool.Failed},
		{tool.Skipped, tool.Refused, tool.Refused},
		{tool.Failed, tool.OutcomeUnknown, tool.OutcomeUnknown},
		{tool.OutcomeUnknown, tool.ApprovalRequired, tool.ApprovalRequired},
		{tool.Running, tool.Skipped, tool.Running},
	} {
		results := wire.Each(c[:2], func(s tool.Status) *tool.Result { return &tool.Result{Status: s, Error: &tool.Error{}} })
		if got := envelope.Join(results).Status; got != c[2] {
			t.Errorf("%v and %v give %v, want %v", c[0], c[1], got, c[2])
		}
	}
}
