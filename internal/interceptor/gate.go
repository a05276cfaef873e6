package interceptor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ByTool stands in a record's gated_by where the tool itself asks for approval.
const ByTool = "tool"

// findings are what the gate has found out about a call.
type findings struct {
	// reasons say why the call needs approval.
	reasons []string
	// gatedBy names what asks or refuses, and shadows what would have.
	gatedBy []string
	shadows []policy.Shadow
	// flow says that flow asks, and overQuotas names the quotas that do.
	flow       bool
	overQuotas []string
	// unvouched holds the values for which flow asks.
	unvouched []string
	// budgets and uses are what the call is to spend.
	budgets []tool.Budget
	uses    []quotas.Use
}

// ask notes that something needs the call to be approved, unless its reason is empty.
func (f *findings) ask(by, reason string) {
	if reason != "" {
		f.gatedBy, f.reasons = append(f.gatedBy, by), append(f.reasons, strings.TrimSuffix(reason, ".")+".")
	}
}

// guarded reports whether only a grant that could lift a guard lets the call run.
func (f *findings) guarded() bool { return f.flow || len(f.overQuotas) > 0 }

// A check refuses a call, or notes in the findings what it needs, or does neither.
type check func(*decider, context.Context, *reading, *findings) *tool.Error

// The gate's checks. Those that say "never" come before those that say "not now".
var (
	// rules hold for every attempt of every call.
	rules = []check{(*decider).checkPlanning, (*decider).checkPolicy}
	// allowances hold once for each new call of a user's.
	allowances = []check{(*decider).checkLimits, (*decider).checkQuotas, (*decider).checkFlow}
	allChecks  = slices.Concat(rules, allowances, []check{(*decider).checkBreaker})
)

func (d *decider) gate(ctx context.Context, r *run, read *reading, found repeat) (findings, *tool.Error) {
	switch {
	case r.own:
		return d.run(ctx, rules, read)
	case found.Action != effect.Resume:
		return d.run(ctx, allChecks, read)
	}
	// The call that it resumes has paid for it, and has its approval.
	f, refusal := d.run(ctx, rules, read)
	if first, err := d.store.Journal.Call(ctx, found.Cause.ID); err == nil && d.stands(ctx, first.GetGrantId()) {
		f.reasons = nil
	}
	return f, refusal
}

func (d *decider) run(ctx context.Context, checks []check, read *reading) (f findings, refusal *tool.Error) {
	for _, check := range checks {
		if refusal = check(d, ctx, read, &f); refusal != nil {
			break
		}
	}
	return f, refusal
}

// objection decides again on a call that has been admitted, by the config and the grants as they are
// now. It says why the call may make no further attempt, or returns "".
func (d *decider) objection(ctx context.Context, admitted *plan) string {
	exact := tool.Request{Name: admitted.Spec.Name, Session: admitted.Session}
	// A tool whose source is away for the moment is left to the attempt.
	if _, _, err := d.catalog.Resolve(ctx, &exact, false); err != nil && !tool.Transient(err.Category) {
		return "The tool is no longer available."
	}
	f, refusal := d.run(ctx, rules, admitted.reading)
	switch {
	case refusal != nil:
		return refusal.Message
	case len(f.reasons) == 0 || admitted.Grant != nil && d.stands(ctx, admitted.Grant.ID):
		return ""
	}
	if now, _ := d.approve(ctx, admitted.reading, f); now.grant != nil && now.grant.Scope != tool.Once {
		return ""
	}
	return "It needs an approval that it does not have, or no longer has. " + strings.Join(f.reasons, " ")
}

// checkPlanning refuses a write in planning mode.
func (d *decider) checkPlanning(_ context.Context, read *reading, _ *findings) *tool.Error {
	if !read.Session.Planning || !read.MayWrite() {
		return nil
	}
	return tool.Deniedf(tool.PlanningViolation, tool.CodePlanningMode,
		"%s may change things, and this session is in planning mode. Read-only tools are still allowed: %s. Put the change in your plan instead.",
		read.Spec.Name, d.catalog.SomeReads(&read.Session))
}

func (read *reading) policyInput() policy.Input {
	byDefault := read.Spec.Default
	if read.Spec.ReadOnly {
		byDefault = tool.Allow // Also where only the operator's override says that it is.
	}
	return policy.Input{
		Tool: read.Spec.Name, Default: byDefault, Script: read.Spec.Script, Session: &read.Session, Shell: read.Traits.Shell, Meaning: read.Traits.Meaning,
		Args: func() map[string]any { return read.entry.Schema.WithDefaults(read.Arguments) },
	}
}

// checkPolicy applies the operator's rules.
func (d *decider) checkPolicy(ctx context.Context, read *reading, f *findings) *tool.Error {
	decision := d.settings.Policy.Decide(read.policyInput())
	f.shadows = append(f.shadows, decision.Shadows...)
	for _, fault := range decision.Faults {
		d.log.WarnContext(ctx, fault.Error())
	}
	if decision.Verdict == tool.Deny {
		f.gatedBy = []string{decision.By}
		return decision.Refusal(read.Spec.Name)
	}
	f.ask(ByTool, read.Traits.LeavesGuard)
	f.ask(ByTool, read.Traits.Ask)
	f.ask(decision.By, decision.Reason)
	return nil
}

// checkLimits refuses a call that a budget or a rate has no room for.
func (d *decider) checkLimits(ctx context.Context, read *reading, f *findings) *tool.Error {
	limits := d.settings.Limits
	if *cmp.Or(read.Spec.Repeats, &limits.Repeats) == 0 {
		return new(limit.Loop).Refusal()
	}
	f.budgets = limits.Budgets(&read.Request)
	for _, b := range f.budgets {
		used, _ := d.store.Journal.Spent(ctx, read.Session.ID, b.Name) // A fault is left to admit, which must write.
		if refusal := limit.CheckBudget(b, used); refusal != nil {
			return refusal
		}
	}
	if excess := d.sessions.CheckRate(read.Session.ID, limits, d.now()); excess != nil && !read.Scripted { // admit paces those.
		return excess.Refusal()
	}
	return nil
}

// checkBreaker refuses a call whose upstream's circuit is open.
func (d *decider) checkBreaker(_ context.Context, read *reading, _ *findings) *tool.Error {
	return d.breakers.Check(read.Upstream(), d.settings.Breaker, d.now()).Refusal(read.Upstream())
}
