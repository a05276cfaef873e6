package approval

import (
	"cmp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// An Edit is an approver's change to a call. A nil one stands for none.
type Edit struct {
	// Grants carry the patches, the last applied first. There are several if an edited call was edited again.
	Grants []*tool.Grant
	// Known holds the guards that the approver knew the call to leave, and the quotas that it went over.
	Known []string
	// Asked names the identity of the model's own call, which is the one that it would repeat.
	Asked string
}

// RestsOn reports whether the grant's patch is a part of the edit.
func (e *Edit) RestsOn(g *tool.Grant) bool {
	return e != nil && slices.ContainsFunc(e.Grants, func(own *tool.Grant) bool { return own.ID == g.ID })
}

// Covers reports whether the edit is approval enough for the edited call: that leaves no guard that the approver was not told of.
func (e *Edit) Covers(guards []string) bool {
	return !slices.ContainsFunc(guards, func(guard string) bool { return !slices.Contains(e.Known, guard) })
}

// With lists all the grants that a call uses if it runs on g, which may be nil.
func (e *Edit) With(g *tool.Grant) (all []*tool.Grant) {
	if g != nil && !e.RestsOn(g) {
		all = append(all, g)
	}
	if e != nil {
		all = append(all, e.Grants...)
	}
	return all
}

// maxEchoedEdit is how much of the edited arguments the model is shown.
const maxEchoedEdit = 4 << 10

// EditNote gives the text of an edited call's output, after words that tell the model of the edit.
func EditNote(secrets *secret.Masker, arguments []byte, output tool.Output, ran bool) string {
	what := "it was to run with"
	if ran {
		what = "it ran with"
	}
	note := "The approver edited this call. In place of your arguments, " + what + ": " + text.Clip(secrets.RedactArguments(string(arguments)), maxEchoedEdit)
	return strings.TrimSpace(note + "\n\n" + cmp.Or(output.Text, secrets.RedactJSON(string(output.JSON))))
}
