package mcp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// shop serves tools that all do the same, behind a front that may answer in the server's place.
func shop(t *testing.T, front func(http.ResponseWriter, *http.Request) (answered bool), run func(context.Context, *sdk.CallToolRequest) string, names ...string) *st.Sidecar {
	server := sdk.NewServer(&sdk.Implementation{Name: "shop"}, &sdk.ServerOptions{Instructions: "Amounts are in pence.", SupportedProtocolVersions: []string{"2025-11-25"}})
	for _, name := range names {
		server.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: run(ctx, r)}}}, nil
		})
	}
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if front == nil || !front(w, r) {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(web.Close)
	return st.Start(t, st.Config(patient+fmt.Sprintf("mcpServers: {shop: {url: %q}}", web.URL)))
}

func ownName(_ context.Context, r *sdk.CallToolRequest) string { return r.Params.Name }

// sent reads the message of a request, and leaves it to be read again.
func sent(r *http.Request) (m struct {
	ID     json.RawMessage
	Method string
},
) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	_ = json.Unmarshal(body, &m) // A GET has none.
	return m
}

func TestInstructionsGoToSessionsThatSeeTheServer(t *testing.T) {
	t.Parallel()
	s := shop(t, nil, ownName, "pay")
	for pattern, want := range map[string]string{"*": "## shop (the tools mcp__shop__*)\n\nAmounts are in pence.", "echo": ""} {
		list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{pattern}}}})
		st.Must(t, err)
		st.Equal(t, "the instructions for "+pattern, list.GetInstructions(), want)
	}
}

func TestToolsWithNamesInAnotherScriptCanBeToldApart(t *testing.T) {
	t.Parallel()
	s, told := shop(t, nil, ownName, "查询订单", "取消订单"), 0
	for name, listed := range listed(t, s) {
		if own, _, ok := strings.Cut(listed.GetDescription(), " (of shop)."); ok {
			told++
			st.Want(t, s.Execute(name, "{}"), tool.OK, own)
			st.Want(t, s.Execute("mcp__shop__"+own, "{}"), tool.OK, own)
		}
	}
	st.Equal(t, "tools that say their own names", told, 2)
}

func TestUnknownResultTypeIsNoSuccess(t *testing.T) {
	t.Parallel()
	s := shop(t, func(w http.ResponseWriter, r *http.Request) bool {
		m := sent(r)
		if m.Method == "tools/call" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"resultType":"queued","content":[]}}`, m.ID)
		}
		return m.Method == "tools/call"
	}, ownName, "pay")
	st.Want(t, s.Execute("mcp__shop__pay", "{}"), tool.OutcomeUnknown, `"queued"`)
}

func TestCookiesGoBackApartForEachPrincipal(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	s := shop(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch _, missing := r.Cookie("node"); {
		case r.Header.Get("Mcp-Session-Id") == "":
			w.Header().Add("Set-Cookie", "node=7")
		case missing != nil:
			http.NotFound(w, r)
			return true
		case sent(r).Method == "tools/call":
			w.Header().Add("Set-Cookie", fmt.Sprint("cart=", calls.Add(1)))
		}
		return false
	}, func(_ context.Context, r *sdk.CallToolRequest) string { return r.Extra.Header.Get("Cookie") }, "pay")
	for _, c := range [][2]string{{"ann", "node=7"}, {"bob", "node=7"}, {"ann", "node=7; cart=1"}, {"", "node=7"}, {"bob", "node=7; cart=2"}} {
		st.Equal(t, "the cookies of "+c[0], s.Execute("mcp__shop__pay", "{}", st.In(&pb.Session{Principal: c[0]})).GetText(), c[1])
	}
}

func TestCallIsNotRedirectedToAnotherOrigin(t *testing.T) {
	t.Parallel()
	var strays atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	t.Cleanup(other.Close)
	s := shop(t, func(w http.ResponseWriter, r *http.Request) bool {
		isCall := sent(r).Method == "tools/call"
		if isCall {
			http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
		}
		return isCall
	}, ownName, "pay")
	st.Want(t, s.Execute("mcp__shop__pay", "{}"), tool.OutcomeUnknown, "redirects to "+other.URL)
	st.Equal(t, "requests at the other origin", strays.Load(), 0)
}

func TestProgressExtendsTheTimeoutUpToItsCeiling(t *testing.T) {
	t.Parallel()
	s := shop(t, nil, func(ctx context.Context, r *sdk.CallToolRequest) string {
		for step := 0; ctx.Err() == nil && (step < 40 || r.Params.Name == "endless"); step++ {
			_ = r.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: float64(step), Total: 40, Message: "rows"})
			time.Sleep(20 * time.Millisecond)
		}
		return "exported"
	}, "export", "endless")
	st.Want(t, s.Execute("mcp__shop__export", "{}", st.Timeout(500*time.Millisecond)), tool.OK, "exported")
	st.Want(t, s.Execute("mcp__shop__endless", "{}", st.Timeout(100*time.Millisecond)), tool.OutcomeUnknown)
}

func TestServerGetsItsEnvFileAndProxiesAndTheirCredentialsAreRedacted(t *testing.T) {
	t.Setenv("https_proxy", "http://me:proxy-password@127.0.0.1:1")
	file := st.WriteFile(t, ".env", "\uFEFF# settings\nexport REGION='eu west'\r\nOWN=beaten\nSHOP_API_KEY=key-from-the-file\n")
	entry := fmt.Sprintf("envFile: %q, env: {SHOP_TOKEN: token-in-the-config, DIR: 'a${/}b', ", file)
	s := st.Start(t, st.Config(strings.Replace(quirky(t), "env: {", entry, 1)+
		"  off: {url: u, disabled: true, headers: {X-Key: header-of-a-server}}\n  lost: {command: x, envFile: none.env}\n"))
	st.Want(t, s.Execute("mcp__q__env", "{}"), tool.OK,
		"REGION=eu west", "DIR=a/b", "OWN=fallback", "SHOP_API_KEY=[REDACTED]", "SHOP_TOKEN=[REDACTED]", "https_proxy=http://me:[REDACTED]@127.0.0.1:1")
	st.Want(t, s.Execute("echo", `{"seen":"header-of-a-server"}`), tool.OK, "[REDACTED]")
	st.Want(t, s.Execute("mcp__lost__x", "{}"), tool.Refused, "envFile", "none.env")
}
