// Package mcp offers the tools of MCP servers, and keeps those servers running.
package mcp

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/guard/configured"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Options is what the servers need.
type Options struct {
	Registrar tool.Registrar
	// Workspace is the folder in which servers start.
	Workspace string
	// Secrets is given OAuth tokens, and the credentials in the servers' entries.
	Secrets *secret.Set
	// LoginDir keeps the logins, and LoginCommand gives the command line that makes one.
	LoginDir     string
	LoginCommand func(server string) string
	Log          *slog.Logger
}

// Start starts the servers side by side. They run until ctx ends, and wait returns once they are gone.
func Start(ctx context.Context, servers Servers, o Options) (wait func()) {
	var running sync.WaitGroup
	for _, name := range baseEnv {
		o.Secrets.Add(configured.Credentials(name, os.Getenv(name))...)
	}
	safe := text.SafeNames(slices.Collect(maps.Keys(servers)), 32, text.SafeName)
	for name, settings := range servers {
		// Before any call, and for a server that is off too, since a tool may read the config. connect reports a fault.
		_, _ = settings.expand(o.Workspace, nil, o.Secrets.Add)
		if settings.off() {
			continue
		}
		u := &upstream{Options: o, settings: settings, source: tool.Source{Kind: tool.MCP, ID: name, Prefix: "mcp__" + safe[name] + "__"}}
		u.Log = o.Log.With("server", name)
		if needs := settings.sessionCredentials(); needs != nil {
			u.users = newUsers(ctx, u, needs)
			u.source.OnCredentials, u.source.Locked = u.users.meet, u.users.lacking(nil)
			running.Go(u.users.expire)
		}
		u.set(nil, tool.Starting, nil)
		running.Go(func() { u.run(ctx) })
	}
	return running.Wait
}
