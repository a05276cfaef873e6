package interceptor

import (
	"cmp"
	"context"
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
}

// rests reports whether the edit comes from the grant.
func (e *edit) rests(g *tool.Grant) bool {
	return e != nil && slices.ContainsFunc(e.grants, func(own *tool.Grant) bool { return own.ID == g.ID })
}

// covers reports whether the edit is approval enough: the edited call leaves no guard, and goes over
// no quota, that the approver was not told of.
func (e *edit) covers(p *pass) bool {
	return e != nil && !slices.ContainsFunc(p.guardsLeft(), func(guard string) bool { return !slices.Contains(e.known, guard) })
}

func (p *pass) guardsLeft() []string {
	guards := strings.Split(p.overQuotas, "\x00")[1:]
	if p.Traits.LeavesGuard != "" {
		guards = append(guards, p.Traits.LeavesGuard)
	}
	if slices.Contains(p.gatedBy, "flow") {
		guards = append(guards, "flow")
	}
	return guards
}

// grants lists all that admit must use for the call.
func (p *pass) grants() (all []*tool.Grant) {
	if p.Grant != nil && !p.edit.rests(p.Grant) {
		all = append(all, p.Grant)
	}
	if p.edit != nil {
		all = append(all, p.edit.grants...)
	}
	return all
}

// runEdited puts the call that the grant's patch makes in the place of the model's, and takes it through
// all of decide that reads arguments.
func (c *Chain) runEdited(ctx context.Context, p *pass, next handler) *tool.Result {
	g, asked := p.Grant, p.Arguments
	edited := &edit{grants: p.grants(), known: p.guardsLeft()}
	// The stages around this one hold p, so it is made anew in place.
	*p = pass{run: p.run, Call: p.call, settings: p.settings, entry: p.entry, repairs: p.repairs, edit: edited}
	p.Spec, p.Arguments = &p.entry.Spec, approval.Merge(asked, []byte(g.Patch))
	p.repairs = append(p.repairs, tool.Repair{Kind: "approver_edit", Detail: g.DecidedBy + " edited the arguments before approving the call"})
	return c.link([]stage{{"arguments", validateEdit}, {"gate", editorsRights}, {"effects", c.effects}, {"gate", c.gate}}, next)(ctx, p)
}

func validateEdit(ctx context.Context, p *pass, next handler) *tool.Result {
	value, _, err := p.entry.Schema.Read(string(p.Arguments), false)
	if err != nil {
		return tool.Refuse(err)
	}
	p.Arguments = value
	return inspect(ctx, p, next)
}

func editorsRights(ctx context.Context, p *pass, next handler) *tool.Result {
	if g := p.edit.grants[0]; !p.withinRights(g) {
		return tool.Refuse(tool.Errorf(tool.PolicyViolation, tool.CodePolicyDenied, "%sThe edited call of %s is not one that %s may approve.", denied, p.Spec.Name, g.Approver))
	}
	return next(ctx, p)
}

// withEditNote gives a result's text, after words that tell the model of an edit, if there was one.
func (p *pass) withEditNote(r *tool.Result) string {
	if p.edit == nil {
		return r.Text
	}
	what := "it was to run with"
	if len(p.dispatches) > 0 {
		what = "it ran with"
	}
	arguments := text.Clip(p.secrets.RedactArguments(string(p.Arguments)), maxEchoedEdit)
	note := "The approver edited this call. In place of your arguments, " + what + ": " + arguments
	return strings.TrimSpace(note + "\n\n" + cmp.Or(r.Text, p.secrets.RedactJSON(string(r.JSON))))
}
