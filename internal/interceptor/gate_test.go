package interceptor_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func race(n int, f func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

func TestGateRefusals(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config                 string
		planning               bool
		allowed                int
		category               tool.Category
		retryable, recoverable bool
		words                  string
	}{
		"per second":  {"limits: {per_second: 2}", false, 2, tool.RateLimit, true, true, "Rate limit exceeded"},
		"per minute":  {"limits: {per_minute: 1}", false, 1, tool.RateLimit, true, true, "Rate limit exceeded"},
		"zero rate":   {"limits: {per_second: 0}", false, 0, tool.RateLimit, true, true, "Rate limit exceeded"},
		"per turn":    {"limits: {per_turn: 2}", false, 2, tool.ResourceExhausted, false, false, "Per-turn tool limit reached"},
		"per session": {"limits: {per_session: 0}", false, 0, tool.ResourceExhausted, false, false, "Session tool limit reached"},
		"planning":    {"", true, 0, tool.PlanningViolation, false, true, "read_file"},
		"deny rule":   {"policy: {rules: [{tools: [same], decision: deny, reason: By hand only.}]}", false, 0, tool.PolicyViolation, false, true, "By hand only."},
		"loop":        {"limits: {repeats: 3}", false, 3, tool.ResourceExhausted, false, true, "Change course"},
		"tool's loop": {"tools: {same: {repeats: 1}}", false, 1, tool.ResourceExhausted, false, true, "Change course"},
	} {
		t.Run(name, func(t *testing.T) {
			s := st.Start(t, st.Config(c.config), st.FrozenClock(), st.Tools(st.Tool(tool.Spec{Name: "same"}, func(context.Context, *tool.Call) (tool.Output, error) {
				return tool.Output{}, nil
			})))
			session := st.In(&pb.Session{TurnId: "1", Planning: c.planning})
			for range c.allowed {
				st.Want(t, s.Execute("same", "{}", session), tool.OK)
			}
			r := s.Execute("same", "{}", session, st.Attempts(5))
			st.Want(t, r, tool.Refused, c.words)
			e := r.GetError()
			st.Equal(t, "the message's start", strings.HasPrefix(e.GetMessage(), "Safety gateway denied execution: "), true)
			st.Equal(t, "category", e.GetCategory(), c.category)
			st.Equal(t, "retryable", e.GetRetryable(), c.retryable)
			st.Equal(t, "recoverable", e.GetRecoverable(), c.recoverable)
			st.Equal(t, "has retry_after", e.GetRetryAfter() != nil, c.category == tool.RateLimit)
			st.Equal(t, "attempts", r.GetAttempts(), 1)
			st.Equal(t, "dispatches", len(s.Record(r).GetDispatches()), 0)
			st.Equal(t, "runs", s.Runs("same"), c.allowed)
		})
	}
}

func TestRateOpensAgainAfterRetryAfter(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats(), st.Config("limits: {per_minute: 5}"), st.FrozenClock())
	race(30, func(int) { s.Execute("counter", "{}") })
	st.Equal(t, "runs", s.Runs("counter"), 5)
	st.Want(t, s.Execute("counter", "{}", st.In(&pb.Session{Id: "other"})), tool.OK)
	s.Advance(20 * time.Second)
	after := s.Execute("counter", "{}").GetError().GetRetryAfter().AsDuration()
	st.Equal(t, "retry_after", after, 40*time.Second)
	s.Advance(after)
	st.Want(t, s.Execute("counter", "{}"), tool.OK)
}

func TestBudgetsAreExactAndSurviveARestart(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats(), st.Config("limits: {per_turn: 7, per_session: 10}"))
	turn := func(id string) st.CallOption { return st.In(&pb.Session{Id: "s", TurnId: id}) }
	s.Execute("nope", "{}", turn("1"))
	s.Execute("payment", "{}", turn("1"))
	race(40, func(i int) { s.Execute("echo", fmt.Sprintf(`{"n":%d}`, i), turn("1")) })
	st.Equal(t, "runs in the first turn", s.Runs("echo"), 7)
	s.Restart()
	_, err := s.Client.CloseSession(t.Context(), &pb.CloseSessionRequest{SessionId: "s"})
	st.Must(t, err)
	st.Want(t, s.Execute("echo", "{}", turn("1")), tool.Refused, "Per-turn")
	race(40, func(int) { s.Execute("counter", "{}", turn("2")) })
	st.Equal(t, "runs in the second turn", s.Runs("counter"), 3)
}

func TestCallThatNeverReachedItsToolSpendsNothing(t *testing.T) {
	t.Parallel()
	reachable := false
	s := st.Start(t, st.FrozenClock(), st.Config("limits: {per_session: 1, per_minute: 1}"), st.Tools(
		st.Tool(tool.Spec{Name: "far", Default: tool.Ask}, func(context.Context, *tool.Call) (tool.Output, error) {
			if !reachable {
				return tool.Output{}, &tool.Error{Category: tool.Unavailable, Delivery: tool.Unsent, Message: "down"}
			}
			return tool.Output{}, nil
		})))
	s.Approve(s.Execute("far", "{}", st.Key("k")))
	st.Want(t, s.Execute("far", "{}", st.Key("k"), st.Attempts(2)), tool.Refused, "did not run")
	reachable = true
	st.Want(t, s.Execute("far", "{}", st.Key("k")), tool.OK)
}

func TestLoopCountsRefusalsAndEndsWithAnotherCall(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {repeats: 2}"))
	for _, code := range []string{"tool_not_found", "tool_not_found", "loop_detected", "loop_detected"} {
		st.Equal(t, "code", s.Execute("invented", `{"a":1}`).GetError().GetCode(), code)
	}
	st.Want(t, s.Execute("counter", "{}"), tool.OK)
	st.Equal(t, "code after another call", s.Execute("invented", `{"a":1}`).GetError().GetCode(), "tool_not_found")
}

type inspected struct {
	tool.Tool
	traits func(*tool.Call) tool.Traits
}

func (i inspected) Inspect(call *tool.Call) (tool.Traits, error) { return i.traits(call), nil }

func withTraits(spec tool.Spec, traits func(*tool.Call) tool.Traits) st.Option {
	return st.Tools(inspected{st.Tool(spec, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{}, nil }), traits})
}

func TestLoopIgnoresWhatIsMeantToBeRepeated(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats(), st.Config("limits: {repeats: 2, per_second: 20}"), st.FrozenClock(),
		withTraits(tool.Spec{Name: "poll"}, func(*tool.Call) tool.Traits { return tool.Traits{Poll: true} }))
	for _, c := range []struct {
		name   string
		option st.CallOption
		status tool.Status
	}{{"echo", st.Key("k"), tool.OK}, {"payment", st.Key(""), tool.ApprovalRequired}, {"poll", st.Key(""), tool.OK}, {"counter", st.Key(""), tool.OK}} {
		for range 5 {
			st.Want(t, s.Execute(c.name, "{}", c.option), c.status)
		}
	}
	race(20, func(int) { s.Execute("counter", "{}") })
	for range 5 {
		st.Want(t, s.Execute("echo", "{}"), tool.Refused, "Rate limit")
	}
}

func TestPastTheInFlightLimitCallsAreRefusedAndWaitersTakeNoSlot(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {in_flight: 1}"))
	waiter := s.Go("payment", "{}", st.WaitForApproval())
	pending := s.Pending()
	running := s.Go("blocker", "{}")
	<-s.Entered
	st.Equal(t, "code", s.Execute("echo", "{}").GetError().GetCode(), "overloaded")
	_, err := s.Operator.ListGrants(t.Context(), &pb.ListGrantsRequest{})
	st.Must(t, err)
	s.Gate <- struct{}{}
	st.Want(t, <-running, tool.OK)
	s.Decide(pending)
	st.Want(t, <-waiter, tool.OK)
}

func TestPolicyJudgesTheRepairedCallWithDefaults(t *testing.T) {
	t.Parallel()
	schema := `{"type":"object","properties":{"amount":{"type":"integer"},"live":{"type":"boolean","default":true}}}`
	s := st.Start(t, withTraits(tool.Spec{Name: "pay", Schema: []byte(schema)}, func(*tool.Call) tool.Traits { return tool.Traits{} }), st.Config(`
policy:
  rules:
    - {tools: [pay], decision: allow}
    - {tools: [pay], when: 'args.live && args.amount > 9007199254740992', decision: deny, reason: Too much.}
    - {when: 'session.principal == "guest" || session.labels.?tier.orValue("") == "free"', decision: ask}
    - {tools: [echo], when: 'args.force', decision: deny}
    - {tools: [payment], when: 'args.small', decision: allow}`))
	st.Want(t, s.Execute("Pay", `{amount: "9007199254740993"}`), tool.Refused, "Too much.")
	st.Want(t, s.Execute("pay", `{"amount":9007199254740992}`), tool.OK)
	st.Want(t, s.Execute("pay", `{"amount":9007199254740993,"live":false}`), tool.OK)
	st.Want(t, s.Execute("pay", `{"amount":1}`, st.In(&pb.Session{Principal: "guest"})), tool.ApprovalRequired)
	st.Want(t, s.Execute("pay", `{"amount":1}`, st.In(&pb.Session{Labels: map[string]string{"tier": "free"}})), tool.ApprovalRequired)
	st.Equal(t, "runs", s.Runs("pay"), 2)

	st.Want(t, s.Execute("echo", "{}"), tool.Refused, "could not be evaluated")
	st.Want(t, s.Execute("payment", "{}"), tool.ApprovalRequired)
	for _, word := range []string{"policy.rules[3]", "policy.rules[4]", "has(args."} {
		st.Equal(t, "the log holds "+word, strings.Contains(s.Logs(), word), true)
	}
}

func TestBrokenConfigLeavesTheOldOneInForce(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {default: deny}"))
	s.WriteConfig("policy: {default: alow}")
	st.Equal(t, "the reload fails", s.Reload() != nil, true)
	st.Want(t, s.Execute("echo", "{}"), tool.Refused)
	s.WriteConfig("policy: {default: allow}\nstore: {max_mb: 5}")
	st.Must(t, s.Reload())
	st.Want(t, s.Execute("payment", "{}"), tool.OK)
	st.Equal(t, "the log names what needs a restart", strings.Contains(s.Logs(), "keys=[store]"), true)
}
