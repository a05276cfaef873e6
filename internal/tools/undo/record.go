package undo

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// pulseEvery is how often the log's time is set while a command runs, so that the time of a crash is known.
	pulseEvery = time.Second
	// maxReported bounds the paths that wait in a Report, and maxNamed those that one note names.
	maxReported = 1000
	maxNamed    = 5
)

// A Command is a call that may be changing the workspace. Its exported fields are in the log.
type Command struct {
	Caller
	// Paths are all that it may change. A command line has none, and may change any.
	Paths      []string
	Protection *sandbox.Protection
	IsUndo     bool

	h    *History
	line string
	// detached, if set, says whether processes that outlived the command still run.
	detached func() bool
	report   Report
}

// Report is what a call's result says of its changes.
type Report struct {
	// Changed has .git in place of the files in one.
	Changed, Notes []string
}

// Watch records what a command changes from now on. It returns nil, which is a valid Command, for one that works elsewhere.
func (h *History) Watch(call *tool.Call, line string, protection *sandbox.Protection) *Command {
	if call.Root != h.o.Workspace {
		return nil
	}
	asked := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.walk(asked)
	c := &Command{Caller: callerOf(call), Protection: protection, h: h, line: line}
	h.begin(c)
	if h.pulse == nil {
		h.pulse = time.AfterFunc(pulseEvery, h.beat)
	}
	return c
}

// Check records what the command has changed so far.
func (c *Command) Check() { c.update(func() {}) }

// End is Check for the last time. While detached reports true, processes that the command left are still watched.
func (c *Command) End(detached func() bool) {
	if c != nil && detached() {
		c.update(func() { c.detached = detached })
	} else {
		c.update(func() { c.h.finish(c) })
	}
}

func (c *Command) update(then func()) {
	if c == nil {
		return
	}
	asked := time.Now()
	c.h.mu.Lock()
	defer c.h.mu.Unlock()
	if slices.Contains(c.h.open, c) {
		c.h.walk(asked)
		then()
		c.h.saveFor(c)
	}
}

// Report gives what has been recorded since it was last called.
func (c *Command) Report() (r Report) {
	if c != nil {
		c.h.mu.Lock()
		defer c.h.mu.Unlock()
		r, c.report = c.report, Report{}
	}
	return r
}

// Edit runs write, which changes only these absolute paths and makes the folders above them, and records what it did.
func (h *History) Edit(call *tool.Call, paths []string, write func() error) (Report, error) {
	c := &Command{Caller: callerOf(call)}
	for _, absolute := range paths {
		name, err := filepath.Rel(h.o.Workspace, absolute)
		if err == nil && filepath.IsLocal(name) && !slices.ContainsFunc(h.o.Exclude, func(dir string) bool { return sandbox.Within(dir, absolute) }) {
			c.Paths = append(c.Paths, name)
		}
	}
	if c.Paths == nil {
		return Report{}, write()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attribute(h.observe(differencesAt(&h.o, h.index, c.Paths), c.Paths))
	h.begin(c)
	err := write()
	h.endEdit(c, nil)
	return c.report, err
}

// begin returns once the disk has all that it takes to undo the call, or the log says why not.
func (h *History) begin(c *Command) {
	h.open, h.unsaved.Began = append(h.open, c), append(h.unsaved.Began, c)
	h.saveFor(c)
	h.blobs.unsynced[h.logPath()] = true
	if err := h.blobs.unsynced.sync(h.o.Dir); err != nil {
		h.o.Log.Warn("undo's copies cannot be synced, so a power failure may lose them", "error", err)
	}
}

func (h *History) finish(c *Command) {
	h.open = slices.DeleteFunc(h.open, func(other *Command) bool { return other == c })
	h.unsaved.Ended = append(h.unsaved.Ended, c.ID)
}

func (h *History) endEdit(c *Command, undoes []tool.ExecutionID) {
	changes := h.observe(differencesAt(&h.o, h.index, c.Paths), nil)
	h.add(&record{Caller: c.Caller, Changes: changes, IsUndo: c.IsUndo, Undoes: undoes})
	h.tell(c, changes)
	h.finish(c)
	h.saveFor(c)
}

func (h *History) saveFor(c *Command) {
	if !h.save() {
		c.note("The sidecar's state folder cannot be written, so this call can be undone only until the sidecar restarts.")
	}
}

func (c *Command) note(note string) {
	if !slices.Contains(c.report.Notes, note) && len(c.report.Notes) < maxNamed {
		c.report.Notes = append(c.report.Notes, note)
	}
}

func (h *History) beat() {
	h.mu.Lock()
	h.pulse = nil
	detached := map[*Command]func() bool{}
	if len(h.open) > 0 && !h.closed {
		_ = os.Chtimes(h.logPath(), time.Time{}, time.Now())
		h.pulse = time.AfterFunc(pulseEvery, h.beat)
	}
	for _, c := range h.open {
		detached[c] = c.detached
	}
	h.mu.Unlock()
	for c, runs := range detached {
		if runs != nil && !runs() {
			c.update(func() { h.finish(c) })
		}
	}
}

// recover records what the calls that were open at a crash had done.
func (h *History) recover() {
	if len(h.open) == 0 {
		return
	}
	// Commands end with the sidecar, so what was changed well after its last sign of life is the user's.
	died := time.Now()
	if info, err := os.Stat(h.logPath()); err == nil {
		died = info.ModTime().Add(2 * pulseEvery)
	}
	observe := func(seen []sighting) []change {
		return slices.DeleteFunc(h.observe(seen, nil), func(c change) bool {
			n := h.index.find(c.Path)
			return n != nil && n.Kind != folder && n.stamp.Changed > died.UnixNano()
		})
	}
	for _, c := range slices.Clone(h.open) {
		if c.Paths != nil {
			h.removeStaged(c.Paths)
			h.add(&record{Caller: c.Caller, Changes: observe(differencesAt(&h.o, h.index, c.Paths)), IsUndo: c.IsUndo})
			h.finish(c)
		}
	}
	if len(h.open) > 0 {
		h.attribute(observe(differences(&h.o, h.index)))
	}
	h.open = nil
	h.save()
}

// walk brings the index up to date, unless a walk that began after asked has done so.
func (h *History) walk(asked time.Time) {
	if h.walked.After(asked) {
		return
	}
	h.walked = time.Now()
	h.attribute(h.observe(differences(&h.o, h.index), nil))
	h.enterTracked()
}

// observe enters sightings in the index, keeps their contents and those of the urgent paths, and gives the changes by path.
func (h *History) observe(seen []sighting, urgent []string) (changes []change) {
	var files []content
	var replaced []state
	for _, s := range seen {
		old := h.index.find(s.Path)
		touched := old != nil && old.Skipped && old.stamp.Changed != s.Stamp.Changed
		h.index.set(s, func(name string, was state) {
			changes = append(changes, change{Path: name, Before: was})
			if len(h.open) > 0 {
				replaced = append(replaced, was)
			}
		})
		if touched && !isCache(s.Path) && urgent == nil {
			h.noteSkipped(s.Path)
		}
		if n := h.index.find(s.Path); n != nil && n.Kind == file && !slices.Contains(urgent, s.Path) {
			files = append(files, content{name: s.Path, node: n})
		}
	}
	for _, name := range urgent {
		if n := h.index.find(name); n != nil && n.Kind == file && !h.blobs.has(n.Digest) {
			files = append(files, content{name: name, node: n})
		}
	}
	for _, r := range h.restoring {
		for _, c := range r.Changes {
			replaced = append(replaced, c.Before)
		}
	}
	for _, f := range h.keep(files, replaced, urgent != nil) {
		seen = append(seen, sighting{Path: f.name})
	}
	for _, s := range seen {
		if n := h.index.find(s.Path); n != nil {
			s.State, s.Stamp = n.state, n.stamp
		}
		h.unsaved.Seen = append(h.unsaved.Seen, s)
	}
	// A path below a folder that has gone is met twice.
	slices.SortStableFunc(changes, func(a, b change) int { return strings.Compare(a.Path, b.Path) })
	changes = slices.CompactFunc(changes, func(a, b change) bool { return a.Path == b.Path })
	for i, c := range changes {
		changes[i].After = h.index.stateAt(c.Path)
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.Before.same(c.After) })
	if slices.ContainsFunc(changes, change.mayTrackSkipped) {
		h.trackedEntered = false
	}
	return changes
}

func (h *History) noteSkipped(name string) {
	if len(h.open) > 0 && h.open[len(h.open)-1].Paths == nil {
		h.open[len(h.open)-1].note(fmt.Sprintf("Undo does not cover what is in %q.", text.Clip(name, 200)))
	}
}

// attribute records changes as those of the commands that are running, if any is, and takes back what they may not make.
func (h *History) attribute(changes []change) {
	if len(h.open) == 0 {
		return
	}
	changes = h.takeBackForbidden(changes)
	own := map[*Command][]change{}
	for _, c := range changes {
		author := h.author(c.Path)
		own[author] = append(own[author], c)
	}
	for _, c := range h.open {
		h.add(&record{Caller: c.Caller, Changes: own[c]})
		h.tell(c, own[c])
	}
}

// author picks among the running commands, since the kernel does not say which changed a path. It is the newest
// whose line names the path or a folder above it, or else the newest.
func (h *History) author(name string) *Command {
	if len(h.open) > 1 {
		for _, named := range append([]string{name, path.Base(name)}, ancestors(name)...) {
			for _, c := range slices.Backward(h.open) {
				if mentions(c.line, named) {
					return c
				}
			}
		}
	}
	return h.open[len(h.open)-1]
}

func mentions(line, name string) bool {
	if !strings.Contains(line, name) {
		return false
	}
	for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\n\"'<>|&;()=", r) }) {
		if path.Clean(word) == name {
			return true
		}
	}
	return false
}

// tell adds changes to a call's report.
func (h *History) tell(to *Command, changes []change) {
	var lost []string
	for _, c := range changes {
		if !h.blobs.restorable(c.Before) && c.Before.Kind == file {
			lost = append(lost, c.Path)
		}
		name := c.Path
		if dir := gitDirOf(name); dir != "" {
			name = dir
		}
		// A new folder is implied by the files in it.
		implied := c.Before.Kind == absent && c.After.Kind == folder && len(h.index.find(c.Path).children) > 0
		if len(to.report.Changed) < maxReported && !implied && !c.Before.equivalent(c.After) && !slices.Contains(to.report.Changed, name) {
			to.report.Changed = append(to.report.Changed, name)
		}
	}
	if lost != nil {
		to.note("Undo does not cover the change to " + list(lost) + ": the old content could not be read, or did not fit in undo.max_mb.")
	}
}

func list(paths []string) string {
	var names []string
	for _, name := range paths[:min(len(paths), maxNamed)] {
		names = append(names, text.VisibleLine(text.Clip(name, 200)))
	}
	if len(paths) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-maxNamed))
	}
	return strings.Join(names, ", ")
}

func newID() tool.ExecutionID { return tool.ExecutionID(uuid.Must(uuid.NewV7()).String()) }
