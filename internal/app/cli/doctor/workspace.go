package doctor

import (
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// workspace says who is offered it, and what undo leaves out of it.
func (r *report) workspace(flag string, d *daemon.Daemon) {
	switch offer := daemon.WorkspaceOffer(flag, d.Workspace, d.Config()); offer.To {
	case tool.Nobody:
		why, fix, _ := strings.Cut(offer.Why, ". Start")
		r.add(Warning, "workspace", why, "Start"+fix)
		return
	case tool.WhoNames:
		r.add(OK, "workspace", offer.Why, "")
	default:
	}
	c, err := undo.Survey(d.UndoOptions())
	var skipped string
	if len(c.Skipped) > 0 {
		skipped = "; it does not enter " + some(c.Skipped)
	}
	switch {
	case err != nil:
		r.add(Warning, "undo", err.Error(), "Make the workspace readable.")
	case len(c.TooLarge) > 0:
		r.add(Warning, "undo", fmt.Sprintf("%d of %d files are not covered, since they do not fit: %s%s", len(c.TooLarge), c.Files, some(c.TooLarge), skipped),
			"Raise undo.max_mb, or move large files out of the workspace.")
	default:
		r.add(OK, "undo", fmt.Sprintf("it covers %d files%s", c.Files, skipped), "")
	}
}

// some names the first few.
func some(names []string) string {
	list := text.VisibleLine(strings.Join(names[:min(len(names), maxNamed)], ", "))
	if len(names) > maxNamed {
		list += fmt.Sprintf(" and %d more", len(names)-maxNamed)
	}
	return list
}
