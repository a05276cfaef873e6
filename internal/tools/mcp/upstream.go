package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

const (
	// The wait before a restart doubles from the first to the last, until a server has stayed up that long.
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// steady is how long a stream must have lasted, or a renewed session, for its end to be no fault.
	steady = time.Second
	// relistInterval is for servers over HTTP, which may restart or change without a word.
	relistInterval = 30 * time.Second
	// A tool's description and schema must fit in a page of ListTools.
	maxDescription  = 64 << 10
	maxSchema       = 1 << 20
	maxInstructions = 16 << 10
	maxReason       = 4 << 10
)

var errHung = errors.New("it has stopped answering")

// upstream is one server, through all its restarts.
type upstream struct {
	Options
	settings Server
	// source and definitions belong to run. The tools are kept while the server is down, so that calls can be retried.
	source      tool.Source
	definitions []definition
	// tokens and login belong to run too, and are set for a server that may use OAuth.
	tokens     login.Tokens
	login      login.File
	loginTried time.Time
	// users is set if the headers name a session's credentials. This upstream then sends none, and
	// only lists the tools. credentials is set in the copy of one user.
	users       *users
	credentials tool.Credentials
	// closing holds the sessions over HTTP that wait for their last calls.
	closing sync.WaitGroup

	mu sync.Mutex
	// With neither a session nor a reason to be down, the server is starting.
	session *session
	down    error
	// moved is closed when those two change.
	moved chan struct{}
}

func (u *upstream) run(ctx context.Context) {
	defer u.closing.Wait()
	var renewed time.Time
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
		if u.users != nil && refusesCredentials(err) {
			u.set(nil, tool.Up, nil) // It shows its tools only to its users.
			return
		}
		if errors.Is(err, errExpired) && time.Since(renewed) > steady {
			renewed = time.Now() // Calls wait for the new session, and the server is never down.
			continue
		}
		if u.source.Reason != err.Error() {
			u.Log.Warn("an MCP server is down", "reason", err)
		}
		u.set(nil, tool.Down, err)
		if !u.rest(ctx, backoff) {
			return
		}
		u.offer(nil, nil)
	}
}

func (u *upstream) redact(s string) string { return u.Secrets.Redact(s) }

// addSecrets leaves it to the shared upstream, since a user's Set is only read.
func (u *upstream) addSecrets(values ...string) {
	if u.credentials == nil {
		u.Secrets.Add(values...)
	}
}

func (u *upstream) connect(ctx context.Context) (*session, error) {
	if err := cmp.Or(u.settings.fault, u.settings.Validate()); err != nil {
		return nil, fmt.Errorf("its entry in the config cannot be used: %w", err)
	}
	settings, err := u.settings.expand(u.Workspace, u.credentials, u.addSecrets)
	if err != nil {
		return nil, err
	}
	if settings.URL == "" {
		return u.launch(ctx, settings)
	}
	if err := u.prepareOAuth(settings); err != nil {
		return nil, err
	}
	c := credentials{tokens: u.tokens}
	if u.tokens != nil && !settings.OAuth.IsService() {
		c.loginCommand, u.loginTried = u.LoginCommand(u.source.ID), u.login.Version()
	}
	return dial(ctx, settings, c)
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
	var (
		relist  <-chan time.Time
		doubted signal
	)
	if u.settings.URL != "" {
		defer u.closing.Go(s.close)
		relist = time.Tick(relistInterval)
	} else {
		defer s.close()
		doubted = s.doubted
	}
	if err := u.refresh(startup, s); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.retired.Done():
			return context.Cause(s.retired)
		case <-doubted:
			if s.hangs(ctx, cmp.Or(u.settings.StartupTimeout.Duration, defaultHang)) {
				s.retire(errHung)
			}
		case <-relist:
			s.changed.raise()
		case <-s.changed:
			listing, cancel := context.WithTimeout(ctx, patience)
			if err := u.refresh(listing, s); err != nil && s.retired.Err() == nil && ctx.Err() == nil {
				u.Log.Warn("an MCP server's tools stay as they were", "reason", err)
			}
			cancel()
		}
	}
}

func (u *upstream) refresh(ctx context.Context, s *session) error {
	var skipped []error
	skip := func(err error) { skipped = append(skipped, err) }
	definitions, err := s.list(ctx, skip)
	if err != nil {
		return err
	}
	instructions := text.Clip(strings.TrimSpace(text.Valid(u.redact(s.client.InitializeResult().Instructions))), maxInstructions)
	if u.source.State == tool.Up && instructions == u.source.Instructions && reflect.DeepEqual(definitions, u.definitions) {
		u.offer(s, nil)
		return nil
	}
	u.definitions, u.source.Instructions = definitions, instructions
	names := make([]string, len(definitions))
	for i, d := range definitions {
		names[i] = d.Name
	}
	safe := text.SafeNames(names, maxName-len(u.source.Prefix), text.Underscored)
	u.source.Tools = nil
	for _, d := range definitions {
		if len(d.InputSchema) > maxSchema {
			skip(errors.New(safe[d.Name] + " has a schema past the limit of 1 MiB"))
			continue
		}
		if d.Execution.TaskSupport == "required" {
			skip(errors.New(safe[d.Name] + " can run only as a task, and the sidecar starts none"))
			continue
		}
		spec := tool.Spec{
			Name:        u.source.Prefix + safe[d.Name],
			Description: text.Clip(text.Valid(u.redact(ownNames(u.source.ID, d.Name)+d.Description)), maxDescription),
			Schema:      []byte(text.Valid(u.Secrets.RedactJSON(string(d.InputSchema)))),
			ReadOnly:    d.Annotations.ReadOnly,
			Idempotent:  d.Annotations.Idempotent,
			Destructive: d.Annotations.Destructive,
			OpenWorld:   d.Annotations.OpenWorld,
			Disabled:    !u.settings.offers(d.Name, safe[d.Name], u.source.Prefix+safe[d.Name]),
			Default:     tool.Ask,
			MaxTimeout:  u.settings.Timeout.Duration,
			Upstream:    u.source.Name(),
		}
		if safe[d.Name] != text.Underscored(d.Name) || !isASCII(d.Name) {
			spec.Unmapped = d.Name
		}
		u.source.Tools = append(u.source.Tools, &remoteTool{u, d.Name, spec})
	}
	for _, err := range skipped {
		u.Log.Warn("a tool of an MCP server is left out", "reason", err)
	}
	u.set(s, tool.Up, nil)
	return nil
}

// offer tells calls of the session, or of why there is none.
func (u *upstream) offer(s *session, down error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.moved != nil {
		close(u.moved)
	}
	u.session, u.down, u.moved = s, down, make(chan struct{})
}

// set publishes the server's state.
func (u *upstream) set(s *session, state tool.SourceState, down error) {
	u.offer(s, down)
	u.source.State, u.source.Reason = state, ""
	if down != nil {
		u.source.Reason = text.Clip(u.redact(down.Error()), maxReason)
	}
	if u.credentials != nil {
		u.source.Locked = ""
		if refusesCredentials(down) {
			u.source.Locked = fmt.Sprintf("its server %s does not accept the session's credentials: %s", u.source.Name(), u.source.Reason)
		}
	}
	if err := u.Registrar.Register(u.source); err != nil {
		u.Log.Error("an MCP server's tools cannot be offered", "reason", err)
		u.source.Tools, u.source.State, u.source.Reason = nil, tool.Down, err.Error()
		_ = u.Registrar.Register(u.source) // Without tools, no name can be taken.
	}
}

// current returns the running session. It waits for a start that is under way.
func (u *upstream) current(ctx context.Context) (*session, error) {
	for {
		u.mu.Lock()
		s, down, moved := u.session, u.down, u.moved
		u.mu.Unlock()
		switch {
		case down != nil:
			return nil, unsentError{down}
		case s != nil && s.retired.Err() == nil:
			return s, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, unsentError{errors.New("it is still starting")}
		}
	}
}

// call runs a tool. If the server turns out to have forgotten the session, it runs it in the next one.
func (u *upstream) call(ctx context.Context, params callParams) (result *callResult, err error) {
	for range 2 {
		var s *session
		if s, err = u.current(ctx); err != nil {
			break
		}
		if result, err = s.call(ctx, params); !errors.Is(err, errExpired) {
			break
		}
	}
	return result, err
}
