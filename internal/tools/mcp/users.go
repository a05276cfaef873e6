package mcp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	sessionPrefix = "session:"
	// A server keeps the connections of maxUsers, each until it has been idle for userIdle.
	maxUsers = 256
	userIdle = 10 * time.Minute
)

// sessionCredentials lists the names in the ${session:NAME} of an HTTP server's headers.
func (s Server) sessionCredentials() (names []string) {
	for _, value := range s.Headers {
		_, _ = variable.Expand(value, func(reference string) (string, error) {
			if name, ok := strings.CutPrefix(reference, sessionPrefix); ok && s.URL != "" {
				names = append(names, name)
			}
			return "", nil
		})
	}
	slices.Sort(names)
	return names
}

func refusesCredentials(err error) bool {
	away, ok := errors.AsType[turnedAwayError](err)
	return ok && away.status != http.StatusTooManyRequests
}

// users holds a copy of one upstream for each end user. Each has its own connections, MCP session and
// list of tools, so that nothing that one user's token opened can serve another.
type users struct {
	shared *upstream
	needs  []string
	life   context.Context

	mu      sync.Mutex
	all     *simplelru.LRU[tool.Owner, *user]
	running sync.WaitGroup
}

type user struct {
	*upstream
	used time.Time
	stop func()
}

func newUsers(life context.Context, shared *upstream, needs []string) *users {
	// Calls that run go on when their user is dropped.
	all, _ := simplelru.NewLRU(maxUsers, func(_ tool.Owner, u *user) { u.stop() }) // The size is positive.
	return &users{shared: shared, needs: needs, life: life, all: all}
}

// lacking says which credential is missing, or is empty.
func (us *users) lacking(credentials tool.Credentials) string {
	for _, name := range us.needs {
		if strings.TrimSpace(credentials[name]) == "" {
			return fmt.Sprintf("its server mcp:%s needs the user's credential %q, which this session lacks. Ask the user to connect their account.", us.shared.source.ID, name)
		}
	}
	return ""
}

func (us *users) meet(session *tool.Session) {
	if us.lacking(session.Credentials) == "" {
		us.of(session)
	}
}

// of returns the copy for a session's owner, and starts it if there is none.
func (us *users) of(session *tool.Session) *upstream {
	owner := session.Owner()
	us.mu.Lock()
	defer us.mu.Unlock()
	u, ok := us.all.Get(owner)
	if !ok {
		u = us.start(owner, session.Credentials)
		us.all.Add(owner, u)
	}
	u.used = time.Now()
	return u.upstream
}

func (us *users) start(owner tool.Owner, credentials tool.Credentials) *user {
	shared := us.shared
	u := &upstream{
		Options: shared.Options, settings: shared.settings, credentials: maps.Clone(credentials),
		source: tool.Source{Kind: tool.MCP, ID: shared.source.ID, Prefix: shared.source.Prefix, Owner: owner},
	}
	lease := &lease{Registrar: shared.Registrar}
	u.Registrar, u.Secrets = lease, shared.Secrets.With(u.credentials)
	u.Log = slog.New(u.Secrets.Handler(shared.Log.Handler()))
	ctx, cancel := context.WithCancel(us.life)
	if ctx.Err() != nil {
		u.offer(nil, errors.New("the sidecar is shutting down"))
	} else {
		u.set(nil, tool.Starting, nil)
		us.running.Go(func() { u.run(ctx) })
	}
	return &user{upstream: u, stop: func() {
		lease.end(shared.source.ID, owner)
		cancel()
	}}
}

// expire forgets idle users, and with them their tokens. It returns once all are gone at the sidecar's end.
func (us *users) expire() {
	for alive := true; alive; {
		alive = sleep(us.life, userIdle/10)
		us.mu.Lock()
		for _, u, ok := us.all.GetOldest(); ok && (!alive || time.Since(u.used) > userIdle); _, u, ok = us.all.GetOldest() {
			us.all.RemoveOldest()
		}
		us.mu.Unlock()
	}
	us.running.Wait()
}

// A lease keeps a copy that was dropped from registering itself over its successor.
type lease struct {
	tool.Registrar
	mu    sync.Mutex
	ended bool
}

func (l *lease) Register(s tool.Source) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return nil
	}
	return l.Registrar.Register(s)
}

func (l *lease) end(server string, owner tool.Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.UnregisterCopy(tool.MCP, server, owner)
}
