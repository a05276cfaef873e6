package catalog

import (
	"cmp"
	"slices"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A namespace holds the shared tools, or those of one host. Its indexes are built when first needed, so
// that a catalog which is only asked for exact names never pays for them.
type namespace struct {
	byName    map[string]*Entry
	spellings func() map[string][]match
	index     func() *index
	meanings  func() *meanings
}

func newNamespace() *namespace {
	s := &namespace{byName: map[string]*Entry{}}
	s.spellings = sync.OnceValue(func() map[string][]match { return spellings(s.byName) })
	s.index = sync.OnceValue(func() *index { return newIndex(s.byName) })
	s.meanings = sync.OnceValue(func() *meanings { return newMeanings(s.byName) })
	return s
}

// A view is a snapshot as one session sees it.
type view struct {
	*snapshot
	session *tool.Session
	// namespaces has the host's first, since it shadows the shared one.
	namespaces []*namespace
	// sources has the copies of the session's owner in place of the shared ones.
	sources []tool.Source
}

func (s *snapshot) view(session *tool.Session) view {
	owner := session.Owner()
	v := view{snapshot: s, session: session, sources: s.sourcesOf(owner)}
	if own := s.namespaces[session.ToolHost]; own != nil && session.ToolHost != "" {
		v.namespaces = append(v.namespaces, own)
	}
	if own := s.namespaces[ownerNamespace(owner)]; own != nil && owner != "" {
		v.namespaces = append(v.namespaces, own)
	}
	for _, name := range [...]string{"", lastNamespace} {
		if shared := s.namespaces[name]; shared != nil {
			v.namespaces = append(v.namespaces, shared)
		}
	}
	if len(session.Deferred) > 0 {
		v.namespaces = append(v.namespaces, s.namespaces[finderNamespace])
	}
	if session.Waits {
		v.namespaces = append(v.namespaces, s.namespaces[waitNamespace])
	}
	return v
}

// exact returns the tool with this very name, whether it is in scope or not.
func (s *snapshot) exact(session *tool.Session, name string) *Entry {
	own := ownerNamespace(session.Owner())
	for _, host := range [...]string{cmp.Or(session.ToolHost, own), own, "", lastNamespace} {
		if ns := s.namespaces[host]; ns != nil && ns.byName[name] != nil && (host != lastNamespace || !s.meansAnother(session, ns.byName[name])) {
			return ns.byName[name]
		}
	}
	switch {
	case name == tool.SearchTools && len(session.Deferred) > 0:
		return s.namespaces[finderNamespace].byName[name]
	case name == tool.WaitCall && session.Waits:
		return s.namespaces[waitNamespace].byName[name]
	}
	return nil
}

// meansAnother reports whether the name of a tool that gives way stands for a user's tool: as an alias, or, where the
// session lacks this one, as another spelling.
func (s *snapshot) meansAnother(session *tool.Session, e *Entry) bool {
	return slices.ContainsFunc(s.view(session).namespaces, func(ns *namespace) bool {
		return slices.ContainsFunc(ns.spellings()[fold(e.Spec.Name)], func(m match) bool { return m.entry != e && (m.alias || !e.inScope(session)) })
	})
}

func (v view) shadowed(e *Entry) bool { return v.exact(v.session, e.Spec.Name) != e }

// offers reports whether the session may be told of e.
func (v view) offers(e *Entry) bool { return e != nil && e.inScope(v.session) && !v.shadowed(e) }
