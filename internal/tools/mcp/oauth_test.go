package mcp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// authority is an authorization server that rotates refresh tokens, and an MCP server that wants its tokens.
type authority struct {
	*httptest.Server
	mu              sync.Mutex
	access, refresh string
	// issued counts tokens, and refused the requests for one that were turned down.
	issued, refused int
	// onUse is called when a request comes with the valid token.
	onUse func(refresh string)
}

func newAuthority(t *testing.T) *authority {
	a, mux := &authority{onUse: func(string) {}}, http.NewServeMux()
	a.Server = httptest.NewServer(mux)
	t.Cleanup(a.Close)
	reply := func(w http.ResponseWriter, status int, format string, args ...any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprintf(w, format, args...)
	}
	mux.HandleFunc("/.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 200, `{"resource":"%[1]s/mcp","authorization_servers":["%[1]s"]}`, a.URL)
	})
	mux.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 200, `{"issuer":"%[1]s","authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token","registration_endpoint":"%[1]s/register",`+
			`"code_challenge_methods_supported":["S256"],"token_endpoint_auth_methods_supported":["client_secret_post"]}`, a.URL)
	})
	mux.HandleFunc("/register", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, 201, `{"client_id":"registered","token_endpoint_auth_method":"none"}`)
	})
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=the-code&state="+r.FormValue("state"), http.StatusFound)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		valid := map[string]bool{
			"authorization_code": r.FormValue("code") == "the-code" && r.FormValue("code_verifier") != "",
			"refresh_token":      r.FormValue("refresh_token") == a.refresh,
			"client_credentials": r.FormValue("client_secret") == "token-of-the-wiki" && r.FormValue("scope") == "read",
		}
		if !valid[r.FormValue("grant_type")] || r.FormValue("resource") != a.URL+"/mcp" {
			a.refused++
			reply(w, 400, `{"error":"invalid_grant"}`)
			return
		}
		a.issued++
		a.access, a.refresh = fmt.Sprint("access-token-", a.issued), fmt.Sprint("refresh-token-", a.issued)
		reply(w, 200, `{"access_token":%q,"refresh_token":%q,"token_type":"Bearer","expires_in":3600}`, a.access, a.refresh)
	})
	handler := whoami(func(string) []string { return []string{"whoami"} })
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		valid := a.access != "" && r.Header.Get("Authorization") == "Bearer "+a.access
		if valid {
			a.onUse(a.refresh)
		}
		a.mu.Unlock()
		if !valid {
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	})
	return a
}

// whoami serves tools that answer with the request's Authorization header, and with its session's.
func whoami(tools func(authorization string) []string) http.Handler {
	return sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		server, opener := sdk.NewServer(&sdk.Implementation{Name: "whoami"}, &sdk.ServerOptions{SupportedProtocolVersions: []string{"2025-11-25"}}), r.Header.Get("Authorization")
		for _, name := range tools(opener) {
			server.AddTool(&sdk.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				words := fmt.Sprintf("%s, in the session of %s", r.Extra.Header.Get("Authorization"), strings.ToUpper(opener))
				return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: words}}}, nil
			})
		}
		return server
	}, nil)
}

func (a *authority) change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
}

// logIn runs `sidecar login`, and plays a browser on this machine or on another.
func logIn(t *testing.T, s *st.Sidecar, paste bool) {
	cmd := exec.CommandContext(t.Context(), st.Binary(t), "login", "wiki", "--no-browser", "--state-dir", string(s.Dir))
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	st.Must(t, err)
	out, err := cmd.StdoutPipe()
	st.Must(t, err)
	st.Must(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, "http://127.0.0.1") {
			visit, err := http.NewRequestWithContext(t.Context(), http.MethodGet, page, nil)
			st.Must(t, err)
			send := http.DefaultClient.Do
			if paste {
				send = http.DefaultTransport.RoundTrip
			}
			response, err := send(visit)
			st.Must(t, err)
			response.Body.Close()
			fmt.Fprintln(in, response.Header.Get("Location"))
		}
	}
	st.Must(t, cmd.Wait())
	st.Eventually(t, "the server takes calls", func() bool { return s.Execute("mcp__wiki__whoami", "{}").GetStatus() == tool.OK })
}

func TestLoginIsKeptRefreshedOnceAndForgotten(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {wiki: {url: %q, oauth: {}}}\n", a.URL+"/mcp")+patient))
	st.Want(t, s.Execute("mcp__wiki__whoami", "{}"), tool.Refused, "down", "sidecar login wiki --config ")
	logIn(t, s, false)
	s.Restart()
	st.Want(t, s.Execute("mcp__wiki__whoami", "{}"), tool.OK, "Bearer [REDACTED]")

	doctor := exec.CommandContext(t.Context(), st.Binary(t), "doctor", "--config", s.Config().Path)
	doctor.Env = append(os.Environ(), "SIDECAR_STATE_DIR="+string(s.Dir))
	findings, _ := doctor.Output() // It may find other faults on this machine.
	st.Equal(t, "doctor uses the login", strings.Contains(string(findings), "1 tools"), true)

	files, _ := filepath.Glob(s.Dir.Path("logins", "*.json"))
	a.change(func() {
		a.access = ""
		a.onUse = func(refresh string) {
			saved, _ := os.ReadFile(files[0])
			st.Equal(t, "a token is saved before it is used", strings.Contains(string(saved), refresh), true)
		}
	})
	var racing sync.WaitGroup
	for range 20 {
		racing.Go(func() {
			st.Equal(t, "a racing call", s.Execute("mcp__wiki__whoami", "{}", st.Repeating).GetStatus(), tool.OK)
		})
	}
	racing.Wait()
	st.Want(t, s.Execute("echo", `{"a":"refresh-token-2"}`), tool.OK, "[REDACTED]")
	a.change(func() {
		st.Equal(t, "tokens issued and refused", [2]int{a.issued, a.refused}, [2]int{2, 0})
		a.access, a.refresh, a.onUse = "", "revoked", func(string) {}
	})
	r := s.Execute("mcp__wiki__whoami", "{}")
	st.Equal(t, "after a revocation", r.GetError().GetCategory(), tool.Authentication)
	st.Want(t, r, r.GetStatus(), "sidecar login wiki")

	logIn(t, s, true)
	st.Must(t, exec.CommandContext(t.Context(), st.Binary(t), "logout", "wiki", "--state-dir", string(s.Dir)).Run())
	st.Equal(t, "after a logout", s.Execute("mcp__wiki__whoami", "{}").GetError().GetCode(), "login_required")
	st.Equal(t, "the log holds a token", strings.Contains(s.Logs(), "-token-"), false)
}

func TestServiceGetsItsOwnTokens(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	entry := fmt.Sprintf("{url: %q, oauth: {grant: client_credentials, client_id: me, scopes: [read], client_secret: ", a.URL+"/mcp")
	s := st.Start(t, st.Config("mcpServers: {wiki: "+entry+"'${WIKI_TOKEN}'}}, wrong: "+entry+"mistaken}}}\n"+patient))
	st.Want(t, s.Execute("mcp__wiki__whoami", "{}"), tool.OK, "Bearer [REDACTED]")
	a.change(func() { a.access = "" })
	st.Want(t, s.Execute("mcp__wiki__whoami", "{}"), tool.OK)
	st.Want(t, s.Execute("mcp__wrong__whoami", "{}"), tool.Refused, "down", "client_secret got no token")
}
