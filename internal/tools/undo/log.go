package undo

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The log is a gob stream of events, of which a crash can tear only the last. JSON would change a name that is not UTF-8.
type event struct {
	// Workspace is set in the first event, which holds all that was known when the log was written anew.
	Workspace string
	Seen      []sighting
	Records   []*record
	// Dropped counts the oldest records that have gone.
	Dropped int
	Began   []*Command
	Ended   []tool.ExecutionID
}

// logSlack is how much the log may grow, beyond twice its first event, before it is written anew.
const logSlack = 256 << 10

func (h *History) logPath() string { return filepath.Join(h.o.Dir, "log") }

func (h *History) load() error {
	f, err := os.Open(h.logPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	decoder := gob.NewDecoder(bufio.NewReader(f))
	for {
		var e event
		if err := decoder.Decode(&e); err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				h.o.Log.Warn("undo's log is damaged, and its later calls cannot be undone", "error", err)
				h.open = nil // They may have ended long ago.
			}
			h.replan = true // The budget may have changed.
			return nil
		}
		if e.Workspace != "" && e.Workspace != h.o.Workspace {
			return nil // The state folder has been given to another workspace.
		}
		for _, s := range e.Seen {
			h.index.set(s, func(string, state) {})
		}
		h.records = append(h.records, e.Records...)
		h.records = h.records[min(e.Dropped, len(h.records)):]
		h.open = slices.DeleteFunc(append(h.open, e.Began...), func(c *Command) bool { return slices.Contains(e.Ended, c.ID) })
	}
}

// save adds to the log what has happened since the last time, and reports whether it could. If not, all is still
// in memory, and the next save tries again.
func (h *History) save() bool {
	if h.closed {
		return false
	}
	if h.encoder != nil && h.encoder.Encode(&h.unsaved) == nil {
		h.unsaved = event{}
		if size, _ := h.log.Seek(0, io.SeekCurrent); size > 2*h.compacted+logSlack {
			_ = h.compact() // The log is whole as it is.
		}
		return true
	}
	err := h.compact()
	if err != nil {
		h.o.Log.Warn("undo's log cannot be written, so the latest calls can be undone only until a restart", "error", err)
	}
	return err == nil
}

// compact writes the log anew.
func (h *History) compact() error {
	h.closeLog()
	h.unsaved = event{}
	all := event{Workspace: h.o.Workspace, Records: h.records, Began: h.open}
	h.index.each("", func(name string, n *node) { all.Seen = append(all.Seen, sighting{name, n.state, n.stamp}) })
	f, err := os.OpenFile(h.logPath()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	encoder := gob.NewEncoder(f)
	if err = errors.Join(encoder.Encode(&all), f.Sync()); err == nil {
		err = os.Rename(f.Name(), h.logPath())
	}
	if err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	h.log, h.encoder = f, encoder
	h.blobs.unsynced[h.o.Dir] = true
	h.compacted, _ = f.Seek(0, io.SeekCurrent)
	return nil
}

func (h *History) closeLog() {
	if h.log != nil {
		h.log.Close()
	}
	h.log, h.encoder = nil, nil
}
