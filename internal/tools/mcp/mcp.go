// Package mcp offers the tools of MCP servers, and keeps those servers running.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// The wait before a restart doubles from the first to the last, until a server has stayed up that long.
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// A tool's description and schema must fit in a page of ListTools.
	maxDescription = 64 << 10
	maxSchema      = 1 << 20
)

// Options is what the servers need.
type Options struct {
	Registrar tool.Registrar
	// Workspace is the folder in which servers start.
	Workspace  string
	Redact     func(string) string
	RedactJSON func(string) string
	// AddSecret is given the values that variables bring into headers.
	AddSecret func(...string)
	Log       *slog.Logger
}

// Start starts the servers side by side. They run until ctx ends, and wait returns once they are gone.
func Start(ctx context.Context, servers Servers, o Options) (wait func()) {
	var running sync.WaitGroup
	safe := safeNames(slices.Collect(maps.Keys(servers)), 32, cleanServer)
	for name, settings := range servers {
		if settings.Disabled {
			continue
		}
		u := &upstream{Options: o, settings: settings, source: tool.Source{Kind: tool.MCP, ID: name, Prefix: "mcp__" + safe[name] + "__"}}
		u.Log = o.Log.With("server", name)
		u.set(nil, tool.Starting, nil)
		running.Go(func() { u.run(ctx) })
	}
	return running.Wait
}

// upstream is one server, through all its restarts.
type upstream struct {
	Options
	settings Server
	// source belongs to run. It keeps its tools while the server is down, so that calls can be retried.
	source tool.Source

	mu      sync.Mutex
	session *session
	down    error
	// starting is closed when the attempt to start the server has ended. It is nil while none is
	// under way or about to be.
	starting chan struct{}
}

func (u *upstream) run(ctx context.Context) {
	for backoff := firstBackoff; ; backoff = min(2*backoff, lastBackoff) {
		start := time.Now()
		err := u.serve(ctx)
		if time.Since(start) > lastBackoff && u.source.State == tool.Up {
			backoff = firstBackoff
		}
		if ctx.Err() != nil {
			u.set(nil, tool.Down, errors.New("the sidecar is shutting down"))
			return
		}
		if u.source.Reason != err.Error() {
			u.Log.Warn("an MCP server is down", "reason", err)
		}
		u.set(nil, tool.Down, err)
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return
		}
		u.mu.Lock()
		u.starting = make(chan struct{})
		u.mu.Unlock()
	}
}

// serve is one life of the server. It returns why that ended.
func (u *upstream) serve(ctx context.Context) error {
	patience := cmp.Or(u.settings.StartupTimeout.Duration, defaultStartup)
	startup, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s, err := u.connect(startup)
	if err != nil {
		return err
	}
	defer s.close()
	if err := u.refresh(startup, s); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.ended():
			return s.cause()
		case <-s.changed:
			listing, cancel := context.WithTimeout(ctx, patience)
			if err := u.refresh(listing, s); err != nil {
				u.Log.Warn("an MCP server's tools stay as they were", "reason", err)
			}
			cancel()
		}
	}
}

func (u *upstream) refresh(ctx context.Context, s *session) error {
	skip := func(err error) { u.Log.Warn("a tool of an MCP server is left out", "reason", err) }
	definitions, err := s.list(ctx, skip)
	if err != nil {
		return err
	}
	names := make([]string, len(definitions))
	for i, d := range definitions {
		names[i] = d.Name
	}
	safe := safeNames(names, maxName-len(u.source.Prefix), cleanTool)
	u.source.Tools = nil
	for _, d := range definitions {
		if len(d.InputSchema) > maxSchema {
			skip(errors.New(safe[d.Name] + " has a schema past the limit of 1 MiB"))
			continue
		}
		spec := tool.Spec{
			Name:        u.source.Prefix + safe[d.Name],
			Description: text.Clip(text.Valid(u.Redact(d.Description)), maxDescription),
			Schema:      []byte(text.Valid(u.RedactJSON(string(d.InputSchema)))),
			ReadOnly:    d.Annotations.ReadOnly,
			Idempotent:  d.Annotations.Idempotent,
			Default:     tool.Ask,
			MaxTimeout:  u.settings.Timeout.Duration,
			Upstream:    u.source.Name(),
		}
		if safe[d.Name] != cleanTool(d.Name) {
			spec.Unmapped = d.Name
		}
		u.source.Tools = append(u.source.Tools, &remoteTool{u, d.Name, spec})
	}
	u.set(s, tool.Up, nil)
	return nil
}

// set publishes the server's state.
func (u *upstream) set(s *session, state tool.SourceState, down error) {
	u.mu.Lock()
	if u.starting != nil {
		close(u.starting)
	}
	u.session, u.down, u.starting = s, down, nil
	u.mu.Unlock()
	if u.source.State, u.source.Reason = state, ""; down != nil {
		u.source.Reason = u.Redact(down.Error())
	}
	if err := u.Registrar.Register(u.source); err != nil {
		u.Log.Error("an MCP server's tools cannot be offered", "reason", err)
		u.source.Tools, u.source.State, u.source.Reason = nil, tool.Down, err.Error()
		_ = u.Registrar.Register(u.source) // Without tools, no name can be taken.
	}
}

// current returns the running session. It waits for a start that is under way.
func (u *upstream) current(ctx context.Context) (*session, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if starting := u.starting; starting != nil {
		u.mu.Unlock()
		select {
		case <-starting:
		case <-ctx.Done():
		}
		u.mu.Lock()
	}
	if u.session == nil {
		return nil, unsentError{u.down}
	}
	return u.session, nil
}
