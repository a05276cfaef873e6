package toolsidecar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// respondsAsRecorded sends each response of the table that the Python client's tests read too.
func respondsAsRecorded(t *testing.T, s *st.Sidecar, respond func(response string) (messages string)) {
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "notes.txt"), []byte("Buy milk.\n"), 0o600))
	table, err := os.ReadFile(filepath.Join(st.Root(), "internal/parse/message/testdata/responses.json"))
	st.Must(t, err)
	var rows []struct {
		Response json.RawMessage
		Messages []any
	}
	st.Must(t, json.Unmarshal(table, &rows))
	for _, row := range rows {
		var got []any
		if st.Must(t, json.Unmarshal([]byte(respond(string(row.Response))), &got)); !reflect.DeepEqual(got, row.Messages) {
			t.Errorf("got  %v\nwant %v", got, row.Messages)
		}
	}
}

func respond(t *testing.T, session *toolsidecar.Session, response string) *toolsidecar.Turn {
	t.Helper()
	turn, err := session.Respond(t.Context(), response, nil)
	st.Must(t, err)
	return turn
}

func TestRecordedResponsesGiveTheirMessages(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	session := dial(t, s).Session(toolsidecar.SessionOptions{Builtins: []string{"read_file"}})
	respondsAsRecorded(t, s, func(response string) string {
		return string(must(json.Marshal(respond(t, session, response).Messages)))
	})
}

func TestRecordedResponsesGiveTheirMessagesThroughGrpcurl(t *testing.T) {
	t.Parallel()
	grpcurl, s := st.Program(t, "grpcurl"), st.Start(t)
	respondsAsRecorded(t, s, func(response string) string {
		request := must(json.Marshal(map[string]string{"response_json": response}))
		out := must(exec.CommandContext(t.Context(), grpcurl, "-plaintext", "-d", string(request), s.Addresses[0], "toolsidecar.v1.SidecarService/Respond").Output())
		var reply struct{ MessagesJSON string }
		st.Must(t, json.Unmarshal(out, &reply))
		return reply.MessagesJSON
	})
}

// uses is a message of Anthropic's with a call of the tool for each of the arguments.
func uses(id, reason, name string, arguments ...string) string {
	var blocks []string
	for i, input := range arguments {
		blocks = append(blocks, fmt.Sprintf(`{"type": "tool_use", "id": "%d%s", "name": %q, "input": %s}`, i, id, name, input))
	}
	return fmt.Sprintf(`{"type": "message", "role": "assistant", "stop_reason": %q, "content": [%s]}`, reason, strings.Join(blocks, ","))
}

func TestResentResponseReplaysInAnySessionAndACutCallNamesItsReason(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t))
	runs := counting(t, c, toolsidecar.Tool{Name: "pay"})
	for range 2 {
		turn := respond(t, c.Session(toolsidecar.SessionOptions{}), uses("b9d3c1e-7a52-4f08", "server_timeout", "pay", "{}", "{}", "{}"))
		st.Want(t, turn.GetResults()[0], tool.OK, "mine 1")
		st.Want(t, turn.GetResults()[1], tool.Refused, "same message")
		st.Want(t, turn.GetResults()[2], tool.Refused, "cut off", "server_timeout")
	}
	st.Equal(t, "runs", runs.Load(), 1)
}

func TestCallThatTheProviderDroppedGetsAResult(t *testing.T) {
	t.Parallel()
	session := dial(t, st.Start(t)).Session(toolsidecar.SessionOptions{})
	for response, want := range map[string]string{
		`{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "print(pay(1"}]}`:        `^{"role":"user","parts":\[{"text":".*No tool ran.*MALFORMED_FUNCTION_CALL.*print\(pay`,
		`{"candidates": [{"finish_reason": "UNEXPECTED_TOOL_CALL", "content": {"parts": []}}]}`:                `^{"role":"user","parts":\[{"text":".*No tool ran`,
		`{"stopReason": "malformed_tool_use", "output": {"message": {"role": "assistant", "content": []}}}`:    `^{"role":"user","content":\[{"text":".*No tool ran`,
		`{"choices": [{"native_finish_reason": "MALFORMED_FUNCTION_CALL", "message": {"role": "assistant"}}]}`: `^{"role":"user","content":".*No tool ran`,
	} {
		turn := respond(t, session, response)
		st.Want(t, turn.GetResults()[0], tool.Refused, "Send it again")
		if len(turn.Messages) != 1 || !regexp.MustCompile(want).Match(turn.Messages[0]) {
			t.Errorf("%s gives %s", response, turn.Messages)
		}
	}
	st.Equal(t, "results after a filter", len(respond(t, session, `{"candidates": [{"finishReason": "SAFETY"}]}`).GetResults()), 0)
}

func TestReplyFitsADefaultClientAndSaysWhatItLeftOut(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {per_second: 100000}"))
	var arguments []string
	for i := range 258 {
		arguments = append(arguments, fmt.Sprintf(`{"n": %d, "text": %q}`, i, strings.Repeat("x ", 10_000)))
	}
	reply, err := s.Client.Respond(t.Context(), &pb.RespondRequest{ResponseJson: uses("x", "tool_use", "echo", arguments...)})
	st.Must(t, err)
	st.Equal(t, "the size is under 4 MiB", len(reply.GetMessagesJson()) < 4<<20, true)
	st.Equal(t, "answers", strings.Count(reply.GetMessagesJson(), `"tool_result"`), 258)
	st.Equal(t, "it says so", strings.Contains(reply.GetMessagesJson(), "The rest is left out"), true)
	st.Want(t, reply.GetResults()[255], tool.OK)
	st.Want(t, reply.GetResults()[256], tool.Refused, "256 calls")
}

func TestSlowFunctionYieldsAndShowsItsProgress(t *testing.T) {
	t.Parallel()
	c, release := dial(t, st.Start(t)), make(chan struct{})
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "export", Timeout: time.Hour}, func(ctx context.Context, _ struct{}) (string, error) {
		toolsidecar.Progress(ctx, "half done")
		<-release
		return toolsidecar.CallFrom(ctx).GetTimeout().AsDuration().String(), nil
	}))
	session := c.Session(toolsidecar.SessionOptions{YieldAfter: 50 * time.Millisecond})
	running := respond(t, session, uses("x", "tool_use", "export", "{}")).GetResults()[0]
	st.Want(t, running, tool.Running)
	st.Equal(t, "the last definition is wait_call's", strings.Contains(string(must(session.ToolDefinitions(t.Context(), "openai"))[1]), tool.WaitCall), true)
	wait := toolsidecar.Call{Tool: tool.WaitCall, Arguments: fmt.Sprintf(`{"execution_id": %q}`, running.GetExecutionId())}
	st.Eventually(t, "progress", func() bool { return strings.Contains(execute(t, session, wait).GetText(), "half done") })
	close(release)
	st.Eventually(t, "the result", func() bool { return execute(t, session, wait).GetText() == "1h0m0s" })
}

func TestScriptsCallsAreOneQuestion(t *testing.T) {
	t.Parallel()
	s, questions := st.Start(t), 0
	session := dial(t, s).Session(toolsidecar.SessionOptions{Builtins: []string{tool.RunScript, "payment"}, OnEscalation: func(ctx context.Context, e *pb.Escalation) error {
		questions++
		s.Decide(e, func(r *pb.ApproveEscalationRequest) {
			for _, other := range toolsidecar.Group(ctx)[1:] {
				r.MoreEscalationIds = append(r.MoreEscalationIds, other.GetId())
			}
		})
		return nil
	}})
	turn := respond(t, session, uses("x", "tool_use", tool.RunScript, `{"code": "await Promise.all([1, 2, 3].map(n => tools.payment({n})))"}`))
	st.Want(t, turn.GetResults()[0], tool.OK)
	st.Equal(t, "questions and payments", [2]int{questions, s.Runs("payment")}, [2]int{1, 3})
}
