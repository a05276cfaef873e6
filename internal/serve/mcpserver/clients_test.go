package mcpserver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/mcpserver"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const sessionless = "2026-07-28"

func overHTTP(s *st.Sidecar, query string) sdk.Transport {
	return &sdk.StreamableClientTransport{Endpoint: s.URL + "/mcp" + query, HTTPClient: &http.Client{Transport: bearer(s.Tokens.Agent)}}
}

// hasty serves the sidecar through a backend of the test's, with other times.
func hasty(t *testing.T, s *st.Sidecar, sidecar pb.SidecarServiceClient, edit func(*mcpserver.Options)) client {
	o := mcpserver.Defaults("mcp")
	edit(&o)
	backend := mcpserver.Remote{Conn: st.Dial(t, s.Addresses[0], ""), Client: func(context.Context) (pb.SidecarServiceClient, error) { return sidecar, nil }}
	handler := mcpserver.NewHandler(t.Context(), backend, o)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Cleanup(handler.Wait)
	return connect(t, &sdk.StreamableClientTransport{Endpoint: server.URL}, sessionless)
}

func TestStructuredContentIsWholeAndBounded(t *testing.T) {
	t.Parallel()
	flood := strings.Repeat("line\n", 20_000)
	cases := map[string]struct {
		text, output string
		want         []string
	}{
		"only_json":  {"", `{"b":1,"a":9007199254740993}`, []string{`{"a":9007199254740993,"b":1}`}},
		"same_json":  {"{\n \"a\": 1\n}", `{"a":1}`, []string{`{"a":1}`}},
		"offsets":    {"the page", `{"offset":0,"text":7}`, []string{`{"_text":"the page","offset":0,"text":7}`}},
		"command":    {"hello\n[Exit code 0.]", `{"exit_code":0,"output":"hello\n"}`, []string{`{"exit_code":0,"output":"hello\n","text":"[Exit code 0.]"}`}},
		"flood":      {flood + "[Exit code 0.]", fmt.Sprintf(`{"exit_code":0,"output":%q}`, flood), []string{`"exit_code":0`, "read_output", "[Exit code 0.]"}},
		"big_fields": {"many rows", fmt.Sprintf(`{"count":2,"rows":[%q]}`, flood[:8000]), []string{`{"count":2,"text":"many rows"}`}},
	}
	var tools []tool.Tool
	for name, c := range cases {
		tools = append(tools, st.Tool(tool.Spec{Name: name}, func(context.Context, *tool.Call) (tool.Output, error) {
			return tool.Output{Text: c.text, JSON: json.RawMessage(c.output)}, nil
		}))
	}
	s := st.Start(t, withHTTP, st.Tools(tools...), st.Config("output: {max_text_bytes: 2048}"))
	for _, client := range []client{connect(t, overHTTP(s, ""), sessionless), hasty(t, s, s.Client, func(*mcpserver.Options) {})} {
		for name, c := range cases {
			result, err := client.CallTool(t.Context(), &sdk.CallToolParams{Name: name})
			st.Must(t, err)
			shown, _ := json.Marshal(result.StructuredContent)
			for _, want := range c.want {
				if !strings.Contains(string(shown), want) || len(shown) > 3500 {
					t.Errorf("%s shows %d bytes, and should have %s: %.300s", name, len(shown), want, shown)
				}
			}
		}
	}
}

func TestLongOutputCanBeReadFromStructuredContentAlone(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP, st.Config("policy: {default: allow}"))
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "long"), []byte(strings.Repeat("a line\n", 50_000)), 0o600))
	if status := s.Sandbox.Status(); !status.Tier.Confines() {
		st.Skip(t, "%s", status.Why)
	}
	c := connect(t, overHTTP(s, ""), sessionless)
	shown := func(name, arguments string) string {
		result, err := c.CallTool(t.Context(), &sdk.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)})
		st.Must(t, err)
		fields, _ := result.StructuredContent.(map[string]any)
		all, words := fmt.Sprint(fields), result.Content[0].(*sdk.TextContent).Text
		st.Equal(t, name+" shows its lines, and little more than its text", strings.Contains(all, "a line") && len(all) < len(words)+2048, true)
		return all
	}
	hint := regexp.MustCompile(`read_output (\{.*?\})`).FindStringSubmatch(shown("exec_command", `{"cmd":"cat long"}`))
	if hint == nil {
		t.Fatal("the model is not told how to read on")
	}
	shown("read_output", hint[1])
}

func TestHintsAndUntypedSchemasArePassedOn(t *testing.T) {
	t.Parallel()
	upstream := sdk.NewServer(&sdk.Implementation{Name: "up"}, nil)
	upstream.AddTool(&sdk.Tool{
		Name: "add", InputSchema: json.RawMessage(`{"type":"object"}`), Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(true)},
	}, nil)
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return upstream }, nil))
	t.Cleanup(web.Close)
	untyped := st.Tool(tool.Spec{Name: "untyped", Schema: []byte(`{"properties":{"city":{"type":"string"}}}`)}, nil)
	s := st.Start(t, withHTTP, st.Tools(untyped), st.Config(fmt.Sprintf("mcpServers: {up: {url: %q}}", web.URL)))
	list, err := connect(t, overHTTP(s, "?tools=untyped,mcp__*"), sessionless).ListTools(t.Context(), nil)
	st.Must(t, err)
	shown, _ := json.Marshal(list.Tools)
	for _, want := range []string{`"destructiveHint":false`, `"openWorldHint":true`, `"city"`} {
		st.Equal(t, want+" is passed on", strings.Count(string(shown), want), 1)
	}
}

// spy notes the traceparent of the calls that go to a sidecar.
type spy struct {
	pb.SidecarServiceClient
	traceparent chan string
}

func (s spy) ExecuteTool(ctx context.Context, r *pb.ExecuteToolRequest, o ...grpc.CallOption) (*pb.ExecuteToolResponse, error) {
	sent, _ := metadata.FromOutgoingContext(ctx)
	s.traceparent <- strings.Join(sent.Get("traceparent"), ",")
	return s.SidecarServiceClient.ExecuteTool(ctx, r, o...)
}

func TestTraceparentIsPassedOn(t *testing.T) {
	t.Parallel()
	const id = "0af7651916cd43dd8448eb211c80319c"
	s := st.Start(t, withHTTP, st.Tools(st.Tool(tool.Spec{Name: "traced"}, func(ctx context.Context, _ *tool.Call) (tool.Output, error) {
		return tool.Output{Text: trace.SpanContextFromContext(ctx).TraceID().String()}, nil
	})))
	call := &sdk.CallToolParams{Name: "traced", Meta: sdk.Meta{"traceparent": "00-" + id + "-b7ad6b7169203331-01"}}
	result, err := connect(t, overHTTP(s, ""), sessionless).CallTool(t.Context(), call)
	st.Must(t, err)
	st.Equal(t, "the tool's trace", result.Content[0].(*sdk.TextContent).Text, id)
	joined := spy{s.Client, make(chan string, 1)}
	_, err = hasty(t, s, joined, func(*mcpserver.Options) {}).CallTool(t.Context(), call)
	st.Must(t, err)
	st.Equal(t, "what a joined sidecar is sent", any(<-joined.traceparent), call.Meta["traceparent"])
}

func TestLongCallSendsProgress(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	c := hasty(t, s, s.Client, func(o *mcpserver.Options) { o.Heartbeat = 100 * time.Millisecond })
	result := make(chan string)
	go func() { result <- c.call("blocker", "{}") }()
	st.Equal(t, "two heartbeats", <-c.progress+", "+<-c.progress, "still running, still running")
	s.Gate <- struct{}{}
	st.Equal(t, "the result", <-result, "released")
}

const askForBlocker = "policy: {rules: [{tools: [blocker], decision: ask}]}"

func TestApprovedWriteOutlastsTheClientsLimit(t *testing.T) {
	t.Parallel()
	for door, transport := range map[string]func(*st.Sidecar) sdk.Transport{
		"stdio": func(s *st.Sidecar) sdk.Transport { return stdio(t, "--state-dir", string(s.Dir)) },
		"http":  func(s *st.Sidecar) sdk.Transport { return overHTTP(s, "") },
	} {
		s := st.Start(t, withHTTP, st.Config(askForBlocker))
		c := connect(t, transport(s), sessionless)
		send := func() (giveUp func()) {
			ctx, cancel := context.WithCancel(t.Context())
			go c.CallTool(ctx, &sdk.CallToolParams{Name: "blocker"}) //nolint:errcheck // It is cancelled.
			st.Eventually(t, "the call waits for approval, and for its time to yield", func() bool { return s.Waits() == 2 })
			return cancel
		}
		send()()
		st.Eventually(t, "a call that was given up stops waiting", func() bool { return s.Waits() == 0 })
		giveUp := send()
		s.Decide(s.Pending())
		<-s.Entered
		giveUp()
		c.want("echo", "{}", "{}")
		s.Gate <- struct{}{}
		st.Eventually(t, "the write has ended well", func() bool {
			list, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Status: tool.OK})
			return err == nil && strings.Contains(list.String(), "released")
		})
		c.want("blocker", "{}", "released")
		st.Equal(t, "runs over "+door, s.Runs("blocker"), 1)
	}
}

func TestApprovedCallIsAnsweredInTimeAndCollectedLater(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock(), st.Config(askForBlocker))
	c := hasty(t, s, s.Client, func(o *mcpserver.Options) { o.ApprovalWait, o.AnswerWithin = time.Second, 2*time.Second })
	result := make(chan string)
	go func() { result <- c.call("blocker", "{}") }()
	st.Eventually(t, "the call waits", func() bool { return s.Waits() == 2 })
	s.Decide(s.Pending())
	<-s.Entered
	s.Advance(2 * time.Second)
	st.Equal(t, "it is told how to get the result", strings.Contains(<-result, "wait_call"), true)
	s.Gate <- struct{}{}
	c.want("blocker", "{ }", "^released")
	st.Equal(t, "runs", s.Runs("blocker"), 1)
}

func TestSessionGrantServesOnlyTheClientThatNamedItself(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP)
	// asks makes a call, approves it for the session if it must be, and reports whether it had to.
	asks := func(query string) bool {
		c, result := connect(t, overHTTP(s, query), sessionless), make(chan string, 1)
		go func() { result <- c.call("payment", "{}") }()
		st.Eventually(t, "the call waits or has run", func() bool { return s.Waits() == 2 || len(result) == 1 })
		asked := len(result) == 0
		if asked {
			s.Decide(s.Pending(), func(r *pb.ApproveEscalationRequest) { r.Scope = pb.GrantScope_GRANT_SCOPE_SESSION })
		}
		st.Equal(t, "it ran", strings.HasPrefix(<-result, "run "), true)
		return asked
	}
	got := fmt.Sprint(asks("?session=ann"), asks("?session=ann"), asks("?session=bob"), asks(""), asks(""))
	st.Equal(t, "who was asked", got, "true false true true true")
}

func TestClientIsOfferedOnlyItsTools(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP)
	for _, c := range []client{
		connect(t, stdio(t, "--state-dir", string(s.Dir), "--tools", "ech?,payment"), ""),
		connect(t, overHTTP(s, "?tools=ech?,payment"), sessionless),
		connect(t, overHTTP(s, "?tools=ech?&tools=payment"), "2025-11-25"),
	} {
		list, err := c.ListTools(t.Context(), nil)
		st.Must(t, err)
		st.Equal(t, "tools", len(list.Tools), 2)
		c.want("echo", "{}", "^{}")
		c.want("counter", "{}", "^error: ")
		c.want("tool_call", `{"calls":[{"name":"counter","arguments":{}}]}`, "counter")
	}
	connect(t, overHTTP(s, "?tools="), sessionless).want("echo", "{}", "^error: ")
	connect(t, stdio(t, "--state-dir", string(s.Dir), "--tools", ""), "").want("echo", "{}", "^error: ")
	st.Equal(t, "runs", s.Runs("counter"), 0)
}

func TestEmbeddedTextIsBoundedToo(t *testing.T) {
	t.Parallel()
	flood := strings.Repeat("line\n", 20_000)
	s := st.Start(t, withHTTP, st.Config("output: {max_text_bytes: 2048}"), st.Tools(st.Tool(tool.Spec{Name: "files"}, func(context.Context, *tool.Call) (tool.Output, error) {
		return tool.Output{Text: flood, Content: []tool.Part{{Type: "resource", URI: "file:///long", Text: flood}, {Type: "resource", URI: "file:///short", Text: "a"}}}, nil
	})))
	result, err := connect(t, overHTTP(s, ""), sessionless).CallTool(t.Context(), &sdk.CallToolParams{Name: "files"})
	st.Must(t, err)
	shown, _ := json.Marshal(result.Content)
	if len(shown) > 3500 || !strings.Contains(string(shown), "read_output") || !strings.Contains(string(shown), "file:///short") {
		t.Errorf("the client is shown %d bytes: %.300s", len(shown), shown)
	}
}
