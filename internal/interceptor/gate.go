package interceptor

import (
	"context"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// denied starts the message of each refusal by the gate.
const denied = "Safety gateway denied execution: "

// A check refuses a call, or notes with ask why it needs approval, or does neither. It spends nothing.
type check struct {
	run func(context.Context, *pass) *tool.Error
	// once marks a check of what admit spends, of what retry watches, or of where the arguments came from.
	// Every other is made again before each attempt.
	once bool
}

// checks holds the gate's checks. Those that say "never" come before those that say "not now".
func (c *Chain) checks() []check {
	return []check{
		{run: c.checkPlanning},
		{run: c.checkPolicy},
		{run: c.checkLimits, once: true},
		{run: c.checkQuotas, once: true},
		{run: c.checkFlow, once: true},
		{run: c.checkBreaker, once: true},
	}
}

// gate decides, and spends nothing. Approval comes last, so that nobody is asked about a call that
// would be refused anyway.
func (c *Chain) gate(ctx context.Context, p *pass, next handler) *tool.Result {
	if refusal := c.judge(ctx, p); refusal != nil {
		return tool.Refuse(refusal)
	}
	if result := c.approve(ctx, p); result != nil {
		return result
	}
	if p.Grant != nil && p.Grant.Patch != "" && !p.edit.rests(p.Grant) {
		return c.runEdited(ctx, p, next)
	}
	result := next(ctx, p)
	result.Escalation = c.approvalOf(ctx, p)
	return result
}

func (c *Chain) judge(ctx context.Context, p *pass) *tool.Error {
	for _, check := range c.gateChecks {
		if refusal := check.run(ctx, p); refusal != nil {
			return refusal
		}
	}
	return nil
}

// ask notes that something needs the call to be approved, unless its reason is empty.
func (p *pass) ask(by, reason string) {
	if reason != "" {
		p.gatedBy, p.reasons = append(p.gatedBy, by), append(p.reasons, strings.TrimSuffix(reason, ".")+".")
	}
}

// objection decides again on a call that has been admitted, by the config and the grants as they are
// now. It says why the call may make no further attempt, or returns "".
func (c *Chain) objection(ctx context.Context, admitted *pass) string {
	p := &pass{run: admitted.run, Call: admitted.Call, settings: c.settings.Load(), entry: admitted.entry}
	exact := tool.Request{Name: p.Spec.Name, Session: p.Session}
	// A tool whose source is away for the moment is left to the attempt.
	if _, _, err := c.Catalog.Resolve(ctx, &exact, false); err != nil && !tool.Transient(err.Category) {
		return "The tool is no longer available."
	}
	for _, check := range c.gateChecks {
		if check.once {
			continue
		}
		if refusal := check.run(ctx, p); refusal != nil {
			return refusal.Message
		}
	}
	if len(p.reasons) > 0 && !c.stillApproved(ctx, p) {
		return "It needs an approval that it does not have, or no longer has. " + strings.Join(p.reasons, " ")
	}
	return ""
}
