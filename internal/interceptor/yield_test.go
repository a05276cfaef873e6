package interceptor_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func yieldSoon(r *pb.ExecuteToolRequest) { r.YieldAfter = durationpb.New(time.Millisecond) }

func waitCall(s *st.Sidecar, r *pb.ToolResult, ms int, options ...st.CallOption) *pb.ToolResult {
	return s.Execute("wait_call", fmt.Sprintf(`{"execution_id": %q, "wait_ms": %d}`, r.GetExecutionId(), ms), options...)
}

func TestLongCallGoesOnAndIsCollected(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"blocker", "slow_reader"} {
		s := st.Start(t)
		wantCode(t, s.Execute("wait_call", `{"execution_id": "x"}`), "tool_not_found")
		first := s.Execute(name, "{}", yieldSoon)
		st.Want(t, first, tool.Running, "wait_call", first.GetExecutionId())
		st.Want(t, waitCall(s, first, 0), tool.Running)
		st.Equal(t, "the same call joins", s.Execute(name, "{}", yieldSoon).GetExecutionId(), first.GetExecutionId())
		st.Want(t, waitCall(s, first, 0, in("", "ben")), tool.Refused, "no call")
		wantCode(t, waitCall(s, first, 0, in("other", "")), "tool_not_found")
		listed, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{}}})
		st.Must(t, err)
		st.Equal(t, "what is in scope", listed.GetTools()[0].GetName(), "wait_call")
		close(s.Gate)
		st.Want(t, waitCall(s, first, 60_000), tool.OK, "released")
		s.Restart()
		st.Want(t, waitCall(s, first, 0), tool.OK, "released")
		st.Equal(t, "runs", s.Runs(name), 1)
	}
}

func TestCallThatWaitsForApprovalYieldsToo(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	for _, c := range []struct {
		arguments string
		decision  []decision
		want      tool.Status
	}{{`{"n":1}`, nil, tool.OK}, {`{"n":2}`, []decision{deny}, tool.Refused}} {
		first := s.Execute("payment", c.arguments, st.WaitForApproval(), yieldSoon)
		st.Want(t, first, tool.Running, "sidecar approve")
		s.Decide(s.Pending(), c.decision...)
		st.Want(t, waitCall(s, first, 60_000), c.want)
	}
	st.Equal(t, "runs", s.Runs("payment"), 1)
}

func TestBatchStopsAtACallThatIsStillRunning(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock())
	request := batchOf("blocker", "{}", "counter", "{}")
	request.IdempotencyKey, request.YieldAfter = "b", durationpb.New(time.Minute)
	b := startBatch(t, s, request)
	st.Eventually(t, "the call runs", func() bool { return s.Waits() == 1 })
	s.Advance(time.Minute)
	b.want(tool.Running, tool.Skipped)
	close(s.Gate)
	startBatch(t, s, request).want(tool.OK, tool.OK)
	st.Equal(t, "runs", s.Runs("blocker")+s.Runs("counter"), 2)
}

func TestLongCallRunsAgainOnceWaitCallHasGivenItsResult(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	first := s.Execute("blocker", "{}", yieldSoon)
	close(s.Gate)
	st.Want(t, waitCall(s, first, 60_000), tool.OK)
	st.Equal(t, "the repeat is replayed", s.Execute("blocker", "{}").GetReplayed(), false)
	st.Want(t, waitCall(s, first, 0), tool.OK)
	st.Equal(t, "runs", s.Runs("blocker"), 2)
}
