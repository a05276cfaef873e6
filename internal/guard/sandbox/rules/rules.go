// Package rules decides what a command may do with each path, and which mounts enforce that. It touches
// no file: what it must know of the disk is passed in.
package rules

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// Access is what may be done with a path. The zero value allows nothing.
type Access int

// The levels of access, strictest first.
const (
	Hidden Access = iota
	// Outside is a path that nothing opens.
	Outside
	ReadOnly
	Writable
)

// An Effect is what a rule does to the access that its path would have had.
type Effect int

// The effects, strictest first.
const (
	Hide Effect = iota
	// Protect takes away writing, and gives nothing.
	Protect
	// Toolchain makes readable what is not hidden, and Show what is, too.
	Toolchain
	Show
	Open
)

func (e Effect) on(a Access) Access {
	switch {
	case e == Hide:
		return Hidden
	case e == Protect:
		return min(a, ReadOnly)
	case e == Open:
		return Writable
	case e == Toolchain && a == Hidden:
		return Hidden
	}
	return max(a, ReadOnly)
}

// A Rule has an effect on a path and all that lies in it.
type Rule struct {
	// Path is resolved, and Via lists the symbolic links that led to it.
	Path   string
	Via    []string
	Effect Effect
}

// A List applies from the shortest path to the longest, and at one path in the order given.
type List []Rule

// Sorted sorts the list in place, as its other methods need it.
func (rs List) Sorted() List {
	slices.SortStableFunc(rs, func(a, b Rule) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	return rs
}

// At is the access to a resolved path.
func (rs List) At(path string) Access {
	access := Outside
	for _, r := range rs {
		if Within(r.Path, path) {
			access = r.Effect.on(access)
		}
	}
	return access
}

// Above is the access to the folder that holds the path.
func (rs List) Above(path string) Access {
	if path == "/" {
		return Outside
	}
	return rs.At(filepath.Dir(path))
}

// Within reports whether path is dir or lies in it. Both are clean and absolute.
func Within(dir, path string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || dir == "/" || path[len(dir)] == '/')
}

// Volume gives the folder of a Kubernetes volume that the rule's path is a key of, or "". The kubelet
// writes each version to a new folder there and swaps the link "..data", so only a rule on the whole
// volume holds for a command that is running meanwhile.
func (r Rule) Volume() string {
	for _, link := range r.Via {
		if filepath.Base(link) == "..data" {
			return filepath.Dir(link)
		}
	}
	return ""
}

// Sealed hides each writable folder whose mode bars the way to a closed path. Nothing in it can be
// covered, and a command could change the mode back. reachable gives a path, or the folder that bars it.
func (rs List) Sealed(reachable func(path string) string) List {
	sealed := slices.Clone(rs)
	for _, r := range rs {
		if r.Effect > Protect || rs.At(r.Path) == Writable || !rs.everWritable(r.Path) {
			continue
		}
		if dir := reachable(r.Path); dir != r.Path && rs.At(dir) == Writable {
			sealed = append(sealed, Rule{Path: dir, Effect: Hide})
		}
	}
	return sealed.Sorted()
}

func (rs List) everWritable(path string) bool {
	return slices.ContainsFunc(rs, func(r Rule) bool { return r.Effect == Open && Within(r.Path, path) })
}
