package hosted_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// lose makes a call of pay that the host does not answer in time.
func lose(t *testing.T, s *st.Sidecar, h *host, session string) (*pb.ToolResult, *pb.HostedCall) {
	t.Helper()
	result := s.Go("pay", "{}", st.In(&pb.Session{Id: session, Principal: session, ToolHostId: "a"}), st.Timeout(300*time.Millisecond))
	call := h.next().GetCall()
	st.Equal(t, "the host is told to stop", h.next().GetCancel() != nil, true)
	r := <-result
	st.Want(t, r, tool.OutcomeUnknown)
	return r, call
}

func settledAs(t *testing.T, s *st.Sidecar, r *pb.ToolResult, outcome tool.Outcome) {
	t.Helper()
	st.Eventually(t, "it is settled as "+outcome.String(), func() bool { return s.Record(r).GetResolution().GetOutcome() == outcome })
}

func TestLateResultSettlesItsCallAndCorrectsAWrongSettling(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "a", pay)
	r, call := lose(t, s, h, "ann")
	h.answer(call, &pb.HostedResult{Text: "re_81"})
	settledAs(t, s, r, tool.Applied)
	st.Want(t, s.Execute("pay", "{}", st.In(&pb.Session{Id: "ann", Principal: "ann", ToolHostId: "a"})), tool.OK, "re_81")

	r, call = lose(t, s, h, "ben")
	_, err := s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: r.GetExecutionId(), Outcome: tool.NotApplied})
	st.Must(t, err)
	h.answer(call, &pb.HostedResult{Text: "re_82"})
	settledAs(t, s, r, tool.Applied)
	st.Eventually(t, "the operator is told", func() bool { return strings.Contains(s.Logs(), "did take effect") })
}

func TestVerifyWaitsForAFunctionThatOutlivedItsSidecar(t *testing.T) {
	t.Parallel()
	nothing := st.Tool(tool.Spec{Name: "look", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "false"}, nil })
	s := st.Start(t, st.FrozenClock(), st.Tools(nothing), st.Config("tools: {pay: {verify: {tool: look, applied: output, delay: 1m}}}"))
	r, _ := lose(t, s, serve(t, s, "a", pay), "ann")
	s.Restart()
	h := serve(t, s, "a", pay)
	st.Must(t, h.Send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Registration{Registration: &pb.ToolRegistration{
		ToolHostId: "a", Tools: []*pb.HostedTool{pay}, RunningExecutionIds: []string{r.GetExecutionId()},
	}}}))
	h.next()
	held := func() {
		t.Helper()
		st.Want(t, s.Execute("pay", "{}", st.In(&pb.Session{Principal: "ann", ToolHostId: "a"})), tool.Refused, "is held")
	}
	s.Advance(time.Hour)
	held()
	h.answer(nil, &pb.HostedResult{ExecutionId: r.GetExecutionId(), Error: &pb.ToolError{Message: "KeyError"}})
	st.Eventually(t, "its end is known", func() bool {
		claim, _ := s.Store.Claims.Claim(t.Context(), tool.ExecutionID(r.GetExecutionId()))
		return !claim.Lingers.Before(s.Now().Truncate(time.Second))
	})
	s.Advance(59 * time.Second)
	held()
	s.Advance(time.Hour)
	settledAs(t, s, r, tool.NotApplied)
}

func TestAnotherWorkerVerifiesBesideAVerifierThatHangs(t *testing.T) {
	t.Parallel()
	find := &pb.HostedTool{Name: "find", ReadOnly: true}
	s := st.Start(t, st.Config(`{limits: {per_session: 1}, tools: {pay: {verify: {tool: find, applied: output}}, blocker: {verify: {tool: slow_reader, applied: output}}}}`))
	s.Go("blocker", "{}", st.Timeout(time.Millisecond*50))
	st.Eventually(t, "a verifier hangs", func() bool { return s.Runs("slow_reader") > 0 })
	first := serve(t, s, "a", pay, find)
	result := s.Go("pay", "{}", st.In(&pb.Session{Id: "s", ToolHostId: "a"}))
	first.next()
	first.kill()
	r := <-result
	second := serve(t, s, "b", pay, find)
	second.answer(second.next().GetCall(), &pb.HostedResult{Text: "true"})
	settledAs(t, s, r, tool.Applied)
	s.Stop()
}

func TestFunctionSaysWhatItsFailureDid(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "", pay)
	for i, c := range []struct {
		result *pb.HostedResult
		want   string
	}{
		{&pb.HostedResult{}, "true REFUSED"},
		{&pb.HostedResult{NotApplied: true}, "false OK"},
		{&pb.HostedResult{Applied: true}, "false OK replayed"},
	} {
		session := st.In(&pb.Session{Id: fmt.Sprint(i), Principal: fmt.Sprint(i)})
		result := s.Go("pay", "{}", session)
		c.result.Error = &pb.ToolError{Message: "boom", MayHaveActed: true}
		h.answer(h.next().GetCall(), c.result)
		r := <-result
		st.Want(t, r, tool.Failed)
		check, err := s.Client.CheckTool(t.Context(), &pb.CheckToolRequest{Tool: "pay", Arguments: "{}", Session: st.Request("", "", session).GetSession()})
		st.Must(t, err)
		got := fmt.Sprint(r.GetError().GetMayHaveActed(), " ", strings.TrimPrefix(check.GetResult().GetStatus().String(), "CALL_STATUS_"))
		if check.GetResult().GetReplayed() {
			got += " replayed"
		}
		st.Equal(t, "may_have_acted, and the repeat", got, c.want)
	}
}

func TestWaitCallShowsAFunctionsLatestProgress(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "", &pb.HostedTool{Name: "export", Timeout: durationpb.New(time.Hour)})
	r := s.Execute("export", "{}", func(r *pb.ExecuteToolRequest) { r.YieldAfter = durationpb.New(time.Millisecond) })
	call := h.next().GetCall()
	st.Equal(t, "its timeout", call.GetTimeout().AsDuration(), time.Hour)
	st.Must(t, h.Send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Progress{Progress: &pb.HostedProgress{DispatchId: call.GetDispatchId(), Text: "3 of 7"}}}))
	st.Eventually(t, "the progress is shown", func() bool {
		return strings.Contains(s.Execute("wait_call", `{"wait_ms": 1, "execution_id": "`+r.GetExecutionId()+`"}`).GetText(), "3 of 7")
	})
}
