package interceptor

import (
	"context"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxReplacements is how often a waiting call follows its escalation to a new one. Two sidecars that
// see different files would otherwise replace each other's for ever.
const maxReplacements = 3

// ask puts the call to the operator, and waits for as long as its caller has said. It returns nil if the
// call is to be decided again.
func (c *Chain) ask(ctx context.Context, o *outcome) *tool.Result {
	r := o.run
	e, refusal := c.escalate(context.WithoutCancel(ctx), o)
	if e == nil {
		return refusal
	}
	required := approval.Required(o.Spec.Name, o.findings.Reason(&o.Candidate), e)
	patience := min(o.ApprovalWait-c.Now().Sub(r.start), r.timeLeft())
	if patience <= 0 || r.replacements >= maxReplacements {
		return required
	}
	over, stop := c.After(patience)
	defer stop()
	o.Progress(tool.Waiting(e))
	defer c.yieldWhenDue(ctx, o)()
	switch ended, pending := c.Store.Approvals.Wait(ctx, o.findings.Question, e.ID, over, c.Store.InFlight.Stopping()); {
	case pending:
		return required
	case ended == nil:
	case ended.End == tool.Withdrawn:
		return approval.Unwanted(ended)
	case ended.End == tool.Replaced:
		r.replacements++
	}
	return nil
}

// A group is the calls of a batch, or those that a script has started together.
type group struct {
	id tool.ExecutionID
	// later holds those that have not started, and asked says that they have had their turn to ask.
	later []*run
	asked atomic.Bool
}

// escalate returns the escalation that waits for the call. With neither that nor a refusal, the call is to be decided again.
func (c *Chain) escalate(ctx context.Context, o *outcome) (*tool.Escalation, *tool.Result) {
	var (
		parent tool.ExecutionID
		others []approvals.Ask
	)
	if g := o.run.group; g != nil {
		parent = g.id
		for i, first := 0, !g.asked.Swap(true); first && i < len(g.later); i++ {
			if p := c.decider().decide(ctx, g.later[i]); p.step == ask {
				others = append(others, c.askOf(ctx, p, parent))
			}
		}
	}
	if pending := o.findings.Pending; pending != nil {
		if err := c.Store.Approvals.Join(ctx, pending.ID, o.findings.Question); err != nil {
			return nil, store.Refusal(err)
		} else if len(others) == 0 {
			return pending, nil
		}
	}
	standing, err := c.Store.Approvals.Escalate(ctx, o.decider.settings.Approval, c.askOf(ctx, o.plan, parent), others...)
	if err != nil {
		return nil, store.Refusal(err)
	}
	if standing.Denied() {
		return nil, nil
	}
	return standing.Escalation, nil
}

func (c *Chain) askOf(ctx context.Context, p *plan, parent tool.ExecutionID) approvals.Ask {
	return approvals.Ask{
		Question:   p.findings.Question,
		Escalation: p.decider.gate.NewEscalation(ctx, &p.Candidate, &p.findings, parent),
		// The call's twin may have spent the grant that this one found gone.
		Guard: func(tx *sqldb.Tx) error {
			return c.Store.Claims.Check(tx, c.Store.Claims.Wish(p.repeat, p.decider.settings.Effects, p.EffectID))
		},
	}
}
