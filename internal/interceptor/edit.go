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

// edited reads the call that the patch of the plan's grant makes.
func (p *plan) edited() (*reading, *tool.Result) {
	g := p.consent.grant
	read := p.run.unread()
	read.edit = &approval.Edit{Grants: p.edit.With(g), Known: guardsLeft(p.reading, p.findings), Asked: cmp.Or(p.repeat.call.Asked, p.repeat.call.Identity)}
	read.repairs = append(slices.Clip(p.repairs), tool.Repair{Kind: "approver_edit", Detail: g.DecidedBy + " edited the arguments before approving the call"})
	read.entry, read.Spec, read.Arguments = p.entry, p.Spec, approval.Merge(p.Arguments, []byte(g.Patch))
	if err := read.setArguments(string(read.Arguments), false); err != nil {
		return read, refusedBy("arguments", err)
	}
	if !p.decider.withinRights(read, g) {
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
