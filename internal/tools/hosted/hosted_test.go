package hosted_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A host is the test's end of a ServeTools stream.
type host struct {
	grpc.BidiStreamingClient[pb.ServeToolsRequest, pb.ServeToolsResponse]
	t    *testing.T
	kill context.CancelFunc
}

func offer(t *testing.T, s *st.Sidecar, id string, tools ...*pb.HostedTool) (*host, error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := s.Client.ServeTools(ctx)
	st.Must(t, err)
	h := &host{stream, t, cancel}
	return h, h.register(id, tools...)
}

func (h *host) register(id string, tools ...*pb.HostedTool) error {
	st.Must(h.t, h.Send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Registration{Registration: &pb.ToolRegistration{ToolHostId: id, Tools: tools}}}))
	event, err := h.Recv()
	st.Equal(h.t, "acknowledged", event.GetRegistered() != nil, err == nil)
	return err
}

func serve(t *testing.T, s *st.Sidecar, id string, tools ...*pb.HostedTool) *host {
	t.Helper()
	h, err := offer(t, s, id, tools...)
	st.Must(t, err)
	return h
}

func (h *host) next() *pb.ServeToolsResponse {
	event, err := h.Recv()
	st.Must(h.t, err)
	return event
}

func (h *host) answer(call *pb.HostedCall, result *pb.HostedResult) {
	result.DispatchId = call.GetDispatchId()
	st.Must(h.t, h.Send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Result{Result: result}}))
}

// leave returns once the sidecar knows that the host is gone.
func (h *host) leave() {
	st.Must(h.t, h.CloseSend())
	for _, err := h.Recv(); err == nil; _, err = h.Recv() {
		continue
	}
}

func on(id string) st.CallOption { return st.In(&pb.Session{ToolHostId: id}) }

var pay = &pb.HostedTool{Name: "pay", InputSchemaJson: `{"properties": {"cents": {"type": "integer"}}}`}

func TestCallsPassTheChainAndAreAnsweredInAnyOrder(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`policy: {rules: [{tools: [pay], when: "args.cents > 100", decision: deny}]}`))
	h := serve(t, s, "", pay)
	first := s.Go("Pay", "{cents: '1'}", st.Key("k"))
	firstCall := h.next().GetCall()
	second := s.Go("pay", `{"cents": 2}`)
	h.answer(h.next().GetCall(), &pb.HostedResult{OutputJson: "not JSON"})
	st.Want(t, <-second, tool.OK, "not JSON")
	h.answer(firstCall, &pb.HostedResult{Text: "paid"})
	st.Want(t, <-first, tool.OK, "paid")
	st.Equal(t, "arguments", firstCall.GetArguments(), `{"cents":1}`)
	st.Equal(t, "key", firstCall.GetIdempotencyKey(), "k")
	st.Want(t, s.Execute("pay", `{"cents": "500"}`), tool.Refused, "policy")
}

func TestNeitherAHostNorPolicyIsGivenCredentials(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`policy: {rules: [{when: '"credentials" in session', decision: deny}]}`))
	h := serve(t, s, "", pay)
	result := s.Go("pay", "{}", st.In(&pb.Session{Credentials: map[string]string{"crm": "token-of-ann"}}))
	call := h.next().GetCall()
	st.Equal(t, "the host sees it", strings.Contains(call.String(), "token-of-ann"), false)
	h.answer(call, &pb.HostedResult{Text: "paid with token-of-ann"})
	st.Want(t, <-result, tool.OK, "paid with [REDACTED]")
}

func TestWriteIsRetriedOnlyOnTheHostsWord(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "", pay)
	result := s.Go("pay", "{}", st.Attempts(5))
	h.answer(h.next().GetCall(), &pb.HostedResult{Error: &pb.ToolError{Category: tool.RateLimit, Retryable: true}})
	h.answer(h.next().GetCall(), &pb.HostedResult{Error: &pb.ToolError{Category: tool.Network, Message: "reset", RetryAfter: durationpb.New(time.Minute)}})
	got := <-result
	st.Want(t, got, tool.Failed, "after 2 attempts: reset")
	st.Equal(t, "retry_after", got.GetError().GetRetryAfter().AsDuration(), time.Minute)
}

func TestInterruptReachesTheHostAndALateResultIsIgnored(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "", pay)
	result := s.Go("pay", "{}")
	call := h.next().GetCall()
	_, err := s.Client.Interrupt(t.Context(), &pb.InterruptRequest{})
	st.Must(t, err)
	st.Equal(t, "cancelled dispatch", h.next().GetCancel().GetDispatchId(), call.GetDispatchId())
	st.Want(t, <-result, tool.OutcomeUnknown)
	h.answer(call, &pb.HostedResult{})
	st.Must(t, h.register("", pay))
}

func TestToolsOfAnIDShadowBuiltinsOnlyInItsSessions(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "a", pay, &pb.HostedTool{Name: "counter"})
	serve(t, s, "b")
	result := s.Go("Counter", "{}", on("a"))
	h.answer(h.next().GetCall(), &pb.HostedResult{Text: "mine"})
	st.Want(t, <-result, tool.OK, "mine")
	for _, other := range []string{"", "b"} {
		st.Want(t, s.Execute("counter", "{}", on(other)), tool.OK, "run")
		st.Equal(t, "code", s.Execute("pay", "{}", on(other)).GetError().GetCode(), "tool_not_found")
	}
}

func TestShadowedBuiltinNeverRunsForAHostThatIsGoneOrUnknown(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	unavailable := func(code string) {
		t.Helper()
		result := s.Execute("counter", "{}", on("a"), st.Key("k"))
		st.Want(t, result, tool.Refused)
		st.Equal(t, "category", result.GetError().GetCategory(), tool.Unavailable)
		st.Equal(t, "code", result.GetError().GetCode(), code)
	}
	serve(t, s, "a", &pb.HostedTool{Name: "counter", NeedsApproval: true}).leave()
	unavailable("tool_host_gone")
	for i := range 256 {
		serve(t, s, fmt.Sprint(i)).leave()
	}
	unavailable("tool_host_unknown")
	serve(t, s, "a", &pb.HostedTool{Name: "counter"})
	s.Restart()
	unavailable("tool_host_unknown")
	st.Equal(t, "runs of the built-in", s.Runs("counter"), 0)
}

func TestHostThatDiesLeavesItsWriteUnknownAndItsNameFree(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	h := serve(t, s, "", pay)
	result := s.Go("pay", "{}")
	h.next()
	h.kill()
	st.Want(t, <-result, tool.OutcomeUnknown, "went away")
	st.Equal(t, "category", s.Execute("pay", "{}").GetError().GetCategory(), tool.Unavailable)
	h = serve(t, s, "", pay)
	st.Want(t, s.Execute("pay", "{}"), tool.Refused, "is held")
	result = s.Go("pay", `{"cents":2}`, st.In(&pb.Session{Id: "other"}))
	h.answer(h.next().GetCall(), &pb.HostedResult{})
	st.Want(t, <-result, tool.OK)
}

func TestNewerStreamReplacesTheOlderOfItsIDAndGetsTheRetry(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	read := &pb.HostedTool{Name: "look", ReadOnly: true}
	older := serve(t, s, "a", read)
	result := s.Go("look", "{}", on("a"), st.Attempts(2))
	older.next()
	newer := serve(t, s, "a", read)
	_, err := older.Recv()
	st.Equal(t, "the older stream's end", status.Code(err), codes.Aborted)
	newer.answer(newer.next().GetCall(), &pb.HostedResult{Text: "seen"})
	st.Want(t, <-result, tool.OK, "seen")
}

func TestNeedsApprovalHoldsForAReaderUnderAPolicyThatAllows(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {default: allow}"))
	serve(t, s, "", &pb.HostedTool{Name: "peek", ReadOnly: true, NeedsApproval: true})
	st.Want(t, s.Execute("peek", "{}"), tool.ApprovalRequired)
}

func TestBadRegistrationIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	serve(t, s, "", pay)
	for _, c := range []struct {
		tool *pb.HostedTool
		want codes.Code
	}{
		{pay, codes.AlreadyExists},
		{&pb.HostedTool{Name: "read_file"}, codes.AlreadyExists},
		{&pb.HostedTool{Name: "ToolCall"}, codes.AlreadyExists},
		{&pb.HostedTool{Name: "fine"}, codes.InvalidArgument},
		{&pb.HostedTool{Name: "a*"}, codes.InvalidArgument},
		{&pb.HostedTool{Name: "x", InputSchemaJson: "{"}, codes.InvalidArgument},
	} {
		_, err := offer(t, s, "", &pb.HostedTool{Name: "fine"}, c.tool)
		st.Equal(t, c.tool.GetName(), status.Code(err), c.want)
	}
	st.Equal(t, "code", s.Execute("fine", "{}").GetError().GetCode(), "tool_not_found")
}

func TestRuleOnAnAgentsFunctionGetsNoWarning(t *testing.T) {
	t.Parallel()
	rules := st.Config(`policy: {rules: [{tools: [pay, pya], decision: deny}]}`)
	warned := func(s *st.Sidecar, times int) {
		t.Helper()
		st.Eventually(t, "the warning", func() bool { return strings.Count(s.Logs(), `pya\" matches no`) == times })
	}

	own := st.Start(t, rules, st.With(func(o *daemon.Options) { o.ForOneAgent = true }))
	serve(t, own, "agent", pay)
	st.Want(t, own.Execute("pay", "{}", on("agent")), tool.Refused)
	warned(own, 1)
	st.Equal(t, "warnings of pay", strings.Count(own.Logs(), `pay\" matches no`), 0)

	shared := st.Start(t, rules)
	warned(shared, 1)
	serve(t, shared, "agent", pay).leave()
	shared.Restart()
	warned(shared, 2)
	st.Equal(t, "warnings of pay in two starts", strings.Count(shared.Logs(), `pay\" matches no`), 1)
}
