package undo

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// The oldest records go once they hold more than this, since they are all in memory.
const (
	maxRecords = 10_000
	maxChanges = 500_000
)

// maxReserve is what is left free of the disk, or a tenth of a small one.
const maxReserve = 256 << 20

// A content is a file of the index.
type content struct {
	name string
	*node
	rank rank
}

// A rank says how much is lost with a file, the most first.
type rank int

const (
	onlyCopy rank = iota
	ofGit
	inGit
)

// budget is how much may be kept. It takes no more of a disk that is nearly full.
func (h *History) budget() int64 {
	budget := h.o.MaxMB << 20
	var disk unix.Statfs_t
	if unix.Statfs(h.blobs.dir, &disk) == nil {
		block := int64(disk.Bsize) //nolint:unconvert // It has 32 bits on macOS.
		reserve := min(maxReserve, int64(disk.Blocks)*block/10)
		budget = min(budget, h.blobs.total+max(int64(disk.Bavail)*block-reserve, 0))
	}
	return budget
}

// keep copies the contents of files that have changed, as far as there is room. The contents in replaced are those
// of a record that is being made, and stay. With urgent, a call is about to replace the files, which come before all.
// If it had to make room, it gives the files that it copied, which may be others too.
func (h *History) keep(files []content, replaced []state, urgent bool) (replanned []content) {
	if len(files) == 0 && !h.replan {
		return nil
	}
	root, err := os.OpenRoot(h.o.Workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	budget, needed := h.budget(), int64(0)
	for _, f := range files {
		needed += onDisk(f.Size)
	}
	if h.blobs.total+needed > budget || h.replan && !urgent {
		files = h.makeRoom(root, budget, files, replaced, urgent)
		replanned = files
	}
	for _, f := range files {
		err := h.blobs.keep(root, f.name, f.node)
		if errors.Is(err, errReplaced) {
			f.stamp.Racy = true
		} else if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			h.o.Log.Warn("a file's content cannot be kept for undo", "path", f.name, "error", err)
			if errors.Is(err, syscall.ENOSPC) {
				h.replan = true
				break
			}
		}
	}
	return replanned
}

// makeRoom decides anew what is kept, drops the rest, and gives the files that have yet to be copied. The workspace
// gets up to three quarters of the budget, then come the records from the newest on, and then the rest of the workspace.
func (h *History) makeRoom(root *os.Root, budget int64, changed []content, replaced []state, urgent bool) (missing []content) {
	wanted, used := map[digest]bool{}, int64(0)
	take := func(s state, limit int64) bool {
		if s.Kind != file || wanted[s.Digest] {
			return true
		}
		if used+onDisk(s.Size) > limit {
			return false
		}
		used += onDisk(s.Size)
		wanted[s.Digest] = s.Digest != digest{}
		return true
	}
	taken, isNew := map[*node]bool{}, map[*node]bool{}
	takeFile := func(f content, limit int64) {
		// A file tool copies only its own files.
		if taken[f.node] || urgent && !isNew[f.node] && !h.blobs.has(f.Digest) {
			return
		}
		if taken[f.node] = take(f.state, limit); taken[f.node] && !h.blobs.has(f.Digest) {
			missing = append(missing, f)
		}
	}
	for _, s := range replaced {
		if h.blobs.has(s.Digest) {
			take(s, budget)
		}
	}
	for _, f := range changed {
		if isNew[f.node] = true; urgent {
			takeFile(f, budget)
		}
	}
	// The last tenth stays free, so that this is not done for every call.
	all, pinned, most := ranked(root, h.index), used, budget*9/10
	for _, f := range all {
		// What git can give back pushes no record out.
		if f.rank < inGit || isNew[f.node] || h.blobs.has(f.Digest) {
			takeFile(f, min(pinned+budget*3/4, budget))
		}
	}
	for i, r := range slices.Backward(h.records) {
		if slices.ContainsFunc(r.Changes, func(c change) bool { return h.blobs.has(c.Before.Digest) && !take(c.Before, most) }) {
			h.dropRecords(i + 1)
			break
		}
	}
	for _, f := range all {
		takeFile(f, most)
	}
	if !urgent {
		h.replan = pinned > 0 && slices.ContainsFunc(changed, func(f content) bool { return !taken[f.node] })
	}
	if err := h.blobs.sweep(wanted); err != nil {
		h.o.Log.Warn("old contents cannot be removed from undo's folder", "error", err)
	}
	return missing
}

// ranked lists the files of an index in the order in which they are kept.
func ranked(root *os.Root, index *node) (all []content) {
	clean := map[*node]bool{}
	index.each("", func(name string, n *node) {
		if n.Kind == file {
			all = append(all, content{name: name, node: n})
		}
	})
	eachTracked(root, index, func(name string, e rules.IndexEntry) {
		if f := index.find(name); f != nil {
			clean[f] = uint32(f.Size) == e.Size && f.Modified == e.Modified.UnixNano()
		}
	})
	for i, f := range all {
		if gitDirOf(f.name) != "" && !rules.RunsGit("/"+f.name) {
			all[i].rank = ofGit
		} else if clean[f.node] && !rules.RunsOnOpen(f.name) {
			all[i].rank = inGit
		}
	}
	slices.SortStableFunc(all, func(a, b content) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Size, b.Size)) })
	return all
}

func readFile(root *os.Root, name string, limit int64) []byte {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	content, _ := io.ReadAll(io.LimitReader(f, limit))
	return content
}

// referenced gives the contents that the index or a record has.
func (h *History) referenced() map[digest]bool {
	wanted := map[digest]bool{}
	h.index.each("", func(_ string, n *node) { wanted[n.Digest] = true })
	for _, r := range h.records {
		for _, c := range r.Changes {
			wanted[c.Before.Digest] = true
		}
	}
	return wanted
}

// add appends a record, unless it is empty.
func (h *History) add(r *record) {
	if len(r.Changes)+len(r.Undoes) == 0 {
		return
	}
	r.Time = time.Now()
	h.records, h.unsaved.Records = append(h.records, r), append(h.unsaved.Records, r)
	changes := 0
	for i, old := range slices.Backward(h.records) {
		if changes += len(old.Changes); old != r && (changes > maxChanges || len(h.records)-i > maxRecords) {
			h.dropRecords(i + 1)
			break
		}
	}
}

func (h *History) dropRecords(oldest int) {
	h.records = slices.Delete(h.records, 0, oldest)
	h.unsaved.Dropped += oldest
}

// Coverage says what undo leaves out of a workspace.
type Coverage struct {
	Files int
	// Skipped are the folders that it does not enter, and TooLarge the files that do not fit, the largest first.
	Skipped, TooLarge []string
}

// Survey finds the Coverage that a new History would have. It copies nothing.
func Survey(o Options) (c Coverage, err error) {
	root, err := os.OpenRoot(o.Workspace)
	if err != nil {
		return c, err
	}
	defer root.Close()
	index := &node{state: state{Kind: folder}}
	see := func(seen []sighting) bool {
		for _, s := range seen {
			index.set(s, func(string, state) {})
		}
		return seen != nil
	}
	see(differences(&o, index))
	for see(unskipTracked(&o, index)) {
		see(differences(&o, index))
	}
	index.each("", func(name string, n *node) {
		if n.Skipped {
			c.Skipped = append(c.Skipped, name)
		}
	})
	all, total := ranked(root, index), int64(0)
	for _, f := range all {
		total += onDisk(f.Size)
	}
	room := o.MaxMB << 20
	if total > room {
		room = room * 9 / 10
	}
	c.Files = len(all)
	all = slices.DeleteFunc(all, func(f content) bool {
		fits := onDisk(f.Size) <= room
		if fits {
			room -= onDisk(f.Size)
		}
		return fits
	})
	slices.SortStableFunc(all, func(a, b content) int { return cmp.Compare(b.Size, a.Size) })
	for _, f := range all {
		c.TooLarge = append(c.TooLarge, f.name)
	}
	return c, nil
}
