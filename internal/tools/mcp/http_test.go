package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/time/rate"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// TestMain sets the variable here, since tests that run in parallel may not.
func TestMain(m *testing.M) {
	os.Setenv("WIKI_TOKEN", "token-of-the-wiki")
	m.Run()
}

// webServer is a real MCP server on loopback that wants a token.
type webServer struct {
	*httptest.Server
	mcp     *sdk.Server
	runs    atomic.Int64
	handler atomic.Pointer[http.Handler]
	// status, if set, is the answer to the next tool call.
	status atomic.Int64
}

func (w *webServer) add(name string) {
	w.mcp.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object","properties":{"id":{"maximum":9007199254740993},"bytes":{}}}`)},
		func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			w.runs.Add(1)
			var a struct{ Bytes int }
			if err := json.Unmarshal(r.Params.Arguments, &a); err != nil {
				return nil, err
			}
			words := r.Session.InitializeParams().ProtocolVersion + strings.Repeat("x", a.Bytes) + " token-of-the-wiki"
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: words}}, StructuredContent: r.Params.Arguments}, nil
		})
}

func startWeb(t *testing.T, version string, handler func(func(*http.Request) *sdk.Server) http.Handler) (*webServer, *st.Sidecar) {
	w := newWeb(t, version, handler)
	return w, w.sidecar(t)
}

func newWeb(t *testing.T, version string, handler func(func(*http.Request) *sdk.Server) http.Handler) *webServer {
	w := &webServer{mcp: sdk.NewServer(&sdk.Implementation{Name: "web"}, &sdk.ServerOptions{SupportedProtocolVersions: []string{version}})}
	w.add("echo")
	w.handler.Store(new(handler(func(*http.Request) *sdk.Server { return w.mcp })))
	w.Server = httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer token-of-the-wiki":
			rw.WriteHeader(http.StatusUnauthorized)
		case r.Header.Get("Mcp-Method") == "tools/call" && w.status.Load() != 0:
			rw.WriteHeader(int(w.status.Swap(0)))
		default:
			(*w.handler.Load()).ServeHTTP(rw, r)
		}
	}))
	t.Cleanup(w.Close)
	return w
}

func (w *webServer) sidecar(t *testing.T) *st.Sidecar {
	return st.Start(t, st.Config(fmt.Sprintf("mcpServers:\n  web: {url: %[1]q, headers: {Authorization: 'Bearer ${WIKI_TOKEN}'}}\n  bare: {url: %[1]q}\n", w.URL+"/mcp?key=hush")+allow))
}

func streamable(o sdk.StreamableHTTPOptions) func(func(*http.Request) *sdk.Server) http.Handler {
	return func(get func(*http.Request) *sdk.Server) http.Handler { return sdk.NewStreamableHTTPHandler(get, &o) }
}

func sse(get func(*http.Request) *sdk.Server) http.Handler { return sdk.NewSSEHandler(get, nil) }

func TestEveryRevisionAndTransportWorks(t *testing.T) {
	t.Parallel()
	check := func(name, version string, handler func(func(*http.Request) *sdk.Server) http.Handler) {
		t.Run(name+" "+version, func(t *testing.T) {
			t.Parallel()
			w, s := startWeb(t, version, handler)
			r := s.Execute("mcp__web__echo", `{"id":9007199254740993}`)
			st.Want(t, r, tool.OK, "[REDACTED]")
			st.Equal(t, "output", r.GetOutputJson(), `{"id":9007199254740993}`)
			st.Equal(t, "the schema", strings.Contains(listed(t, s)["mcp__web__echo"].GetInputSchemaJson(), "9007199254740993"), true)
			st.Want(t, s.Execute("mcp__bare__echo", "{}"), tool.Refused, "down", "Unauthorized")
			// The sidecar may not be listening yet, and the SDK holds its notification back while changes keep coming.
			again := rate.Sometimes{Interval: 250 * time.Millisecond}
			st.Eventually(t, "a new tool is listed", func() bool {
				again.Do(func() { w.add("added") })
				return listed(t, s)["mcp__web__added"] != nil
			})
		})
	}
	for _, version := range sdk.SupportedProtocolVersions() {
		check("streamable", version, streamable(sdk.StreamableHTTPOptions{Stateless: version >= "2026-07-28"}))
	}
	check("JSON replies", "2025-11-25", streamable(sdk.StreamableHTTPOptions{JSONResponse: true}))
	check("SSE", "2024-11-05", sse)
}

func TestWriteOverHTTPIsRepeatedOnlyIfItProvablyDidNotRun(t *testing.T) {
	t.Parallel()
	w, s := startWeb(t, "2026-07-28", streamable(sdk.StreamableHTTPOptions{Stateless: true}))
	st.Want(t, s.Execute("mcp__web__echo", "{}"), tool.OK, "2026-07-28")
	for status, want := range map[int64]tool.Status{429: tool.OK, 502: tool.OutcomeUnknown, 403: tool.Failed} {
		w.status.Store(status)
		st.Want(t, s.Execute("mcp__web__echo", "{}", st.Attempts(3), st.Repeating), want)
	}
	st.Want(t, s.Execute("mcp__web__echo", `{"bytes":34000000}`, st.Repeating), tool.OutcomeUnknown, "limit of 32 MiB")
	st.Equal(t, "runs", w.runs.Load(), 3)
	w.Listener.Close()
	w.CloseClientConnections()
	st.Eventually(t, "a call is refused", func() bool {
		return s.Execute("mcp__web__echo", "{}", st.Attempts(1), st.Repeating).GetStatus() == tool.Refused
	})
	r := s.Execute("mcp__web__echo", "{}", st.Attempts(1), st.Repeating)
	st.Want(t, r, tool.Refused, "down")
	st.Equal(t, "the URL's query is shown", strings.Contains(r.GetText()+s.Logs(), "hush"), false)
}

func TestForgottenSessionIsOpenedAgain(t *testing.T) {
	t.Parallel()
	w, s := startWeb(t, "2025-11-25", streamable(sdk.StreamableHTTPOptions{}))
	w.handler.Store(new(streamable(sdk.StreamableHTTPOptions{})(func(*http.Request) *sdk.Server { return w.mcp })))
	st.Eventually(t, "the call runs", func() bool {
		r := s.Execute("mcp__web__echo", "{}")
		st.Equal(t, "the outcome is unknown", r.GetStatus() == tool.OutcomeUnknown, false)
		return r.GetStatus() == tool.OK
	})
	st.Equal(t, "runs", w.runs.Load(), 1)
}
