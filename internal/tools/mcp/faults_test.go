package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const patient = allow + "limits: {repeats: unlimited, per_second: unlimited}\nbreaker: {failures: 1000}\n"

func TestOffSwitchesAreObeyed(t *testing.T) {
	t.Parallel()
	program := st.Build(t, "./internal/testing/sidecartest/testserver")
	for entry, want := range map[string]string{
		"enabled: false":                   "",
		"isActive: false":                  "",
		"toolFilters: {rejected: [write]}": "",
		"allowedTools: [put, write], blockedTools: [mcp__s__write]":   "put",
		"tools: {include: [put, write], exclude: write}":              "put",
		"tools: {write: false, 'read*': {enabled: false}, put: true}": "forbidden put",
		"includeTools: []":                                  "",
		"disabledTools: [write, 'read*']":                   "forbidden put",
		"includeTools: [write, put], excludeTools: [write]": "put",
	} {
		ledger := filepath.Join(t.TempDir(), "ledger")
		s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {s: {command: %q, env: {LEDGER: %q}, %s}}\n", program, ledger, entry)+allow))
		var names []string
		for name := range listed(t, s) {
			if own, ok := strings.CutPrefix(name, "mcp__s__"); ok {
				names = append(names, own)
			}
		}
		slices.Sort(names)
		st.Equal(t, "the tools with "+entry, strings.Join(names, " "), want)
		st.Want(t, s.Execute("mcp__s__write", "{}"), tool.Refused)
		st.Equal(t, "the server ran", st.Ledger(ledger).Tools(), "")
	}
}

func TestExcludedToolIsNotTakenForItsSibling(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(strings.Replace(quirky(t), "env:", "excludeTools: [a.b, a/b], env:", 1)+"tools: {'*': {disabled: false}}"))
	st.Want(t, s.Execute("mcp__q__a.b", "{}"), tool.Refused)
	st.Want(t, s.Execute("mcp__q__a_b", "{}"), tool.OK)
}

func TestUnusableEntryTakesOnlyItsServerDown(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "  ws: {type: ws, url: 'ws://127.0.0.1:1'}\n  typo: {comand: x}\n  bare: {args: [x]}\n  odd: 7\n  none:\n  two: {url: a, serverUrl: b}\n")
	for name, words := range map[string]string{"ws": `not "ws"`, "typo": `4:10: mcpServers.typo: unknown key "comand"`, "bare": "command or url", "odd": "keys and values", "none": "command or url", "two": "twice"} {
		st.Want(t, s.Execute("mcp__"+name+"__x", "{}"), tool.Refused, "mcp:"+name+" is down", words)
	}
	st.Want(t, s.Execute("mcp__test__read", "{}"), tool.OK)
}

func TestTildeIsTheHomeFolder(t *testing.T) {
	home := filepath.Dir(st.Build(t, "./internal/testing/sidecartest/quirkyserver"))
	t.Setenv("HOME", home)
	s := st.Start(t, st.Config(`mcpServers: {q: {command: [~/quirkyserver], cwd: "~", env: {A: ~/a, B: b~/}}}`))
	st.Want(t, s.Execute("mcp__q__env", "{}"), tool.OK, "A="+home+"/a", "B=b~/")
}

func TestUntidyAnswersArrive(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(quirky(t)))
	st.Want(t, s.Execute("mcp__q__glued", "{}"), tool.OK, "glued")
	st.Want(t, s.Execute("mcp__q__logged", "{}"), tool.OK, "logged")
	st.Want(t, s.Execute("mcp__q__odd_error", "{}"), tool.Failed, "no such city")
	st.Want(t, s.Execute("mcp__q__php", "{}"), tool.ApprovalRequired)
	r := s.Execute("mcp__q__nan", "{}")
	st.Want(t, r, tool.OK, `"NaN`, "[hologram]")
	st.Equal(t, "output", r.GetOutputJson(), `{"z":null,"a":[null,null]}`)
}

func TestServerThatStopsReadingIsRestarted(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"deaf", "closed"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := st.Start(t, st.Config(strings.Replace(quirky(t), "env:", "startup_timeout: 2s, env:", 1)+patient))
			s.Execute("mcp__q__"+name, "{}", st.Timeout(500*time.Millisecond), st.Attempts(1))
			st.Eventually(t, "the server is back", func() bool { return s.Execute("mcp__q__a_b", "{}").GetStatus() == tool.OK })
			st.Equal(t, "it was restarted", strings.Contains(s.Logs(), "an MCP server is down"), true)
		})
	}
}

func TestFloodOfPingsIsNotQueued(t *testing.T) {
	t.Parallel()
	r := st.Start(t, st.Config(quirky(t))).Execute("mcp__q__flood", "{}")
	answered, err := strconv.Atoi(r.GetText())
	st.Must(t, err)
	// The pipes hold some thousands.
	if answered < 2 || answered > 10_000 {
		t.Errorf("%d of 50000 pings were answered", answered)
	}
}

// front puts a handler of the test's before the server's own.
func (w *webServer) front(handle func(rw http.ResponseWriter, r *http.Request, next http.Handler)) {
	next := *w.handler.Load()
	w.handler.Store(new(http.Handler(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { handle(rw, r, next) }))))
}

// block adds a tool that runs until it is released.
func (w *webServer) block() (entered, release chan struct{}) {
	entered, release = make(chan struct{}, 1), make(chan struct{})
	w.mcp.AddTool(&sdk.Tool{Name: "slow", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		entered <- struct{}{}
		<-release
		return &sdk.CallToolResult{}, nil
	})
	return entered, release
}

func awaitTool(t *testing.T, s *st.Sidecar, name string) {
	t.Helper()
	st.Eventually(t, name+" is listed", func() bool { return listed(t, s)[name] != nil })
}

func TestExpiredSessionCostsNoCall(t *testing.T) {
	t.Parallel()
	for body, status := range map[string]int{
		`{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Session not found"}}`:  http.StatusNotFound,
		`{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No valid session ID provided"}}`: http.StatusBadRequest,
		"Bad Request: No valid session ID provided":                                                    http.StatusBadRequest,
		`{"error":"Invalid or missing session ID"}`:                                                    http.StatusBadRequest,
	} {
		var expired, last atomic.Value
		w := newWeb(t, "2025-11-25", streamable(sdk.StreamableHTTPOptions{}))
		entered, release := w.block()
		w.front(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			switch id := r.Header.Get("Mcp-Session-Id"); {
			case r.Method == http.MethodGet:
				rw.WriteHeader(http.StatusMethodNotAllowed)
			case id == expired.Load():
				rw.Header().Set("Content-Type", "application/json")
				rw.WriteHeader(status)
				fmt.Fprint(rw, body)
			default:
				last.Store(id)
				next.ServeHTTP(rw, r)
			}
		})
		s := w.sidecar(t)
		running := s.Go("mcp__web__slow", "{}")
		<-entered
		expired.Store(last.Load())
		st.Want(t, s.Execute("mcp__web__echo", "{}", st.Attempts(1)), tool.OK)
		close(release)
		st.Want(t, <-running, tool.OK)
		st.Equal(t, "runs", w.runs.Load(), 1)
	}
}

func TestRestartedSessionlessServerIsListedAgain(t *testing.T) {
	t.Parallel()
	handler := streamable(sdk.StreamableHTTPOptions{Stateless: true})
	w, s := startWeb(t, "2026-07-28", handler)
	next := newWeb(t, "2026-07-28", handler)
	next.add("second")
	w.handler.Store(next.handler.Load())
	w.CloseClientConnections()
	awaitTool(t, s, "mcp__web__second")
	next.add("third")
	awaitTool(t, s, "mcp__web__third")
}

func TestProxyThatClosesIdleStreamsEndsNoWrite(t *testing.T) {
	t.Parallel()
	var streams atomic.Int64
	w := newWeb(t, "2025-11-25", streamable(sdk.StreamableHTTPOptions{}))
	entered, release := w.block()
	w.front(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.Method != http.MethodGet:
			next.ServeHTTP(rw, r)
		case streams.Add(1) == 3:
			rw.WriteHeader(http.StatusBadGateway)
		default:
			rw.Header().Set("Content-Type", "text/event-stream")
		}
	})
	s := w.sidecar(t)
	running := s.Go("mcp__web__slow", "{}")
	<-entered
	before := streams.Load()
	st.Eventually(t, "seven streams were closed", func() bool { return streams.Load() > before+7 })
	close(release)
	st.Want(t, <-running, tool.OK)
}

func TestOnlyTheServersOwnErrorIsAnAnswer(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "2026-07-28", streamable(sdk.StreamableHTTPOptions{Stateless: true}))
	w.front(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Mcp-Method") != "tools/call" {
			next.ServeHTTP(rw, r)
			return
		}
		var request struct{ ID int }
		_ = json.NewDecoder(r.Body).Decode(&request)
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"jsonrpc":"2.0","id":%d,"error":{"code":-32005,"message":"rejected by transport"}}`, request.ID)
	})
	st.Want(t, w.sidecar(t).Execute("mcp__web__echo", "{}"), tool.Failed, "rejected by transport")
}

func TestInputThatNeedsNoPersonIsGiven(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "2026-07-28", streamable(sdk.StreamableHTTPOptions{Stateless: true}))
	w.mcp.AddTool(&sdk.Tool{Name: "rounds", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		switch {
		case strings.Contains(string(r.Params.Arguments), "person"):
			return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{"q": &sdk.ElicitParams{Message: "Sure?"}}}, nil
		case r.Params.RequestState == "":
			return &sdk.CallToolResult{RequestState: "first"}, nil
		case r.Params.InputResponses["roots"] == nil:
			return &sdk.CallToolResult{RequestState: r.Params.RequestState + " second", InputRequests: sdk.InputRequestMap{"roots": &sdk.ListRootsParams{}}}, nil //nolint:staticcheck // Servers still ask.
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: r.Params.RequestState}}}, nil
	})
	s := w.sidecar(t)
	st.Want(t, s.Execute("mcp__web__rounds", "{}"), tool.OK, "first second")
	st.Want(t, s.Execute("mcp__web__rounds", `{"person":true}`), tool.Failed, "input from a person")
}
