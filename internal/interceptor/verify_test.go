package interceptor_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const verifying = `tools: {refund: {timeout: 30s, verify: {tool: find_refund, arguments: '{"order": args.order}', applied: output.found, delay: 1m}}}`

func TestVerifySettlesAnAppliedCallBeforeItsCallerIsAnswered(t *testing.T) {
	t.Parallel()
	s, b := startBank(t, verifying)
	r := s.Execute("refund", lost, st.In(&pb.Session{DisabledTools: []string{"find_refund"}}))
	st.Want(t, r, tool.OK, "took effect")
	st.Equal(t, "settled by", s.Record(r).GetResolution().GetDecidedBy(), "verify")
	st.Equal(t, "payments", b.count(1), 1)
}

func TestResumedCallIsNotDoneAgainOnceARewordedOneHasMadeItsEffect(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		between, want string
	}{
		{`{"order": 1, "note": "reworded"}`, "took effect through a later call"},
		{`{"order": 1, "note": "lose"}`, "took effect through a later call"},
		{`{"order": 2}`, "paid"},
	} {
		s, b := startBank(t, verifying)
		first := s.Execute("refund", dropped, st.Key("a"))
		s.Advance(2 * time.Minute)
		st.Want(t, s.Execute("refund", c.between), tool.OK)
		s.Advance(time.Hour)
		wantCode(t, s.Execute("refund", dropped, st.Key("a")), "not_applied")
		b.broken.Store(true)
		wantCode(t, s.Execute("refund", dropped, st.Key("b")), "earlier_outcome_unknown")
		b.broken.Store(false)
		for range 2 {
			st.Want(t, s.Execute("refund", dropped, st.Key("b")), tool.OK, c.want)
		}
		st.Equal(t, "payments after "+c.between, b.count(1), 1)
		st.Equal(t, "the first call's record", s.Record(first).GetResolution().GetOutcome(), tool.NotApplied)
	}
}

func TestVerifyBelievesNoOnlyAfterTheDelayAndAnErrorNever(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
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
	return st.Start(t, st.FrozenClock(), st.Tools(pay, looker), st.Config(fmt.Sprintf("tools: {pay: {verify: {tool: look, applied: %q}}}", applied)))
}

func TestVerifyReadsAllOfALongOutput(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	s := verifiedBy(t, "output", func(call *tool.Call) string { return fmt.Sprint(call.Session.Credentials["bank"] != "") })
	st.Want(t, s.Execute("pay", "{}", st.In(&pb.Session{Credentials: map[string]string{"bank": "token-of-the-user"}})), tool.OK, "took effect")
}

func TestVerifyBelievesNoComparisonWithARedactedArgument(t *testing.T) {
	t.Parallel()
	s := verifiedBy(t, "output.contains(args.card)", func(*tool.Call) string { return "paid by card-of-the-user" })
	const arguments = `{"card": "card-of-the-user"}`
	s.Execute("pay", arguments, st.In(&pb.Session{Id: "s", Credentials: map[string]string{"card": "card-of-the-user"}}))
	s.Advance(time.Hour)
	wantCode(t, s.Execute("pay", arguments, st.In(&pb.Session{Id: "s"})), "earlier_outcome_unknown")
	st.Equal(t, "payments", s.Runs("pay"), 1)
}
