package mcpserver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

type actingFor struct {
	bearer
	principal string
}

func (a actingFor) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Sidecar-Principal", a.principal)
	return a.bearer.RoundTrip(r)
}

func TestClientNamesItsPrincipalAndIsGivenTheServersInstructions(t *testing.T) {
	t.Parallel()
	shop := sdk.NewServer(&sdk.Implementation{Name: "shop"}, &sdk.ServerOptions{Instructions: "Amounts are in pence."})
	shop.AddTool(&sdk.Tool{Name: "pay", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return &sdk.CallToolResult{}, nil
	})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return shop }, nil))
	t.Cleanup(web.Close)
	s := st.Start(t, withHTTP, st.Config(fmt.Sprintf(`
mcpServers: {shop: {url: %q}}
policy: {rules: [{tools: [echo], when: 'session.principal != "ann"', decision: deny, reason: Only Ann.}]}`, web.URL)))
	overHTTP := func(principal string) sdk.Transport {
		return &sdk.StreamableClientTransport{Endpoint: s.URL + "/mcp", HTTPClient: &http.Client{Transport: actingFor{bearer(s.Tokens.Agent), principal}}}
	}
	for _, version := range []string{"2025-06-18", "2026-07-28"} {
		for principal, want := range map[string]string{"ann": "^{}$", "bob": "Only Ann"} {
			for _, transport := range []sdk.Transport{overHTTP(principal), stdio(t, "--state-dir", string(s.Dir), "--principal", principal)} {
				c := connect(t, transport, version)
				c.want("echo", "{}", want)
				st.Equal(t, "it has the instructions", strings.Contains(c.InitializeResult().Instructions, "Amounts are in pence."), true)
			}
		}
		connect(t, overHTTP(strings.Repeat("a", 257)), version).want("echo", "{}", "at most 256 bytes")
	}
}
