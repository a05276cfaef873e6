package interceptor

import (
	"context"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// consent is what the operator has said of a call.
type consent struct {
	// question is nil where the operator can have said nothing.
	question *approval.Question
	preview  tool.Preview
	// grant is the one that the call runs on, and pending the escalation that already waits for it.
	grant   *tool.Grant
	pending *tool.Escalation
}

// approve is the last step of the gate. It refuses a call that was denied, also one that no longer needs asking.
func (d *decider) approve(ctx context.Context, read *reading, f findings) (found consent, refusal *tool.Result) {
	needed := len(f.reasons) > 0
	if read.edit != nil && (!needed || read.edit.Covers(guardsLeft(read, f))) {
		found.grant = read.edit.Grants[0]
	}
	if !needed && !d.store.Approvals.HasOpen(read.Session.ID) {
		return found, nil
	}
	if previewer, ok := read.entry.Tool.(tool.Previewer); ok && needed {
		found.preview = previewer.Preview(ctx, &read.Call)
	}
	found.question = d.question(read, f, found.preview)
	standing, err := d.store.Approvals.Standing(ctx, found.question)
	switch {
	case err != nil && (needed || read.MayWrite()):
		return found, tool.Refuse(journal.Down(err))
	case standing.Denied():
		return found, approval.Refusal(standing.Escalation)
	case needed && found.grant == nil:
		found.grant, found.pending = standing.Grant, standing.Escalation
	}
	return found, nil
}

// stands reports whether a grant that was used has not been revoked since.
func (d *decider) stands(ctx context.Context, grant string) bool {
	revoked, _ := d.store.Approvals.Revoked(ctx, grant) // In doubt it has been.
	return !revoked
}

func (d *decider) question(read *reading, f findings, preview tool.Preview) *approval.Question {
	// The same words mean another thing in a build's folder. The workspace counts as one on every machine.
	root, name, leaves := read.Root, read.Spec.Name, read.Traits.LeavesGuard != ""
	if root == d.workspace {
		root = ""
	}
	bound := strings.Join(append([]string{read.Traits.Bind}, f.overQuotas...), "\x00")
	digests := func(identity string) (call, exact string) {
		return d.store.Digest("asked", name, identity, root), d.store.Digest("grant", name, identity, bound, root, strconv.FormatBool(leaves))
	}
	asking := *read // Usable is also called from other goroutines.
	q := &approval.Question{
		Session: read.Session.ID, Principal: read.Session.Principal, Tool: name, Definition: read.Spec.Definition, Behaviour: read.Spec.Behaviour,
		NoChange: preview.NoChange, LeavesGuard: leaves || f.guarded(), Line: policy.ReadLine(read.Traits.Shell), Key: read.Key.Name,
		Usable: func(g *tool.Grant) bool { return !asking.edit.RestsOn(g) && d.withinRights(&asking, g) },
	}
	q.Call.Now, q.Digest.Now = digests(read.identity())
	q.Call.Old, q.Digest.Old = digests(read.oldIdentities()[0])
	if preview.State != "" {
		q.Seen = d.store.Digest("seen", preview.State)
	}
	return q
}

// withinRights reports whether whoever gave a grant could give it for this call, by today's config.
func (d *decider) withinRights(read *reading, g *tool.Grant) bool {
	approver := d.settings.Approvers[g.Approver]
	return g.Approver == "" || approver.MayGive(g.Scope, g.Reach) == nil && approver.Fits(read.Spec.Name, read.policyInput)
}

// approval returns the decision that a call ran on, so that its record says who approved it and
// why. A grant from another session or principal keeps its escalation to itself.
func (p *plan) approval(ctx context.Context) *tool.Escalation {
	g := p.Grant
	if g == nil || g.Session != p.Session.ID || g.Principal != p.Session.Principal {
		return nil
	}
	e, _ := p.decider.store.Approvals.Escalation(context.WithoutCancel(ctx), g.EscalationID, false) // The record has the grant's id in any case.
	return e
}
