package interceptor_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func in(session, principal string) st.CallOption {
	return st.In(&pb.Session{Id: session, Principal: principal})
}

const (
	raised   = `{"order": 1, "note": "raise"}`
	reworded = `{"order": 1, "note": "again"}`
	held     = "earlier_outcome_unknown"
)

func TestHoldReachesIntoNewSessions(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	s.Execute("refund", lost, in("a", "ana"))
	s.Restart()
	wantCode(t, s.Execute("refund", reworded, in("b", "ana")), held)
	stranger := s.Execute("refund", reworded, in("a", "ben"))
	wantCode(t, stranger, held)
	st.Equal(t, "another principal is shown the arguments", strings.Contains(stranger.GetText(), "lose"), false)
	s.Advance(24 * time.Hour)
	wantCode(t, s.Execute("refund", lost, in("b", "ana")), held)
	wantCode(t, s.Execute("refund", reworded, in("a", "ana")), held)
	st.Want(t, s.Execute("refund", `{"order": 2}`, in("b", "ana")), tool.OK)
	st.Equal(t, "payments", b.count(1), 1)
}

// abandon starts a keyed write whose caller leaves while it runs.
func abandon(t *testing.T, s *st.Sidecar, session st.CallOption) {
	t.Helper()
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan struct{})
	go func() {
		defer close(left)
		_, _ = s.Client.ExecuteTool(ctx, st.Request("blocker", "{}", st.Key("k"), session))
	}()
	<-s.Entered
	leave()
	<-left
	s.Execute("echo", "{}") // It follows the news of that on the connection.
}

func TestResultThatNobodyHeardIsCollectedAndNotMadeAgain(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock())
	abandon(t, s, in("a", "ana"))
	st.Want(t, s.Execute("blocker", `{"reworded": 1}`, in("a", "ana")), tool.Refused, "still running")
	close(s.Gate)
	st.Eventually(t, "it has ended, as the echo has", func() bool { return len(calls(t, s, tool.OK)) == 2 })
	s.Restart()
	st.Want(t, s.Execute("blocker", `{"reworded": 1}`, in("a", "ana")), tool.Refused, "did take effect")
	elsewhere := s.Execute("blocker", "{}", in("b", "ana"))
	wantCode(t, elsewhere, "effect_exists")
	st.Want(t, elsewhere, tool.Refused, "released")
	st.Equal(t, "replayed", s.Execute("blocker", "{}", in("a", "ana")).GetReplayed(), true)
	st.Equal(t, "runs", s.Runs("blocker"), 1)
	st.Want(t, s.Execute("blocker", `{"another": 1}`, in("a", "ana")), tool.OK)
	s.Advance(10 * time.Minute)
	st.Equal(t, "replayed after the hold", s.Execute("blocker", "{}", in("a", "ana")).GetReplayed(), false)
}

func TestStrangerIsNotShownAnUnheardResult(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	abandon(t, s, in("a", ""))
	close(s.Gate)
	r := s.Execute("blocker", "{}", in("b", ""))
	wantCode(t, r, "effect_exists")
	st.Equal(t, "shown, and runs", fmt.Sprint(strings.Contains(r.GetText(), "released"), s.Runs("blocker")), "false 1")
}

func TestFailureThatMayHaveActedHoldsOnlyItsOwnRepeat(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "")
	first := s.Execute("refund", raised)
	st.Want(t, first, tool.Failed, "may have taken effect")
	st.Equal(t, "may_have_acted, and unresolved", fmt.Sprint(first.GetError().GetMayHaveActed(), unresolved(t, s)), "true 0")
	wantCode(t, s.Execute("refund", raised), held)
	st.Equal(t, "unresolved once it has held another", unresolved(t, s), 1)
	st.Equal(t, "the log says how to be held less", strings.Contains(s.Logs(), "not_applied_when"), true)
	resolve(t, s, first, tool.Applied)
	st.Want(t, s.Execute("refund", raised), tool.OK, "re_81")
	st.Equal(t, "payments", b.count(1), 1)

	const second = `{"order": 2, "note": "raise"}`
	s.Execute("refund", second)
	st.Want(t, s.Execute("counter", "{}"), tool.OK)
	st.Want(t, s.Execute("refund", second), tool.Failed)
	s.Advance(10 * time.Minute)
	st.Want(t, s.Execute("refund", second), tool.Failed)
	st.Equal(t, "runs after another success, and after the hold", b.count(2), 3)
}

func TestEffectKeyOutlastsAFailureAndCountsFromItsSettling(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "tools: {refund: {effect_key: string(args.order), effect_window: 1h}}")
	first := s.Execute("refund", `{"order": 1000000, "note": "raise"}`, in("a", "ana"))
	s.Advance(1000 * time.Hour)
	st.Must(t, s.Store.Prune(t.Context()))
	wantCode(t, s.Execute("refund", `{"order": 1000000.0}`, in("b", "ben")), held)
	resolve(t, s, first, tool.Applied)
	wantCode(t, s.Execute("refund", `{"order": 1e6}`, in("b", "ben")), "effect_exists")
	st.Equal(t, "payments", b.count(1000000), 1)
}

func TestOperatorCanVouchForAnError(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, `tools: {refund: {not_applied_when: 'args.order == 1 && error.message.startsWith("KeyError")'}}`)
	for range 2 {
		st.Equal(t, "may_have_acted", s.Execute("refund", raised).GetError().GetMayHaveActed(), false)
	}
	st.Equal(t, "runs", b.count(1), 2)
	st.Equal(t, "may_have_acted of another", s.Execute("refund", `{"order": 2, "note": "raise"}`).GetError().GetMayHaveActed(), true)
}

func TestMessageIDFindsCopiesAndReplaysInAnySession(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	call := func(message, id, session string) *pb.ToolResult {
		return s.Execute("counter", "{}", in(session, ""), func(r *pb.ExecuteToolRequest) { r.MessageId, r.CallId = message, id })
	}
	st.Want(t, call("chatcmpl-Ab3dE6gH", "1", "a"), tool.OK, "run 1")
	wantCode(t, call("chatcmpl-Ab3dE6gH", "2", "a"), "duplicate_in_message")
	st.Want(t, call("chatcmpl-Ab3dE6gH", "1", "b"), tool.OK, "run 1")
	st.Want(t, call("message_1", "1", "a"), tool.OK, "run 2")
	st.Want(t, call("message_1", "1", "b"), tool.OK, "run 3")
}

func TestDenialCoversEverySpellingWhateverTheToolLaterSays(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	offer := func(readOnly bool) {
		spec := tool.Spec{Name: "pay", Default: tool.Ask, ReadOnly: readOnly, Schema: []byte(`{"properties":{"n":{},"o":{"default":{},"properties":{"c":{"default":"usd"}}}}}`)}
		st.Must(t, s.Offer(st.Tool(spec, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{}, nil })))
	}
	offer(false)
	s.Approve(s.Execute("pay", `{"n": 50}`), deny)
	for _, spelling := range []string{`{"n": 50.0}`, `{"n": 5e1, "o": {}}`, `{"o": {"c": "usd"}, "n": 50}`} {
		wantCode(t, s.Execute("pay", spelling), "approval_denied")
	}
	s.Restart()
	offer(true)
	wantCode(t, s.Execute("pay", `{"n": 50}`), "approval_denied")
	st.Want(t, s.Execute("pay", `{"n": 51}`), tool.OK)
}

func TestOneTimeApprovalOutlastsANewDescription(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	offer := func(words string) {
		spec := tool.Spec{Name: "pay", Description: words, Default: tool.Ask, Schema: fmt.Appendf(nil, `{"properties":{"description":{"description":%q}}}`, words)}
		st.Must(t, s.Offer(st.Tool(spec, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{}, nil })))
	}
	offer("Pays.")
	s.Approve(s.Execute("pay", `{"description": 1}`))
	s.Approve(s.Execute("pay", `{"description": 2}`), scoped(tool.ForSession, nil))
	offer("Pays at once.")
	st.Want(t, s.Execute("pay", `{"description": 1}`), tool.OK)
	st.Want(t, s.Execute("pay", `{"description": 2}`), tool.ApprovalRequired)
}

func TestModelsOwnCallGetsTheAnswerOfItsEditedOne(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, "policy: {default: ask}")
	const asked = `{"order": 1}`
	s.Approve(s.Execute("refund", asked), func(r *pb.ApproveEscalationRequest) { r.ArgumentsPatch = `{"note": "lose"}` })
	first := s.Execute("refund", asked)
	st.Want(t, first, tool.OutcomeUnknown)
	s.Advance(time.Hour)
	wantCode(t, s.Execute("refund", asked), held)
	resolve(t, s, first, tool.Applied)
	for _, arguments := range []string{asked, lost} {
		st.Want(t, s.Execute("refund", arguments), tool.OK, "re_81")
	}
	st.Equal(t, "payments", b.count(1), 1)
}

func TestLostAnswerOfAServiceThatDeduplicatesSettlesItself(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	pay := st.Tool(tool.Spec{Name: "pay", Default: tool.Ask}, func(context.Context, *tool.Call) (tool.Output, error) {
		if down.Load() {
			return tool.Output{}, tool.Errorf(tool.Network, tool.CodeConnectionLost, "lost")
		}
		return tool.Output{Text: "re_1"}, nil
	})
	s := st.Start(t, st.Tools(pay), st.Config("tools: {pay: {deduplicates: 1h}}\nquotas: [{name: q, max: 2, window: 24h}]"))
	lose := func(arguments string) {
		down.Store(true)
		s.Approve(s.Execute("pay", arguments))
		st.Want(t, s.Execute("pay", arguments, st.Attempts(2)), tool.OutcomeUnknown)
		down.Store(false)
	}
	lose(`{"n":1}`)
	s.Restart()
	wantCode(t, s.Execute("pay", `{"n":2}`), held)
	st.Want(t, s.Execute("pay", `{"n":1}`, in("new", "")), tool.OK, "re_1")
	seen := s.Seen("pay")
	st.Equal(t, "tries, one id, and unresolved", fmt.Sprint(len(seen), seen[0].EffectID == seen[2].EffectID, unresolved(t, s)), "3 true 0")
	lose(`{"n":3}`)
	s.Advance(time.Hour)
	wantCode(t, s.Execute("pay", `{"n":3}`), held)
}
