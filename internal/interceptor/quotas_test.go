package interceptor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const refundQuota = "quotas: [{name: refunds, tools: [refund], per: session.principal, amount: args.amount, max: 100, window: 24h%s}]\n"

func refundOf(amount string) string { return `{"amount": ` + amount + `}` }

func usedOf(t *testing.T, s *st.Sidecar) string {
	t.Helper()
	list, err := s.Operator.ListQuotas(t.Context(), &pb.ListQuotasRequest{})
	st.Must(t, err)
	return list.GetUses()[0].GetUsed()
}

func TestQuotaSumsExactlyOverASlidingWindow(t *testing.T) {
	t.Parallel()
	s, _ := startBank(t, fmt.Sprintf(refundQuota, ""))
	startBatch(t, s, batchOf("refund", refundOf("80"), "refund", refundOf("80.5"))).want(tool.OK, tool.Refused)
	s.Advance(time.Hour)
	for i, amount := range []string{"0.1", `"0.2"`, `"19.70"`, "0"} {
		st.Want(t, s.Execute("refund", refundOf(amount), st.In(&pb.Session{Id: fmt.Sprint(i)})), tool.OK)
	}
	s.Restart()
	st.Equal(t, "used", usedOf(t, s), "100")
	over := s.Execute("refund", refundOf(`"0.000000000000000000001"`))
	st.Want(t, over, tool.Refused, "0 is left", "80 more comes free in 23h")
	st.Equal(t, "the error", fmt.Sprint(over.GetError().GetCategory(), over.GetError().GetCode()), fmt.Sprint(tool.ResourceExhausted, "quota_exceeded"))
	st.Want(t, s.Execute("refund", refundOf("100"), st.In(&pb.Session{Principal: "another"})), tool.OK)
	for _, bad := range []string{refundOf("-1"), refundOf(`"ten"`), refundOf(`"NaN"`), refundOf("null"), "{}"} {
		wantCode(t, s.Execute("refund", bad), "quota_amount_invalid")
	}
	s.Advance(23 * time.Hour)
	st.Want(t, s.Execute("refund", refundOf("80.01")), tool.Refused, "80 is left")
	st.Want(t, s.Execute("refund", refundOf("80")), tool.OK)
	s.WriteConfig(strings.Replace(fmt.Sprintf(refundQuota, ""), "24h", "48h", 1))
	st.Must(t, s.Reload())
	st.Equal(t, "used once the window is longer", usedOf(t, s), "180")
}

func TestOnlyACallThatChangedNothingGivesItsAmountBack(t *testing.T) {
	t.Parallel()
	s, _ := startBank(t, fmt.Sprintf(refundQuota, ""))
	st.Want(t, s.Execute("refund", `{"amount": 1, "note": "decline"}`), tool.Failed)
	unknown := s.Execute("refund", `{"amount": 10, "note": "drop"}`)
	st.Equal(t, "used", usedOf(t, s), "11")
	resolve(t, s, unknown, tool.NotApplied)
	st.Equal(t, "used once it was not applied", usedOf(t, s), "1")

	s = st.Start(t, st.Config("quotas: [{name: q, max: 1, window: 1h}]"), failing(tool.Spec{}, 1, tool.Error{Category: tool.Network, Delivery: tool.Unsent}))
	st.Want(t, s.Execute("flaky", "{}", st.Attempts(1)), tool.Refused)
	st.Want(t, s.Execute("echo", "{}"), tool.OK)
	wantCode(t, s.Execute("payment", "{}"), "quota_exceeded")
}

func TestCallPastAQuotaThatAsksNeedsAGrantGivenInViewOfIt(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("quotas: [{name: q, when: 'args.n > 0', max: 1, window: 1h, over: ask}]"))
	s.Approve(s.Execute("payment", `{"n": 2}`))
	s.Approve(s.Execute("payment", `{"n": 1}`), func(r *pb.ApproveEscalationRequest) {
		r.Scope, r.Reach = tool.ForSession, &pb.GrantReach{WholeTool: true}
	})
	st.Want(t, s.Execute("payment", `{"n": 1}`), tool.OK)
	st.Want(t, s.Execute("payment", `{"n": 0}`), tool.OK)
	asked := s.Execute("payment", `{"n": 2}`)
	st.Want(t, asked, tool.ApprovalRequired, "0 is left")
	s.Approve(asked)
	st.Want(t, s.Execute("payment", `{"n": 2}`), tool.OK)
	st.Equal(t, "used", usedOf(t, s), "2")
}

func TestShadowModeDecidesNothingAndRecordsWhatItWould(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`
policy: {rules: [{tools: [counter], decision: deny, shadow: true}, {tools: [payment], decision: allow, shadow: true, name: lax}]}
quotas: [{name: q, tools: [counter], max: 1, window: 1h, shadow: true}]
flow: {mode: strict, shadow: true}`))
	shadows := func(r *pb.ToolResult) (all string) {
		for _, d := range s.Record(r).GetShadowDecisions() {
			all += d.GetName() + ":" + d.GetDecision() + " "
		}
		return all
	}
	st.Equal(t, "the first call", shadows(s.Execute("counter", "{}")), "policy.rules[0]:deny ")
	st.Equal(t, "the second", shadows(s.Execute("counter", "{}")), "policy.rules[0]:deny q:deny flow:ask ")
	st.Equal(t, "runs", s.Runs("counter"), 2)
	asked := s.Execute("payment", "{}")
	st.Want(t, asked, tool.ApprovalRequired)
	st.Equal(t, "an allow rule", shadows(asked), "lax:allow flow:ask ")
}
