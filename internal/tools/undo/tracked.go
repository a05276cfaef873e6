package undo

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// eachTracked visits the files that the repositories in an index track, by their paths in the workspace.
func eachTracked(root *os.Root, index *node, visit func(name string, e rules.IndexEntry)) {
	index.each("", func(name string, n *node) {
		if tree, ok := strings.CutSuffix("/"+name, "/.git/index"); ok && n.Kind == file && n.Size <= maxParsed {
			for _, e := range rules.ReadIndex(readFile(root, name, n.Size), anyName) {
				visit(path.Join(".", tree, e.Path), e)
			}
		}
	})
}

// unskipTracked gives the sightings that make walks enter each skipped folder in which git tracks a file, since no
// tool makes that one anew. Caches stay skipped.
func unskipTracked(o *Options, index *node) (seen []sighting) {
	root, err := os.OpenRoot(o.Workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	met := map[string]bool{}
	eachTracked(root, index, func(name string, _ rules.IndexEntry) {
		for dir := path.Dir(name); !met[dir]; dir = path.Dir(dir) {
			met[dir] = true
			if _, ok := rebuilt[path.Base(dir)]; !ok || isCache(dir) {
				continue
			}
			if n := index.find(dir); n != nil && n.Skipped {
				entered := n.state
				entered.Skipped = false
				seen = append(seen, sighting{dir, entered, n.stamp})
			}
		}
	})
	return seen
}

// enterTracked takes such folders into the index. What it finds in them is no command's change: it may have been there before.
func (h *History) enterTracked() {
	for !h.trackedEntered {
		h.trackedEntered = true
		entered := unskipTracked(&h.o, h.index)
		if entered == nil {
			return
		}
		h.observe(entered, nil)
		h.attribute(slices.DeleteFunc(h.observe(differences(&h.o, h.index), nil), func(c change) bool {
			return slices.ContainsFunc(entered, func(s sighting) bool { return strings.HasPrefix(c.Path, s.Path+"/") })
		}))
	}
}

// mayTrackSkipped reports whether a change can have put a tracked file in a skipped folder.
func (c change) mayTrackSkipped() bool {
	return c.After.Skipped || strings.HasSuffix("/"+c.Path, "/.git/index") && !c.Before.equivalent(c.After)
}
