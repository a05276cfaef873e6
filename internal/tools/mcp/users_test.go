package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func as(principal, token string) *pb.Session {
	return &pb.Session{Id: "one", Principal: principal, Credentials: map[string]string{"crm_token": token}}
}

// crm gives each token a tool of its own besides whoami. If open, it also talks to those with no token.
func crm(t *testing.T, open bool) (config string) {
	var mu sync.Mutex
	tokens := map[string]string{}
	handler := whoami(func(authorization string) []string {
		return []string{"whoami", "of_" + strings.TrimPrefix(authorization, "Bearer token-of-")}
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := r.Header.Get("Authorization")
		mu.Lock()
		if earlier, seen := tokens[r.RemoteAddr]; seen && earlier != token {
			t.Errorf("one connection carried %q and %q", earlier, token)
		}
		tokens[r.RemoteAddr] = token
		mu.Unlock()
		if strings.HasPrefix(token, "Bearer token-of-") || open && token == "" {
			handler.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("mcpServers: {crm: {url: %q, headers: {Authorization: 'Bearer ${session:crm_token}'}}}\n", server.URL)
}

func TestEachUserIsServedByTheirOwnToken(t *testing.T) {
	t.Parallel()
	for _, open := range []bool{false, true} {
		s := st.Start(t, st.Config(crm(t, open)+"breaker: {failures: 1}\n"+allow))
		for _, session := range []*pb.Session{{}, as("eve", ""), as("eve", "a-stale-token"), as("eve", "a-stale-token")} {
			r := s.Execute("mcp__crm__whoami", "{}", st.In(session))
			st.Equal(t, "the category without a valid token", r.GetError().GetCategory(), tool.Authentication)
			if session.GetCredentials()["crm_token"] == "" {
				st.Want(t, r, tool.Refused, "crm_token")
			}
		}
		for _, name := range []string{"ann", "bob", "ann"} {
			r := s.Execute("mcp__crm__whoami", "{}", st.In(as(name, "token-of-"+name)))
			st.Want(t, r, tool.OK, "Bearer [REDACTED], in the session of BEARER TOKEN-OF-"+strings.ToUpper(name))
		}
		list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: as("cat", "token-of-cat")})
		st.Must(t, err)
		st.Equal(t, "the list has cat's tool, and ann's", [2]bool{strings.Contains(list.String(), "of_cat"), strings.Contains(list.String(), "of_ann")}, [2]bool{true, false})
		st.Want(t, s.Execute("mcp__crm__of_ann", "{}", st.In(as("bob", "token-of-bob"))), tool.Refused)
		st.Equal(t, "the log holds a token", strings.Contains(s.Logs(), "token-of-"), false)
	}
}

func TestCredentialStandsBehindASecretsNameAndIsNeverStored(t *testing.T) {
	t.Parallel()
	const token = "token-of-ann"
	network := st.NewInternet(t)
	api := network.Local(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+token, " ", r.Header.Get("Authorization"))
	})
	other := network.Local(func(http.ResponseWriter, *http.Request) { t.Error("the other host was reached") })
	printer := st.Tool(tool.Spec{Name: "printer"}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
		return tool.Output{Text: fmt.Sprintf("%+v", call.Session)}, nil
	})
	s := st.Start(t, network.Option(), st.Tools(printer), st.Config(fmt.Sprintf(
		"secrets: {CRM: {session: crm_token, hosts: [%[1]q]}}\negress: {allow_internal: [%[1]q, %[2]q]}\npolicy: {rules: [{tools: [remote_trigger], decision: allow}]}",
		api.Listener.Addr(), other.Listener.Addr())))
	get := func(url string, session *pb.Session) *pb.ToolResult {
		return s.Execute("remote_trigger", fmt.Sprintf(`{"url":%q,"auth":{"type":"bearer","token_env":"CRM"}}`, url), st.In(session))
	}
	ann := as("ann", token)
	ann.Labels = map[string]string{"note": token}
	st.Want(t, get(api.URL, ann), tool.OK, "true Bearer [REDACTED]")
	for _, r := range []*pb.ToolResult{get(other.URL, ann), get(api.URL, &pb.Session{Id: "one", Principal: "bob"})} {
		st.Want(t, r, tool.Refused)
		st.Equal(t, "the category", r.GetError().GetCategory(), tool.Authentication)
	}
	st.Want(t, s.Execute("printer", "{}", st.In(ann)), tool.OK, "[credentials]")
	asked := s.Execute("payment", `{"memo":"`+token+`"}`, st.In(ann))
	st.Equal(t, "the escalation shows it", strings.Contains(s.Approve(asked).String(), token), false)
	st.Want(t, s.Execute("tool_call", `{"calls":[{"name":"echo","arguments":{"a":"`+token+`"}}]}`, st.In(ann), st.Key("k")), tool.OK, "[REDACTED]")
	s.Stop()
	files, _ := filepath.Glob(s.Dir.Path("*"))
	for _, file := range files {
		data, _ := os.ReadFile(file) // Some are folders.
		st.Equal(t, file+" holds it", strings.Contains(string(data), token), false)
	}
}
