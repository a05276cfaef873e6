package interceptor

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/limit"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// denied starts the message of each refusal by the gate.
const denied = "Safety gateway denied execution: "

// gate decides, and spends nothing. Approval comes last, so that nobody is asked about a call that
// would be refused anyway.
func (c *Chain) gate(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	if call.Spec.Envelope {
		return c.expand(ctx, call)
	}
	call.Grant = nil
	reason, refusal := c.judge(ctx, call)
	if refusal != nil {
		return tool.Refuse(refusal)
	}
	if reason != "" {
		if result := c.approve(ctx, call, reason); result != nil {
			return result
		}
	}
	result := next(ctx, call)
	result.Escalation = c.approvalOf(ctx, call)
	return result
}

// again sends a call back to the start of the chain, since what was decided about it may no longer hold.
func again(call *tool.Call) *tool.Result {
	stateOf(call).again = true
	return tool.Skip("again", "it is to be decided again.")
}

// judge refuses a call, or gives the reason why it needs approval, or neither.
func (c *Chain) judge(ctx context.Context, call *tool.Call) (ask string, refusal *tool.Error) {
	st := stateOf(call)
	if call.Session.Planning && call.MayWrite() {
		return "", c.planningRefusal(call)
	}
	byDefault := call.Spec.Default
	if call.Spec.ReadOnly {
		byDefault = tool.Allow // Also where only the operator's override says that it is.
	}
	decision := st.settings.Policy.Decide(policy.Input{
		Tool: call.Spec.Name, Default: byDefault, Session: &call.Session, Shell: call.Traits.Shell,
		Args: func() map[string]any { return st.entry.Schema.WithDefaults(call.Arguments) },
	})
	for _, fault := range decision.Faults {
		c.Log.WarnContext(ctx, c.clean(call, fault.Error()))
	}
	if decision.Verdict == tool.Deny {
		return "", tool.Errorf(tool.PolicyViolation, "policy_denied", "%sThe policy does not allow this call of %s. %s", denied, call.Spec.Name, decision.Reason)
	}
	if *cmp.Or(call.Spec.Repeats, &st.settings.Limits.Repeats) == 0 {
		return "", loopRefusal(0)
	}
	// Any other fault of the store is left to admit, which must write to it.
	if budgets := budgetsOf(call); len(budgets) > 0 {
		if refusal := budgetRefusal(c.Store.CheckBudgets(ctx, call.Session.ID, budgets)); refusal != nil {
			return "", refusal
		}
	}
	if excess := c.sessions.CheckRate(call.Session.ID, st.settings.Limits, c.Now()); excess != nil {
		return "", rateRefusal(excess)
	}
	if refusal := c.breakers.check(call); refusal != nil {
		return "", refusal
	}
	var reasons []string
	for _, reason := range []string{call.Traits.LeavesGuard, call.Traits.Ask, decision.Reason} {
		if reason != "" {
			reasons = append(reasons, strings.TrimSuffix(reason, ".")+".")
		}
	}
	return strings.Join(reasons, " "), nil
}

func (c *Chain) planningRefusal(call *tool.Call) *tool.Error {
	const most = 20
	var names []string
	for _, e := range c.Catalog.List(&call.Session) {
		if e.Spec.ReadOnly {
			names = append(names, e.Spec.Name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return tool.Errorf(tool.PlanningViolation, "planning_mode",
		"%s%s may change things, and this session is in planning mode. Read-only tools are still allowed: %s. Put the change in your plan instead.",
		denied, call.Spec.Name, cmp.Or(strings.Join(names, ", "), "none is in scope"))
}

func budgetsOf(call *tool.Call) []tool.Budget {
	if call.Budget != nil {
		return []tool.Budget{{Name: "own:" + call.Budget.Name, Calls: call.Budget.Calls}}
	}
	return stateOf(call).settings.Limits.Budgets(&call.Session)
}

// budgetRefusal is the refusal for a budget that is used up, and nil for any other error.
func budgetRefusal(err error) *tool.Error {
	used, ok := errors.AsType[*store.BudgetError](err)
	if !ok {
		return nil
	}
	code, what := "budget_exhausted", "The call budget of this task is used up"
	switch {
	case used.Name == limit.SessionBudget:
		code, what = "session_limit", "Session tool limit reached"
	case strings.HasPrefix(used.Name, limit.TurnBudget):
		code, what = "turn_limit", "Per-turn tool limit reached"
	}
	e := tool.Errorf(tool.ResourceExhausted, code, "%s%s (%d calls). Call no more tools; answer with what you have.", denied, what, used.Calls)
	e.Recoverable = false
	return e
}

func rateRefusal(excess *limit.Excess) *tool.Error {
	e := tool.Errorf(tool.RateLimit, "rate_limited", "%sRate limit exceeded (%d calls per %s). Try again in %v.",
		denied, excess.Limit, excess.Per, (excess.Within + time.Millisecond - 1).Truncate(time.Millisecond))
	e.Retryable, e.RetryAfter = true, excess.Within
	return e
}
