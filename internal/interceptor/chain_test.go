package interceptor_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestEnvelopeIsOneThingUnderEverySpelling(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	scope := &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"counter", "echo"}}}
	for _, name := range []string{"tool_call", "default_api.tool_call", "tool_call:0", "functions.ToolCall:3", "tool_call<|channel|>commentary"} {
		arguments := envelope("counter", fmt.Sprintf(`{"n":%q}`, name), "echo", "{}")
		st.Want(t, s.Execute(name, arguments, st.In(scope)), tool.OK, "[1] counter", "[2] echo")
		startBatch(t, s, batchOf(name, arguments)).want(tool.OK, tool.OK)
		before := s.Runs("counter")
		st.Want(t, s.Execute("tool_call", envelope("counter", "{}", name, arguments)), tool.Refused, "nested")
		checked, err := s.Client.CheckTool(t.Context(), &pb.CheckToolRequest{Tool: name, Arguments: arguments})
		st.Must(t, err)
		st.Want(t, checked.GetResult(), tool.OK, "[2] echo", "would run")
		st.Equal(t, "runs of a nested or checked "+name, s.Runs("counter"), before)
	}
}

func TestToolKeepsANameThatOnlyResemblesTheEnvelope(t *testing.T) {
	t.Parallel()
	own := st.Tool(tool.Spec{Name: "tools.tool_call"}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "mine"}, nil })
	st.Want(t, st.Start(t, st.Tools(own)).Execute("tools.tool_call", "{}"), tool.OK, "mine")
	st.Want(t, st.Start(t, st.Config("repair: false")).Execute("tool_call:0", envelope("echo", "{}")), tool.Refused, "no tool named")
}

func TestCredentialOfAChildIsNowhereInTheStore(t *testing.T) {
	t.Parallel()
	const key = "AIzaSyD0123456789abcdefghij"
	s := st.Start(t, st.Config("policy: {rules: [{tools: [remote_trigger], decision: deny}]}"))
	request := fmt.Sprintf(`{"url":"http://127.0.0.1:1/v1?key=%s"}`, key)
	s.Execute("tool_call", envelope("remote_trigger", request))
	s.Execute("tool_call", envelope("remote_trigger", fmt.Sprintf(`{"url":"http://127.0.0.1:1/","query_params":{"key":%q}}`, key)))
	startBatch(t, s, batchOf("remote_trigger", request)).want(tool.Refused)
	st.Equal(t, "the records hold the key", strings.Contains(fmt.Sprint(calls(t, s, tool.Open)), key), false)
	wantNowhere(t, s, key)
}

func TestOperatorsSecretIsNowhereInTheStoreWhateverFieldItCameIn(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	token := s.Tokens.Operator
	session := st.In(&pb.Session{TurnId: token, Labels: map[string]string{token: token}})
	s.WriteConfig("limits: {per_turn: unlimited}")
	st.Must(t, s.Reload())
	withID := func(r *pb.ExecuteToolRequest) { r.CallId = token }
	s.Execute(token, token, session, withID)
	asked := s.Execute("payment", fmt.Sprintf(`{%q: %q,}`, token, token), session, withID)
	st.Equal(t, "the caller's own call_id", asked.GetCallId(), token)
	s.Approve(asked, func(r *pb.ApproveEscalationRequest) { r.Reason, r.DecidedBy = token, token })
	st.Equal(t, "the records hold the token", strings.Contains(fmt.Sprint(calls(t, s, tool.Open)), token), false)
	wantNowhere(t, s, token)
}

func wantNowhere(t *testing.T, s *st.Sidecar, secret string) {
	t.Helper()
	st.Equal(t, "the log holds it", strings.Contains(s.Logs(), secret), false)
	files, err := filepath.Glob(s.Dir.Path("sidecar.db*"))
	st.Must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		st.Must(t, err)
		st.Equal(t, file+" holds it", bytes.Contains(content, []byte(secret)), false)
	}
}

func TestReadOutputFollowsAReloadedLimit(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	s.WriteConfig("output: {max_text_bytes: 2048}")
	st.Must(t, s.Reload())
	long := s.Execute("echo", fmt.Sprintf(`{"a":%q}`, strings.Repeat("x", 100<<10)))
	piece := s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q}`, long.GetExecutionId()))
	st.Want(t, piece, tool.OK, "Go on with offset 1948")
	st.Equal(t, "the piece is cut again", piece.GetTruncated(), false)
}

func TestNestingEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Tools(st.Tool(tool.Spec{Name: "again"}, func(ctx context.Context, call *tool.Call) (tool.Output, error) {
		return tool.Output{Text: call.Invoke(ctx, tool.Child{Name: "again"}).Text}, nil
	})))
	st.Want(t, s.Execute("again", "{}"), tool.OK, "nested 8 deep")
	st.Equal(t, "runs", s.Runs("again"), 9)
}

func TestCallThatCannotWaitForItsKeyIsToldThatTheResultIsPending(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	s := st.Start(t, st.Tools(st.Tool(tool.Spec{Name: "stubborn"}, func(context.Context, *tool.Call) (tool.Output, error) {
		<-release
		return tool.Output{}, nil
	})))
	first := s.Go("stubborn", "{}", st.Key("k"))
	st.Eventually(t, "the first call runs", func() bool { return s.Runs("stubborn") == 1 })
	second := s.Go("stubborn", "{}", st.Key("k"))
	st.Eventually(t, "the second call is interrupted", func() bool {
		interrupt(t, s, "")
		return len(calls(t, s, tool.OutcomeUnknown)) == 1
	})
	st.Equal(t, "code", (<-second).GetError().GetCode(), "result_pending")
	close(release)
	st.Want(t, <-first, tool.OK)
	st.Want(t, s.Execute("stubborn", "{}", st.Key("k")), tool.OK)
	st.Equal(t, "runs", s.Runs("stubborn"), 1)
}

// inBackoff starts a call whose first attempt fails, and returns once it waits for its second.
func inBackoff(t *testing.T, s *st.Sidecar) <-chan *pb.ToolResult {
	t.Helper()
	result := s.Go("flaky", "{}")
	st.Eventually(t, "the call is in backoff", func() bool { return s.Waits() == 1 })
	return result
}

func TestCallIsDecidedAgainBeforeEachAttempt(t *testing.T) {
	t.Parallel()
	const slow = "retry: {base_delay: 1m, max_delay: 1m, jitter: false}\n"
	reload := func(config string) func(*testing.T, *st.Sidecar, string) {
		return func(t *testing.T, s *st.Sidecar, _ string) {
			s.WriteConfig(slow + config)
			st.Must(t, s.Reload())
		}
	}
	for name, c := range map[string]struct {
		verdict tool.Verdict
		change  func(t *testing.T, s *st.Sidecar, grant string)
		runs    int
	}{
		"nothing changes": {tool.Ask, reload(""), 2},
		"a deny rule":     {tool.Ask, reload("policy: {rules: [{tools: [flaky], decision: deny}]}"), 1},
		"an ask rule":     {tool.Allow, reload("policy: {rules: [{tools: [flaky], decision: ask}]}"), 1},
		"it is disabled":  {tool.Allow, reload("tools: {flaky: {disabled: true}}"), 1},
		"it is revoked": {tool.Ask, func(t *testing.T, s *st.Sidecar, grant string) {
			_, err := s.Operator.RevokeGrant(t.Context(), &pb.RevokeGrantRequest{GrantId: grant})
			st.Must(t, err)
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			flaky := failing(tool.Spec{Default: c.verdict}, 1, tool.Error{Category: tool.Network, Delivery: tool.Unreached})
			s := st.Start(t, st.FrozenClock(), st.Config(slow), flaky)
			var grant string
			if c.verdict == tool.Ask {
				grant = s.Approve(s.Execute("flaky", "{}")).GetGrant().GetId()
			}
			result := inBackoff(t, s)
			c.change(t, s, grant)
			s.Advance(time.Minute)
			if r := <-result; c.runs == 1 {
				st.Want(t, r, tool.Failed, "not tried again")
				st.Equal(t, "retryable", r.GetError().GetRetryable(), false)
			}
			st.Equal(t, "runs", s.Runs("flaky"), c.runs)
		})
	}
}

func TestWaitForApprovalEndsByTheClock(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock())
	result := s.Go("payment", "{}", st.WaitForApproval())
	st.Eventually(t, "the call waits", func() bool { return s.Waits() == 1 })
	s.Advance(st.Patience)
	st.Want(t, <-result, tool.ApprovalRequired)
}

func TestCircuitClosesByTheClock(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock(), st.Config("breaker: {failures: 1, cooldown: 1h}"), failing(tool.Spec{Upstream: "a", ReadOnly: true}, 1, tool.Error{Category: tool.Network}))
	st.Want(t, s.Execute("flaky", "{}", st.Attempts(1)), tool.Failed)
	s.Advance(59 * time.Minute)
	st.Want(t, s.Execute("flaky", "{}", st.Attempts(1)), tool.Refused, "in 1m0s")
	s.Advance(time.Minute)
	st.Want(t, s.Execute("flaky", "{}", st.Attempts(1)), tool.Failed)
}
