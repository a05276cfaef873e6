package interceptor

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// maxReplacements is how often a waiting call follows its escalation to a new one. Two sidecars that
// see different files would otherwise replace each other's for ever.
const maxReplacements = 3

func (p *plan) reason() string {
	return text.Clip(p.clean(strings.Join(p.findings.reasons, " ")), output.MaxMessage)
}

// ask puts the call to the operator, and waits for as long as its caller has said. It returns nil if the
// call is to be decided again.
func (c *Chain) ask(ctx context.Context, o *outcome) *tool.Result {
	r, q := o.run, o.consent.question
	woken, stop := c.Store.Approvals.Await(q)
	defer stop()
	e, refusal := c.escalate(context.WithoutCancel(ctx), o)
	if e == nil {
		return refusal
	}
	required := approval.Required(o.Spec.Name, o.reason(), e)
	patience := min(o.ApprovalWait-c.Now().Sub(r.start), r.timeLeft())
	if patience <= 0 || r.replacements >= maxReplacements {
		return required
	}
	over, stop := c.After(patience)
	defer stop()
	o.Progress(tool.Waiting(e))
	defer c.yieldWhenDue(ctx, o)()
	for {
		now, err := c.Store.Approvals.Standing(ctx, q)
		if err == nil && now.Grant != nil {
			return nil
		} else if err == nil && (now.Escalation == nil || now.Escalation.ID != e.ID || now.Denied()) {
			break
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return nil
		case <-over:
			return required
		case <-c.Store.InFlight.Stopping():
			return required
		}
	}
	switch ended, err := c.Store.Approvals.Escalation(ctx, e.ID, false); {
	case err != nil:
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
	if pending := o.consent.pending; pending != nil {
		if err := c.Store.Approvals.Join(ctx, pending.ID, o.consent.question); err != nil {
			return nil, storeRefusal(err)
		} else if len(others) == 0 {
			return pending, nil
		}
	}
	standing, err := c.Store.Approvals.Escalate(ctx, o.decider.settings.Approval, c.askOf(ctx, o.plan, parent), others...)
	if err != nil {
		return nil, storeRefusal(err)
	}
	if standing.Denied() {
		return nil, nil
	}
	return standing.Escalation, nil
}

func (c *Chain) askOf(ctx context.Context, p *plan, parent tool.ExecutionID) approvals.Ask {
	q, now := p.consent.question, c.Now()
	return approvals.Ask{
		Question: q,
		Escalation: secret.Message(p.secrets, wire.Escalation(&tool.Escalation{
			ID: approval.NewID("esc-"), Parent: parent, Session: p.Session, CallID: p.ID, Tool: p.Spec.Name, Arguments: string(p.Arguments),
			Reason:      text.Clip(p.reason()+p.origins(ctx), output.MaxMessage),
			Preview:     approval.PreviewText(&p.Call, p.consent.preview, p.policyInput().Args, p.clean),
			LeavesGuard: q.LeavesGuard, State: tool.Pending, Created: now, Expires: now.Add(p.decider.settings.Approval.TTL),
		})),
		// The call's twin may have spent the grant that this one found gone.
		Guard: func(tx *sqldb.Tx) error { return c.Store.Claims.Check(tx, p.wish()) },
	}
}
