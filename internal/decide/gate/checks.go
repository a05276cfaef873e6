package gate

import (
	"cmp"
	"context"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// checkPlanning refuses a write in planning mode.
func (g *Gate) checkPlanning(_ context.Context, c *Candidate, _ *Findings) *tool.Error {
	if !c.Session.Planning || !c.MayWrite() {
		return nil
	}
	return tool.Deniedf(tool.PlanningViolation, tool.CodePlanningMode,
		"%s may change things, and this session is in planning mode. Read-only tools are still allowed: %s. Put the change in your plan instead.",
		c.Spec.Name, g.SomeReads(&c.Session))
}

// checkPolicy applies the operator's rules.
func (g *Gate) checkPolicy(ctx context.Context, c *Candidate, f *Findings) *tool.Error {
	decision := g.Policy.Decide(c.Input())
	f.shadows = append(f.shadows, decision.Shadows...)
	for _, fault := range decision.Faults {
		g.Log.WarnContext(ctx, fault.Error())
	}
	if decision.Verdict == tool.Deny {
		f.gatedBy = []string{decision.By}
		return decision.Refusal(c.Spec.Name)
	}
	f.ask(ByTool, c.Traits.LeavesGuard)
	f.ask(ByTool, c.Traits.Ask)
	f.ask(decision.By, decision.Reason)
	return nil
}

// checkLimits refuses a call that a budget or a rate has no room for.
func (g *Gate) checkLimits(ctx context.Context, c *Candidate, f *Findings) *tool.Error {
	if *cmp.Or(c.Spec.Repeats, &g.Limits.Repeats) == 0 {
		return new(limit.Loop).Refusal()
	}
	f.Budgets = g.Limits.Budgets(&c.Request)
	for _, b := range f.Budgets {
		used, _ := g.Journal.Spent(ctx, c.Session.ID, b.Name) // A fault is left to admit, which must write.
		if refusal := limit.CheckBudget(b, used); refusal != nil {
			return refusal
		}
	}
	if excess := g.Rates.CheckRate(c.Session.ID, g.Limits, g.Now()); excess != nil && !c.Scripted { // admit paces those.
		return excess.Refusal()
	}
	return nil
}

// checkBreaker refuses a call whose upstream's circuit is open.
func (g *Gate) checkBreaker(_ context.Context, c *Candidate, _ *Findings) *tool.Error {
	return g.Breakers.Check(c.Upstream(), g.Breaker, g.Now()).Refusal(c.Upstream())
}
