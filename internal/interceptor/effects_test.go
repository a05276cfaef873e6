package interceptor_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// bank is a payment service that does not deduplicate. A refund with "lose" in its note is made, and
// one with "drop" is not; neither is answered.
type bank struct {
	mu     sync.Mutex
	paid   map[int]int
	broken atomic.Bool
}

func (b *bank) count(order int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.paid[order]
}

func startBank(t *testing.T, config string) (*st.Sidecar, *bank) {
	t.Helper()
	b := &bank{paid: map[int]int{}}
	type args struct {
		Order int
		Note  string
	}
	var dropped atomic.Bool
	refund := tool.Func(tool.Spec{Name: "refund", Default: tool.Allow}, func(_ context.Context, _ *tool.Call, a args) (tool.Output, error) {
		if a.Note == "decline" {
			return tool.Output{}, tool.Invalid("declined")
		}
		if a.Note == "drop" && !dropped.Swap(true) {
			return tool.Output{}, io.ErrUnexpectedEOF
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.paid[a.Order]++
		if a.Note == "lose" {
			return tool.Output{}, io.ErrUnexpectedEOF
		}
		return tool.Output{Text: "paid"}, nil
	})
	find := tool.Func(tool.Spec{Name: "find_refund", ReadOnly: true}, func(_ context.Context, _ *tool.Call, a args) (tool.Output, error) {
		if b.broken.Load() {
			return tool.Output{}, tool.Invalid("down")
		}
		return tool.Output{JSON: fmt.Appendf(nil, `{"found":%t}`, b.count(a.Order) > 0)}, nil
	})
	return st.Start(t, st.FrozenClock(), st.Config("limits: {per_second: unlimited}\n"+config), st.Tools(refund, find)), b
}

const (
	lost    = `{"order": 1, "note": "lose"}`
	dropped = `{"order": 1, "note": "drop"}`
	holding = "effects: {hold_repeats: true}\n"
)

func wantCode(t *testing.T, r *pb.ToolResult, code string) {
	t.Helper()
	st.Equal(t, "the code of "+r.GetText(), r.GetError().GetCode(), code)
}

func resolve(t *testing.T, s *st.Sidecar, r *pb.ToolResult, outcome tool.Outcome) *pb.Call {
	t.Helper()
	response, err := s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: r.GetExecutionId(), Outcome: outcome, Text: "re_81", Reason: "seen", DecidedBy: "ana"})
	st.Must(t, err)
	return response.GetCall()
}

func unresolved(t *testing.T, s *st.Sidecar) int {
	t.Helper()
	page, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Unresolved: true})
	st.Must(t, err)
	return len(page.GetCalls())
}

func TestRepeatOfAnUnknownWriteIsHeldOnlyWhereThatIsAskedFor(t *testing.T) {
	s, b := startBank(t, "")
	held := st.In(&pb.Session{HoldRepeats: true})
	first := s.Execute("refund", lost, st.Key("a"))
	st.Want(t, first, tool.OutcomeUnknown)
	s.Restart()
	st.Want(t, s.Execute("Refund", "{note: 'lose', order: 1}", held), tool.Refused, first.GetExecutionId(), "same call")
	wantCode(t, s.Execute("refund", `{"order": 1, "note": "again"}`, held), "earlier_outcome_unknown")
	st.Want(t, s.Execute("counter", "{}", held), tool.OK)
	st.Want(t, s.Execute("refund", `{"order": 2}`, st.In(&pb.Session{Id: "other", HoldRepeats: true})), tool.OK)
	s.Advance(10 * time.Minute)
	st.Want(t, s.Execute("refund", `{"order": 3}`, held), tool.OK)
	s.Advance(1000 * time.Hour)
	st.Must(t, s.Store.Prune(t.Context()))
	for range 10 {
		wantCode(t, s.Execute("refund", lost, held), "earlier_outcome_unknown")
	}
	st.Want(t, s.Execute("refund", lost, st.Key("a")), tool.OutcomeUnknown)
	st.Equal(t, "payments", b.count(1), 1)
	s.Execute("refund", lost)
	st.Equal(t, "payments once a caller repeats without the hold", b.count(1), 2)
}

func TestIdempotentToolIsNotHeld(t *testing.T) {
	s, b := startBank(t, holding+"tools: {refund: {idempotent: true}}")
	s.Execute("refund", lost)
	st.Want(t, s.Execute("refund", `{"order": 1}`), tool.OK)
	st.Equal(t, "runs", b.count(1), 2)
}

func TestAppliedCallAnswersItsKeyAndItsRepeat(t *testing.T) {
	s, b := startBank(t, holding)
	first := s.Execute("refund", lost, st.Key("a"))
	_, err := s.Client.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: first.GetExecutionId(), Outcome: tool.Applied})
	st.Equal(t, "for the agent", status.Code(err), codes.PermissionDenied)
	st.Equal(t, "unresolved", unresolved(t, s), 1)
	resolve(t, s, first, tool.Applied)
	r := resolve(t, s, first, tool.Applied).GetResolution()
	st.Equal(t, "who, why and when", fmt.Sprint(r.GetDecidedBy(), r.GetReason(), r.GetDecideTime().AsTime().Equal(s.Now())), "anaseentrue")
	_, err = s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: first.GetExecutionId(), Outcome: tool.NotApplied})
	st.Equal(t, "the other outcome", status.Code(err), codes.FailedPrecondition)

	st.Want(t, s.Execute("refund", `{"order": 1, "note": "reworded"}`), tool.Refused, "did take effect")
	for _, key := range []string{"b", "a", ""} {
		again := s.Execute("refund", lost, st.Key(key))
		st.Want(t, again, tool.OK, "re_81")
		st.Equal(t, "replayed", again.GetReplayed(), true)
	}
	other := s.Execute("refund", `{"order": 2}`)
	st.Want(t, other, tool.OK)
	_, err = s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: other.GetExecutionId(), Outcome: tool.NotApplied})
	st.Equal(t, "a call that is not unknown", status.Code(err), codes.FailedPrecondition)
	st.Equal(t, "payments and unresolved", fmt.Sprint(b.count(1), unresolved(t, s)), "1 0")
}

func TestCallThatWasNotAppliedIsDoneAgainOnce(t *testing.T) {
	for _, keys := range [][]string{{"a", "b"}, {"b", "a"}} {
		s, b := startBank(t, holding)
		resolve(t, s, s.Execute("refund", dropped, st.Key("a")), tool.NotApplied)
		for _, key := range keys {
			st.Want(t, s.Execute("refund", dropped, st.Key(key)), tool.OK, "paid")
		}
		st.Equal(t, "payments", b.count(1), 1)
	}
}

func TestOfIdenticalWritesInOneMessageTheFirstRuns(t *testing.T) {
	s, b := startBank(t, holding)
	for i, concurrency := range []pb.BatchConcurrency{pb.BatchConcurrency_BATCH_CONCURRENCY_SEQUENTIAL, pb.BatchConcurrency_BATCH_CONCURRENCY_ALL} {
		same := fmt.Sprintf(`{"order": %d}`, i)
		request := batchOf("refund", same, "echo", "{}", "echo", "{}", "Refund", fmt.Sprintf("{order: %d}", i), "tool_call", envelope("refund", same))
		request.Concurrency, request.IdempotencyKey = concurrency, same
		for range 2 {
			wantCode(t, startBatch(t, s, request).want(tool.OK, tool.OK, tool.OK, tool.Refused, tool.Refused)[3], "duplicate_in_message")
		}
		st.Equal(t, "payments", b.count(i), 1)
		st.Want(t, s.Execute("refund", same), tool.OK)
	}
}

func TestWriteThatComesWhileItsTwinRunsWaitsForIt(t *testing.T) {
	s := st.Start(t, st.Config(holding))
	first := s.Go("blocker", "{}", st.Key("a"))
	<-s.Entered
	second := s.Go("blocker", "{}", st.Key("b"))
	interrupt(t, s, "a")
	st.Want(t, <-first, tool.OutcomeUnknown)
	wantCode(t, <-second, "earlier_outcome_unknown")
	st.Equal(t, "runs", s.Runs("blocker"), 1)
}

func TestCallsWithOneEffectKeyAreOneEffect(t *testing.T) {
	s, b := startBank(t, "tools: {refund: {effect_key: string(args.order), effect_window: 1h}}")
	in := func(session, principal string) st.CallOption {
		return st.In(&pb.Session{Id: session, Principal: principal})
	}
	st.Want(t, s.Execute("refund", `{"order": 1, "note": "decline"}`, in("a", "ana")), tool.Failed)
	race(16, func(i int) {
		st.Want(t, s.Execute("refund", `{"order": 1}`, in(fmt.Sprint(i), "ana")), tool.OK, "paid")
	})
	s.Restart()
	st.Equal(t, "replayed", s.Execute("refund", `{"order": 1}`, in("b", "ana")).GetReplayed(), true)
	wantCode(t, s.Execute("refund", `{"order": 1, "note": "more"}`, in("b", "ana")), "effect_exists")
	wantCode(t, s.Execute("refund", `{}`, in("b", "ana")), "effect_key_failed")
	st.Equal(t, "payments", b.count(1), 1)
	st.Want(t, s.Execute("refund", `{"order": 1}`, in("b", "ben")), tool.OK)
	s.Advance(time.Hour)
	st.Want(t, s.Execute("refund", `{"order": 1}`, in("b", "ana")), tool.OK)
	st.Equal(t, "payments for another principal and after the window", b.count(1), 3)

	first := s.Execute("refund", `{"order": 2, "note": "drop"}`, in("a", "ana"))
	s.Advance(2 * time.Hour)
	wantCode(t, s.Execute("refund", `{"order": 2, "note": "drop"}`, in("c", "ana")), "earlier_outcome_unknown")
	wantCode(t, s.Execute("refund", `{"order": 2}`, in("c", "ana")), "earlier_outcome_unknown")
	resolve(t, s, first, tool.NotApplied)
	st.Want(t, s.Execute("refund", `{"order": 2}`, in("c", "ana")), tool.OK)
}

func TestEffectIDIsStableForAKeyAndDiffersBetweenSessions(t *testing.T) {
	s := st.Start(t, failing(tool.Spec{}, 1, tool.Error{Category: tool.Network, Delivery: tool.Unreached}))
	s.Execute("flaky", "{}", st.Key("refund-1"), st.Attempts(2))
	s.Execute("flaky", "{}", st.Key("refund-1"), st.Attempts(1), st.In(&pb.Session{Id: "other"}))
	seen := s.Seen("flaky")
	st.Equal(t, "set, kept, shared", fmt.Sprint(seen[0].EffectID != "", seen[0].EffectID == seen[1].EffectID, seen[0].EffectID == seen[2].EffectID), "true true false")
}

const verifying = holding + `tools: {refund: {timeout: 30s, verify: {tool: find_refund, arguments: '{"order": args.order}', applied: output.found, delay: 1m}}}`

func TestVerifySettlesAnAppliedCallBeforeItsCallerIsAnswered(t *testing.T) {
	s, b := startBank(t, verifying)
	r := s.Execute("refund", lost, st.In(&pb.Session{DisabledTools: []string{"find_refund"}}))
	st.Want(t, r, tool.OK, "took effect")
	st.Equal(t, "settled by", s.Record(r).GetResolution().GetDecidedBy(), "verify")
	st.Equal(t, "payments", b.count(1), 1)
}

func TestResumedCallIsNotDoneAgainOnceARewordedOneHasMadeItsEffect(t *testing.T) {
	for _, c := range []struct {
		between, want string
	}{
		{`{"order": 1, "note": "reworded"}`, "took effect through a later call"},
		{`{"order": 1, "note": "lose"}`, "took effect through a later call"},
		{`{"order": 2}`, "paid"},
	} {
		for _, key := range []string{"a", "b"} {
			s, b := startBank(t, verifying)
			first := s.Execute("refund", dropped, st.Key("a"))
			s.Advance(2 * time.Minute)
			st.Want(t, s.Execute("refund", c.between), tool.OK)
			b.broken.Store(true)
			wantCode(t, s.Execute("refund", dropped, st.Key(key)), "earlier_outcome_unknown")
			b.broken.Store(false)
			for range 2 {
				st.Want(t, s.Execute("refund", dropped, st.Key(key)), tool.OK, c.want)
			}
			st.Equal(t, "payments after "+c.between, b.count(1), 1)
			st.Equal(t, "the first call's record", s.Record(first).GetResolution().GetOutcome(), tool.NotApplied)
		}
	}
}

func TestVerifyBelievesNoOnlyAfterTheDelayAndAnErrorNever(t *testing.T) {
	s, b := startBank(t, verifying)
	st.Want(t, s.Execute("refund", dropped), tool.OutcomeUnknown)
	s.Advance(89 * time.Second)
	wantCode(t, s.Execute("refund", dropped), "earlier_outcome_unknown")
	b.broken.Store(true)
	s.Advance(time.Hour)
	wantCode(t, s.Execute("refund", dropped), "earlier_outcome_unknown")
	b.broken.Store(false)
	s.Restart()
	st.Eventually(t, "it is settled with nobody asking", func() bool { return unresolved(t, s) == 0 })
	st.Want(t, s.Execute("refund", dropped), tool.OK, "paid")
	st.Equal(t, "payments", b.count(1), 1)
}

func TestToolThatMayWriteCannotVerify(t *testing.T) {
	s, _ := startBank(t, `tools: {refund: {verify: {tool: counter, applied: 'true'}}}`)
	st.Want(t, s.Execute("refund", lost), tool.OutcomeUnknown)
	st.Equal(t, "runs", s.Runs("counter"), 0)
}

// verifiedBy starts a sidecar whose tool "pay" always loses its answer, and is verified by the tool "look".
func verifiedBy(t *testing.T, applied string, look func(*tool.Call) string) *st.Sidecar {
	t.Helper()
	pay := st.Tool(tool.Spec{Name: "pay", Default: tool.Allow}, func(context.Context, *tool.Call) (tool.Output, error) {
		return tool.Output{}, io.ErrUnexpectedEOF
	})
	looker := st.Tool(tool.Spec{Name: "look", ReadOnly: true}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
		return tool.Output{Text: look(call)}, nil
	})
	return st.Start(t, st.FrozenClock(), st.Tools(pay, looker), st.Config(fmt.Sprintf("%stools: {pay: {verify: {tool: look, applied: %q}}}", holding, applied)))
}

func TestVerifyReadsAllOfALongOutput(t *testing.T) {
	others := strings.Repeat(`"another", `, 20_000)
	for applied, output := range map[string]string{
		`output.contains("re_81")`: others + "re_81" + others,
		`"re_81" in output`:        "[" + others + `"re_81", ` + others + `""]`,
	} {
		s := verifiedBy(t, applied, func(*tool.Call) string { return output })
		st.Want(t, s.Execute("pay", "{}"), tool.OK, "took effect")
	}
}

func TestVerifyHasTheCallersCredentials(t *testing.T) {
	s := verifiedBy(t, "output", func(call *tool.Call) string { return fmt.Sprint(call.Session.Credentials["bank"] != "") })
	st.Want(t, s.Execute("pay", "{}", st.In(&pb.Session{Credentials: map[string]string{"bank": "token-of-the-user"}})), tool.OK, "took effect")
}

func TestVerifyBelievesNoComparisonWithARedactedArgument(t *testing.T) {
	s := verifiedBy(t, "output.contains(args.card)", func(*tool.Call) string { return "paid by card-of-the-user" })
	const arguments = `{"card": "card-of-the-user"}`
	s.Execute("pay", arguments, st.In(&pb.Session{Id: "s", Credentials: map[string]string{"card": "card-of-the-user"}}))
	s.Advance(time.Hour)
	wantCode(t, s.Execute("pay", arguments, st.In(&pb.Session{Id: "s"})), "earlier_outcome_unknown")
	st.Equal(t, "payments", s.Runs("pay"), 1)
}

func TestAmountWithTrailingZerosIsTheSameWrite(t *testing.T) {
	s := st.Start(t, st.Config(holding))
	startBatch(t, s, batchOf(
		"counter", `{"n": [50, 0.5], "v": "1.0"}`,
		"counter", `{"n": [50.00, 0.50], "v": "1.0"}`,
		"counter", `{"n": [5, 0.5], "v": "1.0"}`,
		"counter", `{"n": [50, 0.5], "v": "1"}`,
	)).want(tool.OK, tool.Refused, tool.OK, tool.OK)
	st.Equal(t, "runs", s.Runs("counter"), 3)
}

func TestDefaultThatIsSpelledOutIsTheSameWrite(t *testing.T) {
	spec := tool.Spec{Name: "pay", Default: tool.Allow, Schema: []byte(`{"type":"object","properties":{"order":{},"currency":{"default":"usd"}}}`)}
	pay := st.Tool(spec, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "paid"}, nil })
	s := st.Start(t, st.Tools(pay), st.Config("tools: {pay: {effect_key: string(args.order)}}"))
	st.Want(t, s.Execute("pay", `{"order": 1}`), tool.OK)
	st.Equal(t, "replayed", s.Execute("pay", `{"order": 1, "currency": "usd"}`).GetReplayed(), true)
	wantCode(t, s.Execute("pay", `{"order": 1, "currency": "eur"}`), "effect_exists")
	st.Equal(t, "payments", s.Runs("pay"), 1)
}
