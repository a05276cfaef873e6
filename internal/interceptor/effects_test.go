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
// one with "drop" is not; neither is answered. One with "raise" is made, and then fails.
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
		if a.Note == "raise" {
			return tool.Output{}, tool.Answerf(tool.ExecutionError, tool.CodeException, "KeyError: id")
		}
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

func TestRepeatOfAnUnknownWriteIsHeldUnlessTheSessionAllowsIt(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	first := s.Execute("refund", lost, st.Key("a"))
	st.Want(t, first, tool.OutcomeUnknown)
	s.Restart()
	st.Want(t, s.Execute("Refund", "{note: 'lose', order: 1}"), tool.Refused, first.GetExecutionId(), "same call")
	wantCode(t, s.Execute("refund", `{"order": 1, "note": "again"}`), "earlier_outcome_unknown")
	st.Want(t, s.Execute("counter", "{}"), tool.OK)
	st.Want(t, s.Execute("refund", `{"order": 2}`, st.In(&pb.Session{Id: "other"})), tool.OK)
	s.Advance(10 * time.Minute)
	st.Want(t, s.Execute("refund", `{"order": 3}`), tool.OK)
	s.Advance(1000 * time.Hour)
	st.Must(t, s.Store.Prune(t.Context()))
	for range 10 {
		wantCode(t, s.Execute("refund", lost), "earlier_outcome_unknown")
	}
	st.Want(t, s.Execute("refund", lost, st.Key("a")), tool.OutcomeUnknown)
	st.Equal(t, "payments", b.count(1), 1)
	s.Execute("refund", lost, st.In(&pb.Session{HoldRepeats: new(false)}))
	st.Equal(t, "payments once a caller repeats without the hold", b.count(1), 2)
}

func TestIdempotentToolIsNotHeld(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "tools: {refund: {idempotent: true}}")
	s.Execute("refund", lost)
	st.Want(t, s.Execute("refund", `{"order": 1}`), tool.OK)
	st.Equal(t, "runs", b.count(1), 2)
}

func TestAppliedCallAnswersItsKeyAndItsRepeat(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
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

func TestCallThatWasNotAppliedRunsAgainUnderItsKeyOnlyUntilALaterWrite(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	resolve(t, s, s.Execute("refund", dropped, st.Key("a")), tool.NotApplied)
	for range 2 {
		st.Want(t, s.Execute("refund", dropped, st.Key("a")), tool.OK, "paid")
	}
	st.Equal(t, "payments", b.count(1), 1)

	for _, later := range []string{dropped, `{"order": 1, "note": "reworded"}`} {
		s, b := startBank(t, "")
		resolve(t, s, s.Execute("refund", dropped, st.Key("a")), tool.NotApplied)
		st.Want(t, s.Execute("refund", later, st.Key("b")), tool.OK, "paid")
		st.Want(t, s.Execute("refund", dropped, st.Key("a")), tool.Failed, "later call")
		st.Equal(t, "payments", b.count(1), 1)
	}
}

func TestOfIdenticalWritesInOneMessageTheFirstRuns(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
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
	t.Parallel()
	s := st.Start(t)
	first := s.Go("blocker", "{}", st.Key("a"))
	<-s.Entered
	second := s.Go("blocker", "{}", st.Key("b"))
	interrupt(t, s, "a")
	st.Want(t, <-first, tool.OutcomeUnknown)
	wantCode(t, <-second, "earlier_outcome_unknown")
	st.Equal(t, "runs", s.Runs("blocker"), 1)
}

func TestCallsWithOneEffectKeyAreOneEffect(t *testing.T) {
	t.Parallel()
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
	other := s.Execute("refund", `{"order": 1}`, in("b", "ben"))
	wantCode(t, other, "effect_exists")
	st.Equal(t, "another principal is shown the result", strings.Contains(other.GetText(), "paid"), false)
	s.Advance(time.Hour)
	st.Want(t, s.Execute("refund", `{"order": 1}`, in("b", "ana")), tool.OK)
	st.Equal(t, "payments after the window", b.count(1), 2)

	first := s.Execute("refund", `{"order": 2, "note": "drop"}`, in("a", "ana"))
	s.Advance(2 * time.Hour)
	wantCode(t, s.Execute("refund", `{"order": 2, "note": "drop"}`, in("c", "ana")), "earlier_outcome_unknown")
	wantCode(t, s.Execute("refund", `{"order": 2}`, in("c", "ana")), "earlier_outcome_unknown")
	resolve(t, s, first, tool.NotApplied)
	st.Want(t, s.Execute("refund", `{"order": 2}`, in("c", "ana")), tool.OK)
}

func TestEffectIDIsStableForAKeyAndDiffersBetweenSessions(t *testing.T) {
	t.Parallel()
	s := st.Start(t, failing(tool.Spec{}, 1, tool.Error{Category: tool.Network, Delivery: tool.Unreached}))
	s.Execute("flaky", "{}", st.Key("refund-1"), st.Attempts(2))
	s.Execute("flaky", "{}", st.Key("refund-1"), st.Attempts(1), st.In(&pb.Session{Id: "other"}))
	seen := s.Seen("flaky")
	st.Equal(t, "set, kept, shared", fmt.Sprint(seen[0].EffectID != "", seen[0].EffectID == seen[1].EffectID, seen[0].EffectID == seen[2].EffectID), "true true false")
}

func TestAmountWithTrailingZerosIsTheSameWrite(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	startBatch(t, s, batchOf(
		"counter", `{"n": [50, 0.5], "v": "1.0"}`,
		"counter", `{"n": [50.00, 0.50], "v": "1.0"}`,
		"counter", `{"n": [5, 0.5], "v": "1.0"}`,
		"counter", `{"n": [50, 0.5], "v": "1"}`,
	)).want(tool.OK, tool.Refused, tool.OK, tool.OK)
	st.Equal(t, "runs", s.Runs("counter"), 3)
}

func TestDefaultThatIsSpelledOutIsTheSameWrite(t *testing.T) {
	t.Parallel()
	spec := tool.Spec{Name: "pay", Default: tool.Allow, Schema: []byte(`{"type":"object","properties":{"order":{},"currency":{"default":"usd"}}}`)}
	pay := st.Tool(spec, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "paid"}, nil })
	s := st.Start(t, st.Tools(pay), st.Config("tools: {pay: {effect_key: string(args.order)}}"))
	st.Want(t, s.Execute("pay", `{"order": 1}`), tool.OK)
	st.Equal(t, "replayed", s.Execute("pay", `{"order": 1, "currency": "usd"}`).GetReplayed(), true)
	wantCode(t, s.Execute("pay", `{"order": 1, "currency": "eur"}`), "effect_exists")
	st.Equal(t, "payments", s.Runs("pay"), 1)
}
