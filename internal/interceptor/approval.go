package interceptor

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// approve is the last step of the gate. It gives a result, or sets the call's grant.
func (c *Chain) approve(ctx context.Context, p *pass) *tool.Result {
	q, reason := c.question(p), text.Clip(p.clean(strings.Join(p.reasons, " ")), maxMessage)
	changed := c.Store.Approvals.Changed()
	standing, err := c.Store.Approvals.Standing(ctx, q)
	if err == nil && standing == (approvals.Standing{}) && !p.dry {
		now := c.Now()
		reason = text.Clip(reason+c.origins(ctx, p), maxMessage)
		asked := secret.Message(p.secrets, wire.Escalation(&tool.Escalation{
			ID: approval.NewID("esc-"), Session: p.Session, CallID: p.ID, Tool: p.Spec.Name,
			Arguments: string(p.Arguments), Reason: reason, LeavesGuard: p.Traits.LeavesGuard != "" || p.guarded,
			State: tool.Pending, Created: now, Expires: now.Add(p.settings.Approval.TTL),
		}))
		// The same call under the same key may have spent the grant that this one found gone.
		standing, err = c.Store.Approvals.Escalate(ctx, q, asked, p.settings.Approval.MaxPending, journal.KeyFree(p.Session.ID, p.claim))
	}
	e, patience := standing.Escalation, min(p.ApprovalWait-c.Now().Sub(p.start), p.timeLeft())
	switch {
	case errors.Is(err, approvals.ErrTooManyPending):
		refusal := tool.Errorf(tool.ResourceExhausted, "too_many_escalations",
			"%sThis session already has %d calls waiting for approval, which is the limit. Wait for the operator to decide those.", denied, p.settings.Approval.MaxPending)
		refusal.Retryable = true
		return tool.Refuse(refusal)
	case err != nil:
		return storeRefusal(p, err)
	case standing.Grant != nil:
		p.Grant = standing.Grant
		return nil
	case e != nil && e.State == tool.Denied:
		result := tool.Refuse(tool.Errorf(tool.PolicyViolation, "approval_denied", "%sThe operator denied this call of %s. %s",
			denied, p.Spec.Name, cmp.Or(e.DecisionReason, "No reason was given.")))
		result.Escalation = e
		return result
	case e != nil && patience > 0 && c.await(ctx, p, q, e, changed, patience):
		return p.again()
	}
	pending := tool.Errorf(tool.PolicyViolation, "approval_required",
		"%s%s needs an enforced operator approval decision, and has not run. %s Send the same call again once the operator has approved it.",
		denied, p.Spec.Name, reason)
	pending.Retryable = true
	return &tool.Result{Status: tool.ApprovalRequired, Error: pending, Escalation: e}
}

// await reports whether the wait for e ended in something that the gate must look at.
func (c *Chain) await(ctx context.Context, p *pass, q approvals.Question, e *tool.Escalation, changed <-chan struct{}, patience time.Duration) bool {
	over, stop := c.After(patience)
	defer stop()
	p.Progress(tool.Waiting(e))
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return true
		case <-over:
			return false
		case <-c.running.draining:
			return false
		}
		changed = c.Store.Approvals.Changed()
		if now, err := c.Store.Approvals.Standing(ctx, q); err == nil && (now.Escalation == nil || now.Escalation.ID != e.ID || now.Escalation.State != tool.Pending) {
			return true
		}
	}
}

// stillApproved reports whether the grant that a call was admitted on stands, or a standing grant covers it.
func (c *Chain) stillApproved(ctx context.Context, p *pass) bool {
	if p.Grant != nil {
		if revoked, _ := c.Store.Approvals.Revoked(ctx, p.Grant.ID); !revoked {
			return true
		}
	}
	standing, err := c.Store.Approvals.Standing(ctx, c.question(p))
	return err == nil && standing.Grant != nil && standing.Grant.Scope != tool.Once
}

func (c *Chain) question(p *pass) approvals.Question {
	need := approval.Need{
		Session: p.Session.ID, Principal: p.Session.Principal, Tool: p.Spec.Name, Definition: p.Spec.Definition,
		LeavesGuard: p.Traits.LeavesGuard != "", Line: policy.ReadLine(p.Traits.Shell),
	}
	// The same words mean another thing in a build's folder. The workspace counts as one on every machine.
	root := p.Root
	if root == c.Workspace {
		root = ""
	}
	need.Digest = c.Store.Digest("grant", p.Spec.Name, p.identity(), p.Traits.Bind+p.overQuotas, root, strconv.FormatBool(need.LeavesGuard))
	need.LeavesGuard = need.LeavesGuard || p.guarded
	return approvals.Question{
		Session: need.Session, Principal: need.Principal, Tool: need.Tool, Digest: need.Digest, Definition: need.Definition, Covers: need.CoveredBy,
	}
}

// approvalOf returns the decision that a call ran on, so that its record says who approved it and
// why. A grant from another session or principal keeps its escalation to itself.
func (c *Chain) approvalOf(ctx context.Context, p *pass) *tool.Escalation {
	g := p.Grant
	if g == nil || g.Session != p.Session.ID || g.Principal != p.Session.Principal {
		return nil
	}
	e, _ := c.Store.Approvals.Escalation(context.WithoutCancel(ctx), g.EscalationID, false) // The record has the grant's id in any case.
	return e
}

// Decide records the operator's decision. It runs nothing: the waiting or re-sent call does.
func (c *Chain) Decide(ctx context.Context, id string, d approval.Decision) (*tool.Escalation, *tool.Grant, error) {
	ttl := c.settings.Load().Approval.TTL
	e, g, err := c.Store.Approvals.Decide(ctx, id, ttl, func(e *tool.Escalation, given *tool.Grant) (*tool.Grant, error) {
		return d.Apply(e, given, c.Now(), ttl)
	})
	if err == nil {
		c.Log.InfoContext(ctx, "decision", "escalation", id, "tool", e.Tool, "state", e.State.String(), "by", e.DecidedBy, "reason", e.DecisionReason)
	}
	return e, g, err
}
