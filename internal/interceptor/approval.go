package interceptor

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxReplacements is how often a waiting call follows its escalation to a new one. Two sidecars that
// see different files would otherwise replace each other's for ever.
const maxReplacements = 3

// approve is the last step of the gate. It gives a result, or sets the grant that the call needs, if any.
func (c *Chain) approve(ctx context.Context, p *pass) *tool.Result {
	if len(p.reasons) == 0 {
		if p.edit != nil {
			p.Grant = p.edit.grants[0]
		}
		if c.Store.Approvals.HasPending(p.Session.ID) {
			return c.dismiss(ctx, p, c.question(p, tool.Preview{}))
		}
		return nil
	}
	preview := previewOf(ctx, p)
	q := c.question(p, preview)
	woken, stop := c.Store.Approvals.Await(q)
	defer stop()
	standing, err := c.Store.Approvals.Standing(ctx, q)
	isDenied := standing.Escalation != nil && standing.Escalation.State == tool.Denied
	switch {
	case err != nil, isDenied:
	case p.edit.covers(p):
		p.Grant = p.edit.grants[0]
		return nil
	case standing.Grant != nil, p.dry:
	case standing.Escalation != nil:
		err = c.Store.Approvals.Join(ctx, standing.Escalation.ID, q)
	default:
		standing, err = c.escalate(ctx, p, q, preview)
	}
	e, patience := standing.Escalation, min(p.ApprovalWait-c.Now().Sub(p.start), p.timeLeft())
	switch {
	case err != nil:
		return escalationRefusal(p, err)
	case standing.Grant != nil:
		return c.runOn(ctx, p, q, standing.Grant, preview)
	case e != nil && e.State == tool.Denied:
		result := tool.Refuse(tool.Errorf(tool.PolicyViolation, tool.CodeApprovalDenied, "%sThe operator denied this call of %s. %s",
			denied, p.Spec.Name, cmp.Or(e.DecisionReason, "No reason was given.")))
		result.Escalation = e
		return result
	case e != nil && patience > 0 && p.replacements < maxReplacements:
		if result := c.await(ctx, p, q, e, woken, patience); result != nil {
			return result
		}
	}
	pending := notNow(tool.PolicyViolation, tool.CodeApprovalRequired,
		"%s%s needs an enforced operator approval decision, and has not run. %s Send the same call again once the operator has approved it.",
		denied, p.Spec.Name, p.reason())
	return &tool.Result{Status: tool.ApprovalRequired, Error: pending, Escalation: e}
}

func (p *pass) reason() string { return text.Clip(p.clean(strings.Join(p.reasons, " ")), maxMessage) }

func (c *Chain) escalate(ctx context.Context, p *pass, q approvals.Question, preview tool.Preview) (approvals.Standing, error) {
	now := c.Now()
	asked := secret.Message(p.secrets, wire.Escalation(&tool.Escalation{
		ID: approval.NewID("esc-"), Session: p.Session, CallID: p.ID, Tool: p.Spec.Name, Arguments: string(p.Arguments),
		Reason: text.Clip(p.reason()+c.origins(ctx, p), maxMessage), Preview: previewText(p, preview),
		LeavesGuard: p.Traits.LeavesGuard != "" || p.guarded, State: tool.Pending, Created: now, Expires: now.Add(p.settings.Approval.TTL),
	}))
	// The same call under the same key may have spent the grant that this one found gone.
	return c.Store.Approvals.Escalate(ctx, q, asked, p.settings.Approval, journal.KeyFree(p.Session.ID, p.claim))
}

func escalationRefusal(p *pass, err error) *tool.Result {
	switch limits := p.settings.Approval; {
	case errors.Is(err, approvals.ErrTooManyPending):
		return tool.Refuse(notNow(tool.ResourceExhausted, tool.CodeTooManyEscalations,
			"%sThis session already has %d calls waiting for approval, which is the limit. Wait for the operator to decide those.", denied, limits.MaxPending))
	case errors.Is(err, approvals.ErrPendingTooLarge):
		return tool.Refuse(notNow(tool.ResourceExhausted, tool.CodeTooManyEscalations,
			"%sThe calls of one session that wait for approval may hold %d MiB of arguments, and this one of %d bytes would go over that. "+
				"Wait for the operator to decide those, or send less.", denied, limits.MaxPendingMB, len(p.Arguments)))
	}
	return storeRefusal(p, err)
}

// runOn gives the call its grant.
func (c *Chain) runOn(ctx context.Context, p *pass, q approvals.Question, g *tool.Grant, preview tool.Preview) *tool.Result {
	p.Grant = g
	if !g.Reach.Widened() {
		p.Previewed = preview.State
	}
	if g.Scope == tool.Once {
		return nil // What is pending now is a twin's, which this run does not make needless.
	}
	return c.dismiss(ctx, p, q)
}

// dismiss takes the escalation of a call that is let through without it out of the inbox.
func (c *Chain) dismiss(ctx context.Context, p *pass, q approvals.Question) *tool.Result {
	if p.dry {
		return nil
	}
	// Any other fault of the store is left to admit.
	if err := c.Store.Approvals.NotNeeded(ctx, q); errors.Is(err, approvals.ErrDeniedMeanwhile) {
		return storeRefusal(p, err)
	}
	return nil
}

// await waits for e to be settled. It returns nil if the call is left waiting for approval.
func (c *Chain) await(ctx context.Context, p *pass, q approvals.Question, e *tool.Escalation, woken <-chan struct{}, patience time.Duration) *tool.Result {
	over, stop := c.After(patience)
	defer stop()
	p.Progress(tool.Waiting(e))
	for {
		select {
		case <-woken:
		case <-ctx.Done():
			return p.again()
		case <-over:
			return nil
		case <-c.running.draining:
			return nil
		}
		now, err := c.Store.Approvals.Standing(ctx, q)
		if err != nil || now.Escalation != nil && now.Escalation.ID == e.ID && now.Escalation.State == tool.Pending {
			continue
		}
		if now.Grant != nil {
			return p.again()
		}
		ended, err := c.Store.Approvals.Escalation(ctx, e.ID, false)
		if err == nil && ended.End == tool.Withdrawn {
			result := tool.Skip(tool.CodeApprovalWithdrawn, "its request for approval was withdrawn, so it is no longer wanted.")
			result.Error.Retryable, result.Escalation = false, ended
			return result
		}
		if err == nil && ended.End == tool.Replaced {
			p.replacements++
		}
		return p.again()
	}
}

// stillApproved reports whether the grant that a call was admitted on stands, or a standing grant covers it.
func (c *Chain) stillApproved(ctx context.Context, p *pass) bool {
	if p.Grant != nil {
		if revoked, _ := c.Store.Approvals.Revoked(ctx, p.Grant.ID); !revoked {
			return true
		}
	}
	standing, err := c.Store.Approvals.Standing(ctx, c.question(p, previewOf(ctx, p)))
	return err == nil && standing.Grant != nil && standing.Grant.Scope != tool.Once
}

func (c *Chain) question(p *pass, preview tool.Preview) approvals.Question {
	need := approval.Need{
		Session: p.Session.ID, Principal: p.Session.Principal, Tool: p.Spec.Name, Definition: p.Spec.Definition,
		LeavesGuard: p.Traits.LeavesGuard != "", Line: policy.ReadLine(p.Traits.Shell),
	}
	// The same words mean another thing in a build's folder. The workspace counts as one on every machine.
	root := p.Root
	if root == c.Workspace {
		root = ""
	}
	identity := p.identity()
	need.Digest = c.Store.Digest("grant", p.Spec.Name, identity, p.Traits.Bind+p.overQuotas, root, strconv.FormatBool(need.LeavesGuard))
	need.LeavesGuard = need.LeavesGuard || p.guarded
	need.NoChange = preview.NoChange
	if preview.State != "" {
		need.Seen = c.Store.Digest("seen", preview.State)
	}
	// Covers is also called from other goroutines, so it gets a copy of the pass.
	asking := *p
	return approvals.Question{
		Session: need.Session, Principal: need.Principal, Tool: need.Tool, Key: p.Key.Name,
		Asked: c.Store.Digest("asked", p.Spec.Name, identity, root), Digest: need.Digest, Definition: need.Definition, Seen: need.Seen,
		Covers: func(g *tool.Grant) bool {
			return need.CoveredBy(g) && !asking.edit.rests(g) && asking.withinRights(g)
		},
	}
}

// withinRights reports whether whoever gave a grant could give it for this call, by today's config.
func (p *pass) withinRights(g *tool.Grant) bool {
	approver := p.settings.Approvers[g.Approver]
	return g.Approver == "" || approver.MayGive(g.Scope, g.Reach) == nil && approver.Fits(p.Spec.Name, p.policyInput)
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
