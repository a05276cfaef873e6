package interceptor_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func runScript(s *st.Sidecar, code string, options ...st.CallOption) *pb.ToolResult {
	return s.Execute("run_script", fmt.Sprintf(`{"code": %q}`, code), options...)
}

// refunds refunds the orders 1 to 6 one after the other, and gives the fifth a note.
func refunds(note string) string {
	return fmt.Sprintf(`for (const order of [1, 2, 3, 4, 5, 6]) await tools.refund(order == 5 ? {order, note: %q} : {order})`, note)
}

func (b *bank) counts() string {
	return fmt.Sprint(b.count(1), b.count(2), b.count(3), b.count(4), b.count(5), b.count(6))
}

func all(result *pb.ToolResult) decision {
	return func(r *pb.ApproveEscalationRequest) {
		for _, e := range result.GetEscalations()[1:] {
			r.MoreEscalationIds = append(r.MoreEscalationIds, e.GetId())
		}
	}
}

func TestMendedScriptDoesNotPayAgainUntilOneHasFinished(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	st.Want(t, runScript(s, refunds("decline")), tool.Failed, "declined", "4 OK, 1 FAILED", `refund {"order":4}`, "does not act again")
	s.Advance(time.Hour)
	s.Restart()
	st.Equal(t, "a plain call is replayed", s.Execute("refund", `{"order": 2}`).GetReplayed(), true)
	st.Want(t, s.Execute("refund", `{"order": 9}`), tool.OK)
	st.Want(t, runScript(s, refunds("")), tool.OK, "6 OK. 4 of them did not run")
	st.Equal(t, "paid", b.counts(), "1 1 1 1 1 1")
	st.Want(t, runScript(s, refunds("")), tool.OK)
	st.Equal(t, "paid after a script that finished", b.counts(), "2 2 2 2 2 2")
}

func TestUnknownOutcomeStopsAScriptAndEveryRerun(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	const stubborn = `await Promise.allSettled([1, 2, 3, 4, 5, 6].map(order => tools.refund(order == 5 ? {order, note: "lose"} : {order})))`
	st.Want(t, runScript(s, stubborn), tool.OutcomeUnknown, "4 OK")
	wantCode(t, runScript(s, stubborn), "earlier_outcome_unknown")
	st.Equal(t, "calls to settle", unresolved(t, s), 1)
	for _, call := range calls(t, s, tool.OutcomeUnknown) {
		if call.GetResult().GetTool() == "refund" {
			resolve(t, s, call.GetResult(), tool.Applied)
		}
	}
	st.Want(t, runScript(s, stubborn+"; throw 1"), tool.Failed, "6 OK")
	s.Advance(time.Hour)
	st.Want(t, runScript(s, stubborn), tool.OK)
	st.Equal(t, "paid", b.counts(), "1 1 1 1 1 1")
}

func TestScriptThatNobodyHeardFinishIsNotPaidAgain(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	const code = `await tools.counter(); await tools.slow_reader()`
	first := runScript(s, code, yieldSoon)
	st.Want(t, first, tool.Running)
	close(s.Gate)
	st.Eventually(t, "it ends", func() bool { return s.Record(first).GetResult().GetStatus() == tool.OK })
	st.Want(t, s.Execute("counter", "{}"), tool.OK, "run 1")
	st.Want(t, waitCall(s, first, 0), tool.OK)
	st.Want(t, s.Execute("counter", "{}"), tool.OK, "run 2")
}

func TestCallsThatAScriptStartsTogetherAskTogether(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {per_second: unlimited}\napproval: {max_pending: 2}"))
	const code = `await tools.counter(); await Promise.all(Array.from({length: 130}, (_, n) => tools.payment({n, at: new Date(), luck: Math.random()})))`
	options := []st.CallOption{st.Key("k"), st.In(&pb.Session{TurnId: "t"})}
	first := runScript(s, code, options...)
	st.Want(t, first, tool.ApprovalRequired, "130 of its calls")
	st.Equal(t, "escalations", len(first.GetEscalations()), 130)
	st.Equal(t, "their parent", first.GetEscalations()[129].GetParentExecutionId(), first.GetExecutionId())
	st.Equal(t, "when it is sent again", runScript(s, code, options...).GetEscalations()[129].GetId(), first.GetEscalations()[129].GetId())
	wantCode(t, s.Execute("payment", "{}"), "too_many_escalations")

	unknown := func(r *pb.ApproveEscalationRequest) { r.MoreEscalationIds = append(r.MoreEscalationIds, "esc-none") }
	st.Equal(t, "a list with a bad id", tryDecide(s, s.Operator, first.GetEscalation().GetId(), all(first), unknown), codes.NotFound)
	st.Want(t, runScript(s, code, options...), tool.ApprovalRequired, "130 of its calls")

	s.Approve(first, all(first))
	s.Restart()
	done := runScript(s, code, options...)
	st.Want(t, done, tool.OK, "131 OK")
	st.Equal(t, "the key replays", runScript(s, code, options...).GetExecutionId(), done.GetExecutionId())
	st.Equal(t, "runs", fmt.Sprint(s.Runs("counter"), s.Runs("payment")), "1 130")
	children, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{ParentExecutionId: done.GetExecutionId(), PageSize: 500})
	st.Must(t, err)
	st.Equal(t, "calls under it", len(children.GetCalls()), 130)
}

func TestScriptThatWaitsShowsItsWholeGroupAtOnce(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	result := s.Go("run_script", `{"code": "return (await Promise.allSettled([1, 2, 3].map(n => tools.payment({n})))).map(r => r.reason?.code ?? r.value)"}`, st.WaitForApproval())
	s.Pending()
	listed, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{})
	st.Must(t, err)
	e := listed.GetEscalations()
	st.Equal(t, "pending", len(e), 3)
	s.Decide(e[1], deny)
	s.Decide(e[0], func(r *pb.ApproveEscalationRequest) { r.MoreEscalationIds = []string{e[2].GetId()} })
	st.Want(t, <-result, tool.OK, `["run 1","approval_denied","run 2"]`)
}

func TestCallsOfABatchAskTogether(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("approval: {max_pending: 1}"))
	request := batchOf("payment", `{"n":1}`, "counter", "{}", "payment", `{"n":2}`)
	request.IdempotencyKey = "b"
	results := startBatch(t, s, request).want(tool.ApprovalRequired, tool.Skipped, tool.ApprovalRequired)
	first, second := results[0].GetEscalation(), results[2].GetEscalation()
	st.Equal(t, "one group", first.GetParentExecutionId() != "" && first.GetParentExecutionId() == second.GetParentExecutionId(), true)
	s.Decide(first, func(r *pb.ApproveEscalationRequest) { r.MoreEscalationIds = []string{second.GetId()} })
	startBatch(t, s, request).want(tool.OK, tool.OK, tool.OK)
}

func TestScriptThatStraysFromItsRecordStops(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {rules: [{tools: [echo], decision: deny}]}"))
	const code = `const denied = await tools.echo().then(() => false, () => true); await tools.counter({denied}); await tools.payment()`
	s.Approve(runScript(s, code, st.Key("k")))
	s.WriteConfig("")
	s.Restart()
	st.Want(t, runScript(s, code, st.Key("k")), tool.Failed, "had made another call")
	st.Equal(t, "runs", s.Runs("counter")+s.Runs("payment"), 1)
}

func TestEveryGuardHoldsInsideAScript(t *testing.T) {
	t.Parallel()
	const code = `await tools.echo(); for (const n of [1, 2, 3]) await tools.counter({n})`
	for name, c := range map[string]struct {
		config  string
		session *pb.Session
		want    tool.Status
		words   string
		runs    int
	}{
		"a rule":              {"policy: {rules: [{tools: [counter], when: 'args.n > 1', decision: deny}]}", nil, tool.Failed, "policy_denied", 1},
		"the default":         {"policy: {default: deny}", nil, tool.Failed, "1 REFUSED", 0},
		"a rule on scripts":   {"policy: {rules: [{tools: [run_script], decision: ask}]}", nil, tool.ApprovalRequired, "run_script needs", 0},
		"planning":            {"", &pb.Session{Planning: true}, tool.Failed, "1 OK, 1 REFUSED", 0},
		"scope":               {"", &pb.Session{DisabledTools: []string{"counter"}}, tool.Failed, "tool_not_available", 0},
		"a written per_turn":  {"limits: {per_turn: 4}", &pb.Session{TurnId: "t"}, tool.Failed, "turn_limit", 2},
		"per_session":         {"limits: {per_session: 3}", nil, tool.Failed, "session_limit", 1},
		"a quota":             {"quotas: [{name: q, tools: [counter], max: 2, window: 1h}]", nil, tool.Failed, "quota_exceeded", 2},
		"a rate, which paces": {"limits: {per_second: 4}", nil, tool.OK, "4 OK", 3},
		"flow":                {"flow: {mode: strict}", nil, tool.ApprovalRequired, "1 of its calls", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := st.Start(t, st.Config(c.config))
			st.Want(t, runScript(s, code, st.In(c.session)), c.want, c.words)
			st.Equal(t, "runs", s.Runs("counter"), c.runs)
		})
	}
}

func TestCopyOfAScriptInOneMessagePaysNothing(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	const script = `{"code": "await tools.counter()"}`
	startBatch(t, s, batchOf("run_script", script, "run_script", script)).want(tool.OK, tool.Failed)
	st.Equal(t, "runs", s.Runs("counter"), 1)
}

func TestApproverDecidesAListOnlyIfAllOfItIsTheirs(t *testing.T) {
	t.Parallel()
	s, lead, _ := team(t, `when: "args.n <= 10"`, "")
	const code = `await Promise.all([1, 11].map(n => tools.payment({n})))`
	asked := runScript(s, code)
	st.Equal(t, "the decision", tryDecide(s, lead, asked.GetEscalation().GetId(), all(asked)), codes.PermissionDenied)
	st.Want(t, runScript(s, code), tool.ApprovalRequired, "2 of its calls")
}

func TestScriptsThatRaceInOneSessionPayOnce(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	var racing []<-chan *pb.ToolResult
	for n := range 8 {
		racing = append(racing, s.Go("run_script", fmt.Sprintf(`{"code": %q}`, fmt.Sprint(refunds(""), "; throw ", n))))
	}
	for _, result := range racing {
		st.Want(t, <-result, tool.Failed, "6 OK")
	}
	st.Equal(t, "paid", b.counts(), "1 1 1 1 1 1")
}

func TestFailedScriptsWritesAreReplayedOnlyInItsSession(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	const failing = `{"code": "await tools.counter({}); throw 1"}`
	for range 2 {
		st.Want(t, s.Execute("run_script", failing, in("a", "")), tool.Failed)
	}
	st.Equal(t, "runs in one session", s.Runs("counter"), 1)
	st.Want(t, s.Execute("counter", "{}", in("b", "")), tool.OK)
	st.Want(t, s.Execute("run_script", `{"code": "await tools.counter({})"}`, in("a", "")), tool.OK)
	st.Equal(t, "runs in two", s.Runs("counter"), 2)
	st.Want(t, s.Execute("counter", "{}", in("a", "")), tool.OK)
	st.Equal(t, "runs once a script has finished", s.Runs("counter"), 3)
}
