package interceptor

import (
	"cmp"
	"context"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ByTool stands in a record's gated_by where the tool itself asks for approval.
const ByTool = "tool"

// checkPlanning refuses a write in planning mode.
func (c *Chain) checkPlanning(_ context.Context, p *pass) *tool.Error {
	if !p.Session.Planning || !p.MayWrite() {
		return nil
	}
	const most = 20
	var names []string
	for _, e := range c.Catalog.List(&p.Session) {
		if e.Spec.ReadOnly {
			names = append(names, e.Spec.Name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return tool.Errorf(tool.PlanningViolation, tool.CodePlanningMode,
		"%s%s may change things, and this session is in planning mode. Read-only tools are still allowed: %s. Put the change in your plan instead.",
		denied, p.Spec.Name, cmp.Or(strings.Join(names, ", "), "none is in scope"))
}

func (p *pass) policyInput() policy.Input {
	byDefault := p.Spec.Default
	if p.Spec.ReadOnly {
		byDefault = tool.Allow // Also where only the operator's override says that it is.
	}
	return policy.Input{
		Tool: p.Spec.Name, Default: byDefault, Session: &p.Session, Shell: p.Traits.Shell, Meaning: p.Traits.Meaning,
		Args: func() map[string]any { return p.entry.Schema.WithDefaults(p.Arguments) },
	}
}

// checkPolicy applies the operator's rules.
func (c *Chain) checkPolicy(ctx context.Context, p *pass) *tool.Error {
	decision := p.settings.Policy.Decide(p.policyInput())
	p.shadows = append(p.shadows, decision.Shadows...)
	for _, fault := range decision.Faults {
		c.Log.WarnContext(ctx, fault.Error())
	}
	if decision.Verdict == tool.Deny {
		p.gatedBy = []string{decision.By}
		return tool.Errorf(tool.PolicyViolation, tool.CodePolicyDenied, "%sThe policy does not allow this call of %s. %s", denied, p.Spec.Name, decision.Reason)
	}
	p.ask(ByTool, p.Traits.LeavesGuard)
	p.ask(ByTool, p.Traits.Ask)
	p.ask(decision.By, decision.Reason)
	return nil
}
