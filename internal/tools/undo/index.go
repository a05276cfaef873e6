package undo

import (
	"crypto/sha256"
	"maps"
	"path"
	"slices"
	"strings"
)

type kind uint8

const (
	absent kind = iota
	file
	folder
	link
	// special is a pipe, socket or device. It can be removed, and not restored.
	special
)

type digest [sha256.Size]byte

// A state is what a path holds.
type state struct {
	Kind           kind
	Mode, UID, GID uint32
	// Size and Modified are a file's. They stand for its content while Digest is zero.
	Size, Modified int64
	Digest         digest
	// Entries is set for git's index. It leaves out the times, which even `git status` writes.
	Entries digest
	Target  string
	// Skipped marks a folder that no walk enters.
	Skipped bool
}

func (s state) same(other state) bool {
	switch {
	case s.Kind != other.Kind || s.Mode != other.Mode || s.Target != other.Target:
		return false
	case s.Digest != digest{} && other.Digest != digest{}:
		return s.Digest == other.Digest
	}
	return s.Size == other.Size && s.Modified == other.Modified
}

// equivalent is same, for all that a person cares about.
func (s state) equivalent(other state) bool {
	return s.same(other) || s.Entries != digest{} && s.Entries == other.Entries
}

// A stamp differs after any change to a path, and no program can set it back.
type stamp struct {
	Inode   uint64
	Changed int64
	// Racy says that the path was seen so soon after a change that the next may get the same time.
	Racy bool
}

// A sighting is a path as it was found. Paths are relative to the workspace.
type sighting struct {
	Path  string
	State state
	Stamp stamp
}

type change struct {
	Path          string
	Before, After state
}

// A node is a path in the index.
type node struct {
	state
	stamp    stamp
	children map[string]*node
	// listed is the stamp that a folder had when all of its entries were last read.
	listed stamp
}

// find gives the node at a path below n, or nil.
func (n *node) find(name string) *node {
	if name == "." {
		return n
	}
	for part := range strings.SplitSeq(name, "/") {
		if n = n.children[part]; n == nil {
			break
		}
	}
	return n
}

func (n *node) stateAt(name string) state {
	if found := n.find(name); found != nil {
		return found.state
	}
	return state{}
}

// each visits all below n, a folder before what is in it.
func (n *node) each(prefix string, visit func(name string, n *node)) {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		child := n.children[name]
		visit(prefix+name, child)
		child.each(prefix+name+"/", visit)
	}
}

// set enters a sighting, and tells replaced what each path that it affects held before.
func (n *node) set(s sighting, replaced func(name string, was state)) {
	parent, name := n.find(path.Dir(s.Path)), path.Base(s.Path)
	if parent == nil || parent.Kind != folder {
		return
	}
	old := parent.children[name]
	if old == nil {
		old = new(node)
	}
	replaced(s.Path, old.state)
	if s.State.Kind != folder {
		if !old.Skipped {
			old.each(s.Path+"/", func(name string, below *node) { replaced(name, below.state) })
		}
		old.children, old.listed = nil, stamp{}
	}
	old.state, old.stamp = s.State, s.Stamp
	switch {
	case s.State.Kind == absent:
		delete(parent.children, name)
	case parent.children == nil:
		parent.children = map[string]*node{name: old}
	default:
		parent.children[name] = old
	}
}

func byPath(a, b sighting) int { return strings.Compare(a.Path, b.Path) }

// ancestors lists the folders above a path, the nearest first.
func ancestors(name string) (above []string) {
	for name = path.Dir(name); name != "."; name = path.Dir(name) {
		above = append(above, name)
	}
	return above
}

// gitDirOf gives the .git that a path lies in, or "".
func gitDirOf(name string) string {
	if i := strings.Index("/"+name, "/.git/"); i >= 0 {
		return name[:i+len(".git")]
	}
	return ""
}
