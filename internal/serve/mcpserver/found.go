package mcpserver

import (
	"context"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxFinders bounds the sessions whose found tools are remembered. One that is forgotten can still call them.
const maxFinders = 1024

// found holds the deferred tools that each session has been told of.
type found struct {
	mu    sync.Mutex
	names *lru.Cache[string, []string]
}

func newFound() *found {
	names, _ := lru.New[string, []string](maxFinders) // The size is positive.
	return &found{names: names}
}

func (f *found) of(session string) []string {
	names, _ := f.names.Get(session)
	return names
}

func (f *found) add(session string, a Answer) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.of(session)
	after := tool.AddFound(before, wire.Result(a.Result))
	if slices.Equal(before, after) {
		return false
	}
	f.names.Add(session, after)
	return true
}

// noteFound remembers the tools that an answer tells of, and has the clients list their tools again.
func (s *Server) noteFound(session string, a Answer) {
	if len(s.Session.Deferred) == 0 && a.Status != tool.Running || !s.found.add(session, a) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The SDK announces a change only when a tool is added, and then to every client.
	for _, t := range s.mirrored {
		s.add(t, typed(t.GetInputSchemaJson()))
		break
	}
}

// appendFound ends the last page of a list with the tools that its session has found.
func (s *Server) appendFound(ctx context.Context, request sdk.Request, list *sdk.ListToolsResult) error {
	session, err := s.sessionOf(request)
	if err != nil {
		return err
	}
	names := s.found.of(session.ID)
	if len(names) == 0 {
		return nil
	}
	tools, _, err := s.backend.Tools(ctx, &session, names)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tools {
		if s.mirrored[t.GetName()] == nil && slices.Contains(names, t.GetName()) {
			list.Tools = append(list.Tools, describe(t, typed(t.GetInputSchemaJson())))
		}
	}
	return err
}
