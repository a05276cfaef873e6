package catalog

import (
	"cmp"
	"context"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Resolve finds the tool that a name means in the session's scope. If the answer may depend on a
// source that is still starting, it waits for that source.
func (c *Catalog) Resolve(ctx context.Context, session *tool.Session, name string) (*Entry, *tool.Error) {
	for {
		s := c.current.Load()
		if e := cmp.Or(s.byHost[session.ToolHost][name], s.byHost[""][name]); e != nil {
			if !e.inScope(session) {
				return nil, notAvailable(name)
			}
			return e, nil
		}
		owner := s.owner(name)
		if owner != nil && !session.Sees(name) {
			return nil, notAvailable(name)
		}
		if owner == nil || owner.State == tool.Up {
			return nil, tool.Errorf(tool.ToolNotFound, "tool_not_found", "There is no tool named %q.", text.Clip(name, 200))
		}
		if owner.State == tool.Starting {
			select {
			case <-s.stale:
				continue
			case <-ctx.Done():
			}
		}
		err := tool.Errorf(tool.Unavailable, "server_down", "%q did not run: its server %s is down: %s",
			text.Clip(name, 200), owner.Name, cmp.Or(owner.Reason, "it is still starting"))
		err.Retryable = true
		return nil, err
	}
}

// owner returns the source with the longest prefix that the name has.
func (s *snapshot) owner(name string) (owner *tool.Source) {
	for i, source := range s.sources {
		if source.Prefix != "" && strings.HasPrefix(name, source.Prefix) && (owner == nil || len(source.Prefix) > len(owner.Prefix)) {
			owner = &s.sources[i]
		}
	}
	return owner
}

func notAvailable(name string) *tool.Error {
	return tool.Errorf(tool.ToolNotFound, "tool_not_available", "The tool %q is not available in this session.", text.Clip(name, 200))
}
