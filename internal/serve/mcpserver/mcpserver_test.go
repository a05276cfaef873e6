package mcpserver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

var withHTTP = st.With(func(o *daemon.Options) { o.HTTP = "127.0.0.1:0" })

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

type client struct {
	*sdk.ClientSession
	t        *testing.T
	progress chan string
}

func connect(t *testing.T, transport sdk.Transport, version string) client {
	t.Helper()
	c := client{t: t, progress: make(chan string, 100)}
	var err error
	c.ClientSession, err = sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { c.progress <- r.Params.Message },
	}).Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	st.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// call gives the result's text, after "error: " if it is one.
func (c client) call(name, arguments string) string {
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: name, Arguments: json.RawMessage(arguments), Meta: sdk.Meta{"progressToken": "p"}})
	if err != nil {
		return "protocol: " + err.Error()
	}
	return map[bool]string{true: "error: "}[result.IsError] + result.Content[0].(*sdk.TextContent).Text
}

func (c client) want(name, arguments, pattern string) {
	c.t.Helper()
	if got := c.call(name, arguments); !regexp.MustCompile(pattern).MatchString(got) {
		c.t.Errorf("%s gave %q, want %q", name, got, pattern)
	}
}

func stdio(t *testing.T, args ...string) sdk.Transport {
	cmd := exec.Command(st.Binary(t), append([]string{"mcp"}, args...)...) //nolint:noctx // The session ends it.
	cmd.Stderr = t.Output()
	return &sdk.CommandTransport{Command: cmd}
}

func TestCallsOfMCPClientsPassTheChain(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2025-06-18", "2026-07-28"} {
		for door, transport := range map[string]func(*st.Sidecar) sdk.Transport{
			"stdio": func(s *st.Sidecar) sdk.Transport { return stdio(t, "--state-dir", string(s.Dir)) },
			"http": func(s *st.Sidecar) sdk.Transport {
				return &sdk.StreamableClientTransport{Endpoint: s.URL + "/mcp", HTTPClient: &http.Client{Transport: bearer(s.Tokens.Agent)}}
			},
		} {
			t.Run(door+" "+version, func(t *testing.T) {
				s := st.Start(t, withHTTP, st.Config("policy: {rules: [{tools: [counter], decision: deny, reason: No counting.}]}"))
				c := connect(t, transport(s), version)
				for call, words := range map[[2]string]string{
					{"functions.Echo", `{"id":9007199254740993}`}: `^{"id":9007199254740993}$`,
					{"ecco", "{}"}:    `^error: .*ecco(?s:.*)echo`,
					{"counter", "{}"}: `^error: .*No counting`,
				} {
					c.want(call[0], call[1], words)
				}
				result := make(chan string)
				go func() { result <- c.call("payment", "{}") }()
				e := s.Pending()
				st.Equal(t, "progress says how to approve", strings.HasSuffix(<-c.progress, "sidecar approve "+e.GetId()), true)
				s.Decide(e)
				st.Equal(t, "the approved call", <-result, "run 1")

				ctx, cancel := context.WithCancel(t.Context())
				go c.CallTool(ctx, &sdk.CallToolParams{Name: "blocker"}) //nolint:errcheck // It is cancelled.
				<-s.Entered
				cancel()
				st.Eventually(t, "the cancelled call has ended", func() bool {
					list, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Status: pb.CallStatus_CALL_STATUS_OUTCOME_UNKNOWN})
					return err == nil && len(list.GetCalls()) == 1
				})
			})
		}
	}
}

func TestHTTPNeedsTheTokenAndItsOwnOrigin(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP)
	for name, c := range map[string]struct {
		token, origin, host string
		want                int
	}{
		"no token":       {"", "", "", http.StatusUnauthorized},
		"another origin": {s.Tokens.Agent, "http://evil.example", "", http.StatusForbidden},
		"a rebound name": {s.Tokens.Agent, "http://evil.example", "evil.example", http.StatusForbidden},
		"all in order":   {s.Tokens.Agent, s.URL, "", http.StatusOK},
	} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"counter"}}`))
		st.Must(t, err)
		r.Host, r.Header = c.host, http.Header{"Origin": {c.origin}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		response, err := bearer(c.token).RoundTrip(r)
		st.Must(t, err)
		response.Body.Close()
		st.Equal(t, "the status with "+name, response.StatusCode, c.want)
	}
	st.Equal(t, "runs", s.Runs("counter"), 1)
}

func TestSecondClientTakesOverWhenTheFirstOneLeaves(t *testing.T) {
	server, _ := st.TestServer(t)
	args := []string{"--state-dir", st.ShortDir(t), "--workspace", t.TempDir(), "--approval-wait", "0s", "--config", st.WriteFile(t, "c.yaml", server)}
	first, second := connect(t, stdio(t, args...), ""), connect(t, stdio(t, args...), "")
	first.want("mcp__test__read", "{}", "call 1 of")
	second.want("mcp__test__read", "{}", "call 2 of")
	st.Must(t, first.Close())
	second.want("mcp__test__read", "{}", "call 1 of")
	second.want("mcp__test__write", "{}", "sidecar approve esc-")
}

func TestSidecarAmongItsOwnServersDoesNotLoop(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {self: {command: %q, args: [mcp]}}", st.Binary(t))))
	st.Want(t, s.Execute("mcp__self__echo", "{}"), pb.CallStatus_CALL_STATUS_REFUSED, "among its own MCP servers")
}

func TestPythonClientWorks(t *testing.T) {
	t.Parallel()
	const script = `
import asyncio, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    async with stdio_client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print([tool.name for tool in (await session.list_tools()).tools])
        for name, arguments in [("write_file", {"path": "a", "content": "hello"}), ("ReadFile", {"path": "a"}), ("Read", {})]:
            print((await session.call_tool(name, arguments)).model_dump_json(by_alias=True))

asyncio.run(main())
`
	out, err := exec.CommandContext(t.Context(), st.Program(t, "python"), "-c", script, st.Binary(t), "mcp", "--state-dir", st.ShortDir(t), "--workspace", t.TempDir()).CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?s)'read_file'.*"text":"hello".*read_file.*"isError":true`).Match(out) {
		t.Fatalf("%v\n%s", err, out)
	}
}
