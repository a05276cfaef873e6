package interceptor

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// checkLimits refuses a call that a budget or a rate has no room for.
func (c *Chain) checkLimits(ctx context.Context, p *pass) *tool.Error {
	if *cmp.Or(p.Spec.Repeats, &p.settings.Limits.Repeats) == 0 {
		return loopRefusal(&limit.Loop{})
	}
	// Any other fault of the store is left to admit, which must write to it.
	if budgets := budgetsOf(p); len(budgets) > 0 {
		if refusal := budgetRefusal(c.Store.Journal.CheckBudgets(ctx, p.Session.ID, budgets)); refusal != nil {
			return refusal
		}
	}
	if excess := c.sessions.CheckRate(p.Session.ID, p.settings.Limits, c.Now()); excess != nil {
		return rateRefusal(excess)
	}
	return nil
}

func budgetsOf(p *pass) []tool.Budget {
	if p.Budget != nil {
		return []tool.Budget{{Name: "own:" + p.Budget.Name, Calls: p.Budget.Calls}}
	}
	return p.settings.Limits.Budgets(&p.Session)
}

// budgetRefusal is the refusal for a budget that is used up, and nil for any other error.
func budgetRefusal(err error) *tool.Error {
	used, ok := errors.AsType[*journal.BudgetError](err)
	if !ok {
		return nil
	}
	code, what := tool.CodeBudgetExhausted, "The call budget of this task is used up"
	switch {
	case used.Name == limit.SessionBudget:
		code, what = tool.CodeSessionLimit, "Session tool limit reached"
	case strings.HasPrefix(used.Name, limit.TurnBudget):
		code, what = tool.CodeTurnLimit, "Per-turn tool limit reached"
	}
	e := tool.Errorf(tool.ResourceExhausted, code, "%s%s (%d calls). Call no more tools; answer with what you have.", denied, what, used.Calls)
	e.Recoverable = false
	return e
}

func rateRefusal(excess *limit.Excess) *tool.Error {
	e := tool.Errorf(tool.RateLimit, tool.CodeRateLimited, "%sRate limit exceeded (%d calls per %s). Try again in %v.",
		denied, excess.Limit, excess.Per, (excess.Within + time.Millisecond - 1).Truncate(time.Millisecond))
	e.Retryable, e.RetryAfter = true, excess.Within
	return e
}
