package toolsidecar_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestWatchRidesOutARestartWithNoGapOrDuplicate(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	c, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(s.Dir), Operator: true})
	st.Must(t, err)
	defer c.Close()
	s.Execute("payment", `{"n":1}`)
	var seen []string
	for e, err := range c.Watch(t.Context()) {
		st.Must(t, err)
		seen = append(seen, e.GetArguments()+strings.TrimPrefix(e.GetState().String(), "ESCALATION_STATE_"))
		if len(seen) == 1 {
			s.Restart()
			s.Approve(s.Execute("payment", `{"n":2}`))
			s.Execute("payment", `{"n":3}`)
		}
		if len(seen) == 4 {
			break
		}
	}
	st.Equal(t, "the events", strings.Join(seen, " "), `{"n":1}PENDING {"n":2}PENDING {"n":2}APPROVED {"n":3}PENDING`)
}

func TestOperatorsSide(t *testing.T) {
	t.Parallel()
	s, ctx := st.Start(t), t.Context()
	c, err := toolsidecar.Dial(ctx, toolsidecar.Options{StateDir: string(s.Dir), Operator: true})
	st.Must(t, err)
	defer c.Close()
	for n := range 3 {
		s.Execute("payment", fmt.Sprintf(`{"n":%d}`, n), st.Key(fmt.Sprint("k", n)), st.In(&pb.Session{Principal: fmt.Sprint("user", n%2)}))
	}
	pending, err := c.Escalations(ctx, &pb.ListEscalationsRequest{PageSize: 2})
	st.Must(t, err)
	_, err = c.Decide(ctx, &pb.ApproveEscalationRequest{EscalationId: pending[0].GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE})
	st.Must(t, err)
	_, err = c.Decide(ctx, &pb.ApproveEscalationRequest{EscalationId: pending[1].GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_DENY})
	st.Must(t, err)
	st.Must(t, c.Withdraw(ctx, pending[2].GetId()))
	grants, _ := c.Grants(ctx, "")
	denials, _ := c.Denials(ctx, "")
	st.Must(t, errors.Join(c.Revoke(ctx, grants[0].GetId()), c.Lift(ctx, denials[0].GetId())))
	grants, _ = c.Grants(ctx, "")
	denials, _ = c.Denials(ctx, "")
	pending, _ = c.Escalations(ctx, nil)
	st.Equal(t, "what is left", len(grants)+len(denials)+len(pending), 0)

	for want, filter := range map[string]*pb.ListCallsRequest{
		"k0k1k2": nil, "k0k2": {Principal: "user0", PageSize: 1}, "k2k0": {Principal: "user0", NewestFirst: true}, "k1": {IdempotencyKey: "k1"}, "": {IdempotencyKey: "k"},
	} {
		keys := ""
		for call, err := range c.History(ctx, filter) {
			st.Must(t, err)
			keys += call.GetIdempotencyKey()
		}
		st.Equal(t, fmt.Sprint("the history of ", filter), keys, want)
	}
}

func TestOperatorReadsQuotasAndAcceptsALoss(t *testing.T) {
	t.Parallel()
	s, ctx := st.Start(t, st.Config("quotas: [{name: runs, max: 5, window: 1h}]")), t.Context()
	c, err := toolsidecar.Dial(ctx, toolsidecar.Options{StateDir: string(s.Dir), Operator: true})
	st.Must(t, err)
	defer c.Close()
	s.Execute("counter", "{}")
	quotas, err := c.Quotas(ctx)
	st.Must(t, err)
	st.Equal(t, "used", quotas.GetUses()[0].GetUsed(), "1")
	wasDamaged, err := c.AcceptLoss(ctx)
	st.Must(t, err)
	st.Equal(t, "a sound journal was damaged", wasDamaged, false)
}

func TestOperatorUndoesTheLastCall(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	c, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(s.Dir), Operator: true})
	st.Must(t, err)
	defer c.Close()
	s.Execute("write_file", `{"path":"a","content":"x"}`)
	undone, err := c.Undo(t.Context(), nil)
	st.Must(t, err)
	st.Equal(t, "what was restored", fmt.Sprint(undone.GetRestored()), "[a]")
}

func TestOperatorErasesAPrincipalsCalls(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	c := must(toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(s.Dir), Operator: true}))
	defer c.Close()
	execute(t, c.Session(toolsidecar.SessionOptions{Principal: "ann", Builtins: []string{"echo"}}), toolsidecar.Call{Tool: "echo"})
	for _, want := range []int{1, 0} {
		st.Equal(t, "erased calls", must(c.Erase(t.Context(), &pb.EraseCallsRequest{Principal: "ann"})), want)
	}
}
