package toolsidecar_test

import (
	"testing"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestCallsInTextRunUnlessCutOff(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	session := dial(t, s).Session(toolsidecar.SessionOptions{Tools: []string{"counter"}})
	calls, rest, err := session.ParseCalls(t.Context(), "Counting.\n[TOOL_CALLS]counter[ARGS]{}[TOOL_CALLS]counter[ARGS]{\"n")
	st.Must(t, err)
	st.Equal(t, "text", rest, "Counting.")
	st.Equal(t, "runs after parsing", s.Runs("counter"), 0)
	results, err := session.ExecuteBatch(t.Context(), toolsidecar.Batch{Calls: calls})
	st.Must(t, err)
	st.Want(t, results[0].Result, tool.OK)
	st.Want(t, results[1].Result, tool.Refused, "your message was cut off")
	st.Equal(t, "recorded", s.Record(results[1].Result).GetResult().GetError().GetCode(), "arguments_truncated")
	for _, call := range []toolsidecar.Call{
		{Tool: "counter", Arguments: "{}"},
		{Tool: "coun"},
		{Tool: "tool_call", Arguments: `{"calls": [{"name": "counter"}]}`},
		{Tool: "tool_call", Arguments: `{}`},
	} {
		call.CutOff = true
		if result := execute(t, session, call); result.GetStatus() == tool.OK {
			t.Errorf("%s ran: %s", call.Tool, result.GetText())
		}
	}
	st.Equal(t, "runs", s.Runs("counter"), 1)
}
