package catalog

import (
	"cmp"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A shelf holds the shared tools, or those of one host. Its indexes are built when first needed, so
// that a catalog which is only asked for exact names never pays for them.
type shelf struct {
	byName    map[string]*Entry
	spellings func() map[string][]match
	index     func() *index
	meanings  func() *meanings
}

func newShelf() *shelf {
	s := &shelf{byName: map[string]*Entry{}}
	s.spellings = sync.OnceValue(func() map[string][]match { return spellings(s.byName) })
	s.index = sync.OnceValue(func() *index { return newIndex(s.byName) })
	s.meanings = sync.OnceValue(func() *meanings { return newMeanings(s.byName) })
	return s
}

// A view is a snapshot as one session sees it.
type view struct {
	*snapshot
	session *tool.Session
	// shelves has the host's first, since it shadows the shared one.
	shelves []*shelf
	// sources has the copies of the session's owner in place of the shared ones.
	sources []tool.Source
}

func (s *snapshot) view(session *tool.Session) view {
	owner := session.Owner()
	v := view{snapshot: s, session: session, sources: s.sourcesOf(owner)}
	if own := s.shelves[session.ToolHost]; own != nil && session.ToolHost != "" {
		v.shelves = append(v.shelves, own)
	}
	if own := s.shelves[ownerShelf(owner)]; own != nil && owner != "" {
		v.shelves = append(v.shelves, own)
	}
	if shared := s.shelves[""]; shared != nil {
		v.shelves = append(v.shelves, shared)
	}
	if len(session.Deferred) > 0 {
		v.shelves = append(v.shelves, s.shelves[finderShelf])
	}
	if session.Waits {
		v.shelves = append(v.shelves, s.shelves[waitShelf])
	}
	return v
}

// exact returns the tool with this very name, whether it is in scope or not.
func (s *snapshot) exact(session *tool.Session, name string) *Entry {
	own := ownerShelf(session.Owner())
	for _, host := range [...]string{cmp.Or(session.ToolHost, own), own, ""} {
		if shelf := s.shelves[host]; shelf != nil && shelf.byName[name] != nil {
			return shelf.byName[name]
		}
	}
	switch {
	case name == tool.SearchTools && len(session.Deferred) > 0:
		return s.shelves[finderShelf].byName[name]
	case name == tool.WaitCall && session.Waits:
		return s.shelves[waitShelf].byName[name]
	}
	return nil
}

func (v view) shadowed(e *Entry) bool { return v.exact(v.session, e.Spec.Name) != e }

// offers reports whether the session may be told of e.
func (v view) offers(e *Entry) bool { return e != nil && e.inScope(v.session) && !v.shadowed(e) }
