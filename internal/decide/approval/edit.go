package approval

import (
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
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
