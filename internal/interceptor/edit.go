package interceptor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxEchoedEdit is how much of the edited arguments the model is shown.
const maxEchoedEdit = 4 << 10

// An edit is an approver's change to a call. Its methods take a nil one for none.
type edit struct {
	// grants carry the patches, the last applied first. There are several if an edited call was edited again.
	grants []*tool.Grant
	// known holds the guards that the approver knew the call to leave.
	known []string
	// asked names the identity of the model's own call, which is the one that it would repeat.
	asked string
}

func (e *edit) restsOn(g *tool.Grant) bool {
	return e != nil && slices.ContainsFunc(e.grants, func(own *tool.Grant) bool { return own.ID == g.ID })
}

// covers reports whether the edit is approval enough: the edited call leaves no guard, and goes over
// no quota, that the approver was not told of.
func (e *edit) covers(read *reading, f findings) bool {
	return !slices.ContainsFunc(guardsLeft(read, f), func(guard string) bool { return !slices.Contains(e.known, guard) })
}

func guardsLeft(read *reading, f findings) []string {
	guards := slices.Clone(f.overQuotas)
	if read.Traits.LeavesGuard != "" {
		guards = append(guards, read.Traits.LeavesGuard)
	}
	if f.flow {
		guards = append(guards, "flow")
	}
	return guards
}

// grants lists all that admit must use for the call.
func (p *plan) grants() (all []*tool.Grant) {
	if g := p.consent.grant; g != nil && !p.edit.restsOn(g) {
		all = append(all, g)
	}
	if p.edit != nil {
		all = append(all, p.edit.grants...)
	}
	return all
}

// edited reads the call that the patch of a plan's grant makes.
func (d *decider) edited(r *run, p *plan) (*reading, *tool.Result) {
	g := p.consent.grant
	read := r.unread()
	read.edit = &edit{grants: p.grants(), known: guardsLeft(p.reading, p.findings), asked: cmp.Or(p.repeat.call.Asked, p.repeat.call.Identity)}
	read.repairs = append(slices.Clip(p.repairs), tool.Repair{Kind: "approver_edit", Detail: g.DecidedBy + " edited the arguments before approving the call"})
	read.entry, read.Spec, read.Arguments = p.entry, p.Spec, approval.Merge(p.Arguments, []byte(g.Patch))
	if err := read.setArguments(string(read.Arguments), false); err != nil {
		return read, refusedBy("arguments", err)
	}
	if !d.withinRights(read, g) {
		return read, refusedBy("gate", tool.Deniedf(tool.PolicyViolation, tool.CodePolicyDenied, "The edited call of %s is not one that %s may approve.", p.Spec.Name, g.Approver))
	}
	return read, nil
}

// withEditNote gives the result's text, after words that tell the model of an edit, if there was one.
func (o *outcome) withEditNote() string {
	if o.edit == nil {
		return o.result.Text
	}
	what := "it was to run with"
	if len(o.dispatches) > 0 {
		what = "it ran with"
	}
	note := "The approver edited this call. In place of your arguments, " + what + ": " + text.Clip(o.secrets.RedactArguments(string(o.Arguments)), maxEchoedEdit)
	return strings.TrimSpace(note + "\n\n" + cmp.Or(o.result.Text, o.secrets.RedactJSON(string(o.result.JSON))))
}
