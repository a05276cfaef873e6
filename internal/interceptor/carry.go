package interceptor

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// An outcome is what came of a run's last plan.
type outcome struct {
	*plan
	result *tool.Result
	// earlier is the call whose result this one is given. It gets no record of its own then.
	earlier    tool.ExecutionID
	dispatches []tool.Dispatch
	// state is what is known of the call's effect.
	state effect.State
	// whole is the output, where the result holds only a part of it.
	whole output.Kept
}

func (c *Chain) newOutcome(r *run) *outcome {
	return &outcome{plan: c.decider().newPlan(r, r.unread(), nil), state: effect.DidNotAct}
}

// carryOut decides, and does as the plan says. A call that has waited, or lost a race, is decided anew, so
// that nothing decided earlier can outlive its reasons.
func (c *Chain) carryOut(ctx context.Context, o *outcome) {
	for o.result == nil {
		o.plan = c.decider().decide(ctx, o.run)
		if o.step == refuse && errors.Is(context.Cause(ctx), tool.ErrBlocked) {
			// It cannot run before the call that blocks it, but it can ask with that.
			if p := o.decider.decide(context.WithoutCancel(ctx), o.run); p.step == ask {
				o.plan, p.ApprovalWait = p, 0
			}
		}
		if o.repeat.WaitsForSettling() && c.settleFirst(ctx, o) {
			continue
		}
		switch o.step {
		case refuse:
			o.result = o.refusal
		case followEarlier:
			o.result = c.followEarlier(ctx, o)
		case ask:
			o.result = from("gate", c.ask(ctx, o))
		case open:
			o.result = c.runEnvelope(ctx, o.run)
		case proceed:
			o.result = c.act(ctx, o)
		}
	}
	c.afterRefusal(ctx, o)
	c.countRepeat(o)
}

// countRepeat lets the stage loop know of the outcome.
func (c *Chain) countRepeat(o *outcome) {
	sum, counts := limit.HashResult(o.result)
	if !counts || o.earlier != "" || o.step == open || o.Traits.Poll || o.result.Error != nil && (o.result.Error.Stage == "loop" || o.result.Error.Stage == "journal") {
		return
	}
	lane, call := streak(o.run, o.reading)
	seen := limit.Outcome{Call: call, Result: sum, Read: len(o.dispatches) > 0 && !o.MayWrite()}
	if o.Spec != nil {
		seen.Limit = o.Spec.Repeats
	}
	c.Sessions.Observe(lane, seen, o.decider.settings.Limits.Repeats, c.Now())
}
