package mcpserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// firstStatelessVersion is the first revision of the protocol that has no sessions.
	firstStatelessVersion = "2026-07-28"
	sessionTimeout        = time.Hour
)

// maxScopes bounds the different lists of tools that clients may ask for.
const maxScopes = 256

// Handler serves Streamable HTTP, with one Server for each scope.
type Handler struct {
	life    context.Context
	backend Backend
	options Options

	mu     sync.Mutex
	scopes map[string]*scoped
}

type scoped struct {
	*Server
	stateful, stateless http.Handler
}

// NewHandler makes a handler that works until ctx ends. It checks no token.
func NewHandler(ctx context.Context, backend Backend, o Options) *Handler {
	return &Handler{life: ctx, backend: backend, options: o, scopes: map[string]*scoped{}}
}

// Wait returns once the handler's context has ended and it has let go of everything.
func (h *Handler) Wait() {
	<-h.life.Done()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.scopes {
		s.Wait()
	}
}

func (h *Handler) serverFor(scope Scope) (*scoped, error) {
	key := fmt.Sprintf("%#v", scope)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.life.Err() != nil:
		return nil, errors.New("the sidecar is shutting down")
	case h.scopes[key] != nil:
		return h.scopes[key], nil
	case len(h.scopes) == maxScopes:
		return nil, fmt.Errorf("clients have asked for %d different lists of tools, which is the limit until a restart", maxScopes)
	}
	o := h.options
	scope.Apply(&o.Session)
	s := New(h.life, h.backend, o)
	get := func(*http.Request) *sdk.Server { return s.sdk }
	h.scopes[key] = &scoped{
		Server:    s,
		stateful:  sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes, SessionTimeout: sessionTimeout}),
		stateless: sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes, Stateless: true, PropagateRequestCancellation: true}),
	}
	return h.scopes[key], nil
}

// ServeHTTP checks the Origin. On loopback, the SDK checks the Host.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || u.Host != r.Host {
			http.Error(w, "a web page of another origin may not call the sidecar", http.StatusForbidden)
			return
		}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		// To pass over a list that cannot be read would offer every tool.
		http.Error(w, "the URL's query cannot be read: "+err.Error(), http.StatusBadRequest)
		return
	}
	scope, err := scopeOf(query)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s, err := h.serverFor(scope)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if name := query.Get("session"); name != "" {
		r.Header.Set(sessionHeader, name)
	}
	if r.Method == http.MethodPost {
		late := &lateFlusher{ResponseWriter: w}
		defer late.end()
		w = late
	}
	if r.Header.Get("Mcp-Protocol-Version") < firstStatelessVersion && (r.Header.Get("Mcp-Session-Id") != "" || initializes(r)) {
		s.stateful.ServeHTTP(w, r)
		return
	}
	s.stateless.ServeHTTP(w, r)
}

// initializes reports whether the request opens a session. It leaves the body to be read again.
func initializes(r *http.Request) bool {
	start, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20)) // The SDK meets the same error, and reports it.
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
	var message struct{ Method string }
	return json.Unmarshal(start, &message) == nil && message.Method == "initialize"
}
