package undo

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
)

// takeBackForbidden undoes the changes that no running command may make, and gives the others. It leaves a record of
// its own, by which the operator can bring them back.
func (h *History) takeBackForbidden(changes []change) []change {
	var forbidden []string
	isForbidden, above := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		judged := sandbox.Change{Path: filepath.Join(h.o.Workspace, c.Path), Before: h.entry(c.Before), After: h.entry(c.After)}
		if !slices.ContainsFunc(h.open, func(running *Command) bool { return !running.Protection.Forbids(judged) }) {
			forbidden, isForbidden[c.Path] = append(forbidden, c.Path), true
			for _, dir := range ancestors(c.Path) {
				above[dir] = above[dir] || c.Before.Kind != absent
			}
		}
	}
	if forbidden == nil {
		return changes
	}
	targets := map[string]state{}
	for _, c := range changes {
		below := slices.ContainsFunc(ancestors(c.Path), func(dir string) bool { return isForbidden[dir] })
		if isForbidden[c.Path] || below || above[c.Path] && c.After.Kind != folder {
			targets[c.Path] = c.Before
			if !h.blobs.restorable(c.Before) {
				targets[c.Path] = state{} // What the command wrote must go all the same.
			}
		}
	}
	author := h.author(forbidden[0])
	p := h.feasible(targets)
	err := h.restore(p)
	id := newID()
	reverted := h.observe(differencesAt(&h.o, h.index, p.paths()), nil)
	h.add(&record{Caller: Caller{ID: id, Parent: author.ID}, Changes: reverted, IsUndo: true})
	h.o.Log.Warn("a command's changes to protected paths were taken back", "execution_id", author.ID, "paths", list(forbidden), "undo_id", id, "error", err)
	note := fmt.Sprintf("The sandbox took back the change to %s, since such files hold credentials or decide what runs outside it. "+
		`To ask for it, repeat the command with "sandbox_permissions": "require_escalated". A copy is kept: the operator can apply it with "sidecar undo %s".`, list(forbidden), id)
	if err != nil || len(p.conflicts) > 0 {
		note = "The command changed " + list(forbidden) + ", which it may not, and not all of that could be taken back. Tell the user."
	}
	author.note(note)
	for i, c := range changes {
		changes[i].After = h.index.stateAt(c.Path)
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c.Before.same(c.After) })
}

func (h *History) entry(s state) sandbox.Entry {
	e := sandbox.Entry{Exists: s.Kind != absent, Folder: s.Kind == folder, Target: s.Target}
	if s.Kind == file {
		e.Content = func() []byte { return h.blobs.read(s) }
	}
	return e
}
