package secret

import (
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// With returns the Set of a session, to be read only. Its credentials are redacted like the operator's
// secrets, and stand behind the names that the config gives them. s never learns of them.
func (s *Set) With(credentials tool.Credentials) *Set {
	if len(credentials) == 0 {
		return s
	}
	return &Set{parent: s, credentials: credentials}
}

func (s *Set) load() *state {
	current := s.current.Load()
	if s.parent == nil {
		return current
	}
	base := s.parent.load()
	if current != nil && current.base == base {
		return current
	}
	next := &state{base: base, noPatterns: base.noPatterns, envNames: base.envNames, named: maps.Clone(base.named)}
	var values []string
	for _, value := range s.credentials {
		values = append(values, strings.TrimSpace(value))
	}
	next.needles = distinct(slices.Concat(base.needles, needlesOf(values, false)))
	for name, n := range next.named {
		if n.Session != "" {
			n.value = strings.TrimSpace(s.credentials[n.Session])
			next.named[name] = n
		}
	}
	s.current.Store(next)
	return next
}
