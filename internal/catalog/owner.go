package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ownerPatience is how long a list waits for the servers that a session's credentials open.
const ownerPatience = 10 * time.Second

// ownerNamespace is no host's id, since those are valid UTF-8. It is empty for no owner.
func ownerNamespace(owner tool.Owner) string {
	if owner == "" {
		return ""
	}
	return "\xff" + string(owner)
}

// lastNamespace holds the shared tools that give way.
const lastNamespace = "\xfc"

func namespaceOf(s *tool.Source) string {
	if s.GivesWay {
		return lastNamespace
	}
	return cmp.Or(ownerNamespace(s.Owner), s.Host)
}

func (s *snapshot) sourcesOf(owner tool.Owner) []tool.Source {
	if s.copies[owner] == nil {
		return s.sources
	}
	sources := slices.Clone(s.sources)
	for _, own := range s.copies[owner] {
		if i := slices.IndexFunc(sources, func(s tool.Source) bool { return s.Kind == own.Kind && s.ID == own.ID }); i >= 0 {
			sources[i] = own
		}
	}
	return sources
}

// introduce lets the sources make their copies for a session's owner.
func (c *Catalog) introduce(session *tool.Session) {
	if len(session.Credentials) == 0 {
		return
	}
	for _, s := range c.current.Load().sources {
		if s.OnCredentials != nil && mayShow(session, s.Prefix) {
			s.OnCredentials(session)
		}
	}
}

// AwaitStartFor is AwaitStart, and also waits a while for the tools that the session's credentials open.
func (c *Catalog) AwaitStartFor(ctx context.Context, session *tool.Session) {
	c.introduce(session)
	c.AwaitStart(ctx)
	ctx, cancel := context.WithTimeout(ctx, ownerPatience)
	defer cancel()
	_ = c.waitFor(ctx, func(s *snapshot) []tool.Source { return s.copies[session.Owner()] })
}

// Await waits at most so long until no source in the session's scope is starting. It names those that are not up.
func (c *Catalog) Await(ctx context.Context, session *tool.Session, wait time.Duration) (missing []string) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var notUp []tool.Source
	_ = c.waitFor(ctx, func(s *snapshot) []tool.Source {
		v := s.view(session)
		notUp = slices.DeleteFunc(slices.Clone(v.sources), func(s tool.Source) bool { return s.State == tool.Up || !v.reaches(&s) || !mayShow(session, s.Prefix) })
		return notUp
	})
	for _, s := range notUp {
		missing = append(missing, s.Name())
	}
	return missing
}
