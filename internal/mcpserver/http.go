package mcpserver

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// firstStatelessVersion is the first revision of the protocol that has no sessions.
	firstStatelessVersion = "2026-07-28"
	sessionTimeout        = time.Hour
)

// Handler serves Streamable HTTP.
type Handler struct {
	*Server
	stateful, stateless http.Handler
}

// NewHandler makes a handler that works until ctx ends. It checks no token.
func NewHandler(ctx context.Context, backend Backend) *Handler {
	s := New(ctx, backend, "mcp", DefaultApprovalWait)
	get := func(*http.Request) *sdk.Server { return s.sdk }
	return &Handler{
		Server:    s,
		stateful:  sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes, SessionTimeout: sessionTimeout}),
		stateless: sdk.NewStreamableHTTPHandler(get, &sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes, Stateless: true, PropagateRequestCancellation: true}),
	}
}

// ServeHTTP checks the Origin. On loopback, the SDK checks the Host.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || u.Host != r.Host {
			http.Error(w, "a web page of another origin may not call the sidecar", http.StatusForbidden)
			return
		}
	}
	if r.Header.Get("Mcp-Protocol-Version") < firstStatelessVersion && (r.Header.Get("Mcp-Session-Id") != "" || initializes(r)) {
		h.stateful.ServeHTTP(w, r)
		return
	}
	h.stateless.ServeHTTP(w, r)
}

// initializes reports whether the request opens a session. It leaves the body to be read again.
func initializes(r *http.Request) bool {
	start, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20)) // The SDK meets the same error, and reports it.
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
	var message struct{ Method string }
	return json.Unmarshal(start, &message) == nil && message.Method == "initialize"
}
