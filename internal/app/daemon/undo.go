package daemon

import (
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tools/files"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// UndoOptions are those of the sidecar's History.
func (d *Daemon) UndoOptions() undo.Options {
	o := undo.Options{Settings: d.config.Undo, Workspace: d.Workspace, Dir: d.Dir.Path("undo"), Log: d.log}
	for _, path := range append(d.ownFiles(), "/proc", "/sys", "/dev") {
		if resolved := sandbox.RealPath(path); path != "" && !sandbox.Within(resolved, d.Workspace) {
			o.Exclude = append(o.Exclude, resolved)
		}
	}
	return o
}

func (d *Daemon) openHistory() (err error) {
	// A patch that a crash cut short is made whole or absent before the history looks at its files.
	if err := files.Recover(d.Dir.Path(patchFile)); err != nil {
		d.log.Warn("a patch that a crash cut short cannot be taken back", "error", err)
	}
	if d.History, err = undo.Open(d.UndoOptions()); err != nil {
		return err
	}
	d.handlers.History = d.History
	d.onClose(d.History.Close)
	return nil
}
