package gate

import (
	"context"
	"strconv"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// approve notes what the operator has said of a call. It refuses one that was denied, also if that no longer needs asking.
func (g *Gate) approve(ctx context.Context, c *Candidate, f *Findings) *tool.Result {
	needed := len(f.reasons) > 0
	if c.Edit != nil && (!needed || c.Edit.Covers(f.guardsLeft(c))) {
		f.Grant = c.Edit.Grants[0]
	}
	if !needed && !g.Approvals.HasOpen(c.Session.ID) {
		return nil
	}
	if c.Previewer != nil && needed {
		f.preview = c.Previewer.Preview(ctx, &c.Call)
	}
	f.Question = g.question(c, f)
	standing, err := g.Approvals.Standing(ctx, f.Question)
	switch {
	case err != nil && (needed || c.MayWrite()):
		return tool.Refuse(tool.JournalDown(err))
	case standing.Denied():
		return approval.Refusal(standing.Escalation)
	case needed && f.Grant == nil:
		f.Grant, f.Pending = standing.Grant, standing.Escalation
	}
	return nil
}

// stands reports whether a grant that was used has not been revoked since.
func (g *Gate) stands(ctx context.Context, grant string) bool {
	revoked, _ := g.Approvals.Revoked(ctx, grant) // In doubt it has been.
	return !revoked
}

func (g *Gate) question(c *Candidate, f *Findings) *approval.Question {
	// The same words mean another thing in a build's folder. The workspace counts as one on every machine.
	root, name, leaves := c.Root, c.Spec.Name, c.Traits.LeavesGuard != ""
	if root == g.Workspace {
		root = ""
	}
	bound := strings.Join(append([]string{c.Traits.Bind}, f.overQuotas...), "\x00")
	digests := func(identity string) (call, exact string) {
		return g.Digest("asked", name, identity, root), g.Digest("grant", name, identity, bound, root, strconv.FormatBool(leaves))
	}
	asking := *c // Usable is also called from other goroutines.
	q := &approval.Question{
		Session: c.Session.ID, Principal: c.Session.Principal, Tool: name, Definition: c.Spec.Definition, Behaviour: c.Spec.Behaviour,
		NoChange: f.preview.NoChange, LeavesGuard: len(f.guardsLeft(c)) > 0, Line: policy.ReadLine(c.Traits.Shell), Key: c.Key.Name,
		Usable: func(grant *tool.Grant) bool { return !asking.Edit.RestsOn(grant) && g.withinRights(&asking, grant) },
	}
	q.Call.Now, q.Digest.Now = digests(c.Identity())
	q.Call.Old, q.Digest.Old = digests(c.OldIdentities()[0])
	if f.preview.State != "" {
		q.Seen = g.Digest("seen", f.preview.State)
	}
	return q
}

// withinRights reports whether whoever gave a grant could give it for this call, by today's config.
func (g *Gate) withinRights(c *Candidate, grant *tool.Grant) bool {
	approver := g.Approvers[grant.Approver]
	return grant.Approver == "" || approver.MayGive(grant.Scope, grant.Reach) == nil && approver.Fits(c.Spec.Name, c.Input)
}

// Edit gives the edit that the call's grant makes to it, or nil if it is to run as it is. asked names the identity
// of the model's own call.
func (f *Findings) Edit(c *Candidate, asked string) *approval.Edit {
	if f.Grant == nil || f.Grant.Patch == "" || c.Edit.RestsOn(f.Grant) {
		return nil
	}
	return &approval.Edit{Grants: c.Edit.With(f.Grant), Known: f.guardsLeft(c), Asked: asked}
}

// CheckEdit refuses an edited call that its approver has no right to approve.
func (g *Gate) CheckEdit(c *Candidate) *tool.Error {
	if grant := c.Edit.Grants[0]; !g.withinRights(c, grant) {
		return tool.Deniedf(tool.PolicyViolation, tool.CodePolicyDenied, "The edited call of %s is not one that %s may approve.", c.Spec.Name, grant.Approver)
	}
	return nil
}

// Previewed gives the state of which the approver was shown a preview, if the call's grant rests on one.
func (f *Findings) Previewed(c *Candidate) string {
	if f.Grant == nil || f.Grant.Reach.Widened() || c.Edit != nil {
		return ""
	}
	return f.preview.State
}

// NewEscalation puts a call that must ask into words for its approver.
func (g *Gate) NewEscalation(ctx context.Context, c *Candidate, f *Findings, parent tool.ExecutionID) secret.Redacted[*pb.Escalation] {
	now := g.Now()
	return secret.Message(c.Masker, wire.Escalation(&tool.Escalation{
		ID: approval.NewID("esc-"), Parent: parent, Session: c.Session, CallID: c.ID, Tool: c.Spec.Name, Arguments: string(c.Arguments),
		Reason:      text.Clip(f.Reason(c)+g.origins(ctx, c, f), tool.MaxMessage),
		Preview:     approval.PreviewText(&c.Call, f.preview, c.Input().Args, c.redact),
		LeavesGuard: f.Question.LeavesGuard, State: tool.Pending, Created: now, Expires: now.Add(g.Approval.TTL),
	}))
}

// Decision returns the decision that a call runs on, so that its record says who approved it and why. A grant
// from another session or principal keeps its escalation to itself.
func (g *Gate) Decision(ctx context.Context, c *Candidate, f *Findings) *tool.Escalation {
	if f.Grant == nil || f.Grant.Session != c.Session.ID || f.Grant.Principal != c.Session.Principal {
		return nil
	}
	e, _ := g.Approvals.Escalation(context.WithoutCancel(ctx), f.Grant.EscalationID, false) // The record has the grant's id in any case.
	return e
}
