package mcp_test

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

func TestSecretInASchemaIsRedacted(t *testing.T) {
	t.Parallel()
	server := sdk.NewServer(&sdk.Implementation{Name: "web"}, nil)
	schema := json.RawMessage(`{"type":"object","properties":{"key":{"type":"string","default":"token-of-the-wiki"}}}`)
	server.AddTool(&sdk.Tool{Name: "find", InputSchema: schema}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return &sdk.CallToolResult{}, nil
	})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(web.Close)
	s := st.Start(t, st.Config(fmt.Sprintf("secrets: {WIKI_TOKEN: {}}\nmcpServers: {web: {url: %q}}", web.URL)))
	shown := listed(t, s)["mcp__web__find"].GetInputSchemaJson()
	st.Equal(t, "a mask in "+shown, strings.Contains(shown, `"[REDACTED]"`), true)
}
