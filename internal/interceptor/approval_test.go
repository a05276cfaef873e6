package interceptor_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type decision = func(*pb.ApproveEscalationRequest)

func scoped(scope tool.Scope, reach *pb.GrantReach) decision {
	return func(r *pb.ApproveEscalationRequest) { r.Scope, r.Reach = scope, reach }
}

func deny(r *pb.ApproveEscalationRequest) {
	r.Decision, r.Reason = pb.ApprovalDecision_APPROVAL_DECISION_DENY, "Not on a Friday."
}

func tryDecide(s *st.Sidecar, client pb.SidecarServiceClient, id string, edit ...decision) codes.Code {
	request := &pb.ApproveEscalationRequest{EscalationId: id, Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE}
	for _, f := range edit {
		f(request)
	}
	if client == nil {
		client = s.Operator
	}
	_, err := client.ApproveEscalation(context.Background(), request)
	return status.Code(err)
}

func TestApprovalRunsNothingAndCoversOneRunOfThatCall(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	r := s.Execute("payment", `{"to":"a","n":1}`, st.Attempts(3))
	st.Want(t, r, tool.ApprovalRequired, "needs an enforced operator approval decision")
	st.Equal(t, "category", r.GetError().GetCategory(), tool.PolicyViolation)
	id := r.GetEscalation().GetId()
	st.Equal(t, "the escalation of the same call", s.Execute("Payment", `{n: 1, to: "a"}`).GetEscalation().GetId(), id)
	st.Equal(t, "the agent's approval", tryDecide(s, s.Client, id), codes.PermissionDenied)

	s.Restart()
	s.Approve(r, func(r *pb.ApproveEscalationRequest) { r.DecidedBy, r.Reason = "on-call", "Expected." })
	s.Restart()
	st.Want(t, s.Execute("payment", `{"to":"b","n":1}`), tool.ApprovalRequired)
	st.Want(t, s.Execute("payment", `{"to":"a","n":1}`, st.In(&pb.Session{Id: "other"})), tool.ApprovalRequired)
	st.Want(t, s.Execute("payment", `{"to":"a","n":1}`, st.In(&pb.Session{Principal: "other"})), tool.ApprovalRequired)
	st.Equal(t, "runs before the call comes again", s.Runs("payment"), 0)

	race(20, func(int) {
		if r := s.Execute("payment", `{"to":"a","n":1}`); r.GetStatus() == tool.OK {
			e := s.Record(r).GetResult().GetEscalation()
			st.Equal(t, "the recorded decision", fmt.Sprint(e.GetDecidedBy(), " ", e.GetDecisionReason(), " ", e.GetDecideTime() != nil), "on-call Expected. true")
		}
	})
	st.Equal(t, "runs", s.Runs("payment"), 1)
}

func TestTwinsWithOneKeyShareOneApproval(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	s.Approve(s.Execute("payment", "{}", st.Key("k")))
	race(20, func(int) { st.Equal(t, "status", s.Execute("payment", "{}", st.Key("k")).GetStatus(), tool.OK) })
	st.Equal(t, "runs", s.Runs("payment"), 1)
	all, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{})
	st.Must(t, err)
	st.Equal(t, "escalations", len(all.GetEscalations()), 1)
}

func TestWaitEndsWithTheDecisionAndTheGateDecidesAgain(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	waiting := s.Go("payment", "{}", st.WaitForApproval())
	s.Decide(s.Pending())
	st.Want(t, <-waiting, tool.OK)

	waiting = s.Go("payment", `{"n":2}`, st.WaitForApproval())
	s.Decide(s.Pending(), deny)
	st.Want(t, <-waiting, tool.Refused, "Safety gateway denied execution: ", "Not on a Friday.")

	waiting = s.Go("payment", `{"n":3}`, st.WaitForApproval())
	e := s.Pending()
	s.WriteConfig("policy: {rules: [{tools: [payment], decision: deny, reason: Frozen.}]}")
	st.Must(t, s.Reload())
	s.Decide(e, scoped(tool.Always, &pb.GrantReach{WholeTool: true}))
	st.Want(t, <-waiting, tool.Refused, "Frozen.")
	st.Equal(t, "runs", s.Runs("payment"), 1)
}

func TestWaitEndsWhenItsCallerLeaves(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	ctx, leave := context.WithCancel(t.Context())
	go s.Client.ExecuteTool(ctx, st.Request("payment", "{}", st.WaitForApproval(), st.Key("k"))) //nolint:errcheck // It is cancelled.
	e := s.Pending()
	leave()
	st.Eventually(t, "the call is recorded as skipped", func() bool { return len(calls(t, s, tool.Skipped)) == 1 })
	s.Decide(e)
	st.Equal(t, "runs", s.Runs("payment"), 0)
	st.Want(t, s.Execute("payment", "{}", st.Key("k")), tool.OK)
}

func calls(t *testing.T, s *st.Sidecar, status tool.Status) []*pb.Call {
	t.Helper()
	list, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Status: status})
	st.Must(t, err)
	return list.GetCalls()
}

func TestNobodyIsAskedAboutACallThatWouldBeRefused(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {per_turn: 0}"))
	st.Want(t, s.Execute("payment", "{}", st.In(&pb.Session{TurnId: "1"})), tool.Refused)
	st.Want(t, s.Execute("payment", "{}", st.In(&pb.Session{Planning: true})), tool.Refused)
	all, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{})
	st.Must(t, err)
	st.Equal(t, "escalations", len(all.GetEscalations()), 0)
}

func TestEscalationsDenialsAndOnceGrantsLastForTheTTL(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("approval: {ttl: 1h, max_pending: 1}"), st.FrozenClock())
	denied := s.Execute("payment", `{"n":1}`)
	s.Approve(denied, deny)
	s.Approve(s.Execute("payment", `{"n":2}`))
	pending := s.Execute("payment", `{"n":3}`).GetEscalation().GetId()
	st.Equal(t, "past the cap", s.Execute("payment", `{"n":4}`).GetError().GetCode(), "too_many_escalations")
	s.Advance(59 * time.Minute)
	st.Want(t, s.Execute("payment", `{"n":1}`), tool.Refused, "Not on a Friday.")

	s.Advance(time.Minute)
	st.Equal(t, "a late decision", tryDecide(s, nil, pending), codes.FailedPrecondition)
	got, err := s.Client.GetEscalation(t.Context(), &pb.GetEscalationRequest{EscalationId: pending})
	st.Must(t, err)
	st.Equal(t, "state", got.GetEscalation().GetState(), tool.Expired)
	s.Approve(s.Execute("payment", `{"n":1}`), deny)
	st.Want(t, s.Execute("payment", `{"n":2}`), tool.ApprovalRequired)
	st.Equal(t, "runs", s.Runs("payment"), 0)
}

func TestSameDecisionTwiceIsHarmlessAndAnotherIsRefused(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	id := s.Execute("payment", "{}").GetEscalation().GetId()
	st.Equal(t, "no decision", tryDecide(s, nil, id, func(r *pb.ApproveEscalationRequest) { r.Decision = 0 }), codes.InvalidArgument)
	st.Equal(t, "a widened once", tryDecide(s, nil, id, scoped(tool.Once, &pb.GrantReach{WholeTool: true})), codes.InvalidArgument)
	st.Equal(t, "an unknown id", tryDecide(s, nil, "esc-none"), codes.NotFound)
	st.Equal(t, "the first", tryDecide(s, nil, id), codes.OK)
	st.Want(t, s.Execute("payment", "{}"), tool.OK)
	st.Equal(t, "the same", tryDecide(s, nil, id), codes.OK)
	st.Equal(t, "a denial", tryDecide(s, nil, id, deny), codes.FailedPrecondition)
	st.Equal(t, "another scope", tryDecide(s, nil, id, scoped(tool.Always, nil)), codes.FailedPrecondition)
	st.Want(t, s.Execute("payment", "{}"), tool.ApprovalRequired)
}

func TestStandingGrantsEndWithTheSessionOrWhenRevoked(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	other := st.In(&pb.Session{Id: "other", Principal: "p"})
	s.Approve(s.Execute("payment", `{"n":1}`), scoped(tool.ForSession, nil))
	always := s.Approve(s.Execute("payment", `{"n":2}`), scoped(tool.Always, nil)).GetGrant()
	for range 2 {
		st.Want(t, s.Execute("payment", `{"n":1}`), tool.OK)
		st.Equal(t, "another session's escalation is shown", s.Execute("payment", `{"n":2}`, other).GetEscalation() != nil, false)
	}
	st.Want(t, s.Execute("payment", `{"n":1}`, other), tool.ApprovalRequired)
	_, err := s.Client.CloseSession(t.Context(), &pb.CloseSessionRequest{})
	st.Must(t, err)
	st.Want(t, s.Execute("payment", `{"n":1}`), tool.ApprovalRequired)
	grants, err := s.Operator.ListGrants(t.Context(), &pb.ListGrantsRequest{})
	st.Must(t, err)
	st.Equal(t, "grants", fmt.Sprint(grants.GetGrants()), fmt.Sprint([]*pb.Grant{always}))
	_, err = s.Operator.RevokeGrant(t.Context(), &pb.RevokeGrantRequest{GrantId: always.GetId()})
	st.Must(t, err)
	st.Want(t, s.Execute("payment", `{"n":2}`), tool.ApprovalRequired)
	st.Equal(t, "runs", s.Runs("payment"), 4)
}

func TestWidenedGrantCoversEveryCommandAndAGuardOnlyIfItSaysSo(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withTraits(tool.Spec{Name: "sh", Default: tool.Ask, Cosmetic: []string{"why"}}, func(call *tool.Call) tool.Traits {
		var a struct{ Cmd, Out string }
		_ = call.Decode(&a)
		return tool.Traits{Shell: &tool.Shell{Line: a.Cmd}, LeavesGuard: a.Out}
	}))
	run := func(cmd, out string) *pb.ToolResult {
		return s.Execute("sh", fmt.Sprintf(`{"cmd":%q,"out":%q}`, cmd, out))
	}
	s.Approve(s.Execute("sh", `{"cmd":"ls","why":"a"}`))
	st.Want(t, s.Execute("sh", `{"cmd":"ls","why":"b"}`), tool.OK)

	s.Approve(run("go test", ""), scoped(tool.ForSession, &pb.GrantReach{CommandPrefix: []string{"go", "test"}}))
	st.Want(t, run("go test ./a && timeout 5 go test ./b", ""), tool.OK)
	for _, line := range []string{"go test; rm x", "go test $(rm x)", "go test | sh", "go tests", "go test $X", "sudo go test"} {
		st.Want(t, run(line, ""), tool.ApprovalRequired)
	}
	s.Approve(run("go test", "the sandbox"), scoped(tool.ForSession, &pb.GrantReach{CommandPrefix: []string{"go"}, LeaveGuard: true}))
	st.Want(t, run("go get", "the sandbox"), tool.OK)
	st.Want(t, run("go env > ~/.profile", "the sandbox"), tool.ApprovalRequired)
	s.Approve(run("make", ""), scoped(tool.ForSession, &pb.GrantReach{WholeTool: true}))
	st.Want(t, run("anything $X", ""), tool.OK)
	st.Want(t, run("make", "the sandbox"), tool.ApprovalRequired)
}

func TestWatchGivesPendingFirstAndThenEveryChange(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	s.Approve(s.Execute("payment", `{"n":-1}`))
	first := s.Execute("payment", `{"n":0}`)
	watch, err := s.Operator.WatchEscalations(t.Context(), &pb.WatchEscalationsRequest{})
	st.Must(t, err)
	next := func() string {
		event, err := watch.Recv()
		st.Must(t, err)
		return fmt.Sprint(event.GetEscalation().GetArguments(), event.GetEscalation().GetState())
	}
	st.Equal(t, "the first event", next(), fmt.Sprint(`{"n":0}`, tool.Pending))
	s.Approve(first, deny)
	want := []string{fmt.Sprint(`{"n":0}`, tool.Denied)}
	for i := 1; i <= 40; i++ {
		arguments := fmt.Sprintf(`{"n":%d}`, i)
		s.Approve(s.Execute("payment", arguments))
		want = append(want, fmt.Sprint(arguments, tool.Pending), fmt.Sprint(arguments, tool.Approved))
	}
	for _, event := range want {
		st.Equal(t, "event", next(), event)
	}

	request, seen := &pb.ListEscalationsRequest{State: tool.Approved, PageSize: 7}, 0
	for more := true; more; more = request.GetPageToken() != "" {
		page, err := s.Operator.ListEscalations(t.Context(), request)
		st.Must(t, err)
		seen, request.PageToken = seen+len(page.GetEscalations()), page.GetNextPageToken()
	}
	st.Equal(t, "approved escalations over all pages", seen, 41)
}

func TestGetEscalationGivesLongArgumentsWhole(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	arguments := `{"a":"` + strings.Repeat("x", 100<<10) + `"}`
	e := s.Execute("payment", arguments).GetEscalation()
	got, err := s.Client.GetEscalation(t.Context(), &pb.GetEscalationRequest{EscalationId: e.GetId()})
	st.Must(t, err)
	st.Equal(t, "cut in the result and whole here", e.GetArgumentsTruncated() && got.GetEscalation().GetArguments() == arguments, true)
}

// The model holds, for each session and call, how many runs the operator has paid for and when they lapse.
func TestNoRunWithoutAGrantUnderRacesExpiryAndRestarts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := st.Start(t, st.FrozenClock(), st.Config("approval: {ttl: 1h}\nlimits: {per_second: unlimited, repeats: unlimited}"))
		credit, counted := map[string][]time.Time{}, 0
		for range 60 {
			pending, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{State: tool.Pending})
			st.Must(t, err)
			var acts []func()
			for range 6 {
				session, arguments := &pb.Session{Id: fmt.Sprint(r.IntN(2)), Principal: fmt.Sprint(r.IntN(2))}, fmt.Sprintf(`{"n":%d}`, r.IntN(2))
				acts = append(acts, func() { s.Execute("payment", arguments, st.In(session)) }, func() { s.Execute("payment", arguments, st.In(session)) })
			}
			for _, e := range pending.GetEscalations() {
				switch r.IntN(8) {
				case 0:
					acts = append(acts, func() { tryDecide(s, nil, e.GetId(), deny) })
				case 1, 2, 3:
					who := e.GetSession().GetId() + e.GetSession().GetPrincipal() + e.GetArguments()
					credit[who] = append(credit[who], s.Now().Add(time.Hour))
					acts = append(acts, func() { tryDecide(s, nil, e.GetId()) }, func() { tryDecide(s, nil, e.GetId()) })
				}
			}
			r.Shuffle(len(acts), func(i, j int) { acts[i], acts[j] = acts[j], acts[i] })
			race(len(acts), func(i int) { acts[i]() })
			for _, call := range s.Seen("payment")[counted:] {
				who := call.Session.ID + call.Session.Principal + string(call.Arguments)
				for len(credit[who]) > 0 && !credit[who][0].After(s.Now()) {
					credit[who] = credit[who][1:]
				}
				if len(credit[who]) == 0 {
					t.Fatalf("seed %d: %s ran without a grant", seed, who)
				}
				credit[who], counted = credit[who][1:], counted+1
			}
			if s.Advance(time.Duration(r.IntN(40)) * time.Minute); r.IntN(10) == 0 {
				s.Restart()
			}
		}
		if counted < 20 {
			t.Errorf("seed %d: only %d runs, so the test shows little", seed, counted)
		}
	}
}
