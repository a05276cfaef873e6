// Package undo records what calls change in the workspace, and takes it back.
//
// An index holds the state of every path as it was last seen, and each content is kept once, by its digest. A walk
// compares the workspace with the index. What differs was done by a command if one is running, and else by the user.
// A file tool looks only at its own paths.
package undo

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "undo" block.
type Settings struct {
	// MaxMB bounds what is kept in the state folder.
	MaxMB int64 `yaml:"max_mb"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{MaxMB: 2048} }

// Validate checks the range.
func (s Settings) Validate() error {
	if s.MaxMB < 1 || s.MaxMB > 1<<30 {
		return fmt.Errorf("max_mb must be from 1 to %d", 1<<30)
	}
	return nil
}

// Options is what a History needs.
type Options struct {
	Settings
	// Workspace and the paths in Exclude are absolute, with no symbolic link in them.
	Workspace string
	Exclude   []string
	// Dir is where the history is kept. One History uses it at a time.
	Dir string
	Log *slog.Logger
}

// History is the changes to one workspace. It is safe for concurrent use.
type History struct {
	o Options

	mu    sync.Mutex
	index *node
	blobs blobs
	// records are in the order in which they were made, and open are the calls that may still change something.
	records []*record
	open    []*Command
	// restoring are the records that an undo is about to take back.
	restoring []*record
	// walked is when the latest walk began.
	walked time.Time
	// replan says that a content was not kept for a reason that may have passed.
	replan bool
	// trackedEntered says that git is known to track no file in a skipped folder.
	trackedEntered bool
	pulse          *time.Timer
	closed         bool

	// unsaved is what has yet to be added to the log. encoder is nil while that must be written anew.
	unsaved   event
	log       *os.File
	encoder   *gob.Encoder
	compacted int64
}

// A record is what one call changed between two looks at the workspace.
type record struct {
	Caller
	Time    time.Time
	Changes []change
	// IsUndo says that it took changes back: those of the calls in Undoes, or those to protected paths.
	IsUndo bool
	Undoes []tool.ExecutionID
}

// Caller says whose a change is.
type Caller struct {
	ID, Parent               tool.ExecutionID
	Session, Turn, Principal string
}

func callerOf(call *tool.Call) Caller {
	return Caller{ID: call.ExecutionID, Parent: call.Parent, Session: call.Session.ID, Turn: call.Session.Turn, Principal: call.Session.Principal}
}

// Open reads the history, and finishes the records of the calls that a crash cut short.
func Open(o Options) (*History, error) {
	h := &History{o: o, index: &node{state: state{Kind: folder}}}
	if err := errors.Join(h.blobs.open(o.Dir), h.load()); err != nil {
		return nil, fmt.Errorf("undo: %w", err)
	}
	h.recover()
	return h, nil
}

// Close is called once no command runs.
func (h *History) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.open) > 0 {
		h.walk(time.Now())
		for len(h.open) > 0 {
			h.finish(h.open[0])
		}
		h.save()
	}
	h.closed = true
	h.closeLog()
	return nil
}

// Forget drops all that is kept of a subject's calls, which can then not be undone. ids are those that the journal still has.
func (h *History) Forget(subject tool.Subject, ids []tool.ExecutionID) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	named := map[tool.ExecutionID]bool{}
	for _, id := range ids {
		named[id] = true
	}
	isNamed := func(c Caller) bool {
		return subject.Has(c.Session, c.Principal) || named[c.ID] || c.Parent != "" && named[c.Parent]
	}
	before := len(h.records) + len(h.open)
	for _, c := range slices.Clone(h.open) {
		if isNamed(c.Caller) {
			c.Caller = Caller{ID: c.ID} // It still runs, and must still be watched.
			before++
		}
	}
	h.records = slices.DeleteFunc(h.records, func(r *record) bool {
		// An undo keeps what the call had written.
		forget := isNamed(r.Caller) || slices.ContainsFunc(r.Undoes, func(id tool.ExecutionID) bool { return named[id] })
		named[r.ID] = named[r.ID] || forget
		return forget
	})
	if before == len(h.records)+len(h.open) {
		return nil
	}
	h.walk(time.Now()) // The index may hold contents that the workspace no longer does.
	return cmp.Or(h.blobs.sweep(h.referenced()), h.compact())
}
