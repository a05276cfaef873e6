package telemetry_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func get(t *testing.T, url, token string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	st.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	st.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	st.Must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func TestNoModelOrSessionCanGrowTheMetrics(t *testing.T) {
	server, _ := st.TestServer(t)
	s := st.Start(t, st.Config(server), st.With(func(o *daemon.Options) { o.HTTP = "127.0.0.1:0" }))
	series := func(from, to int) string {
		for i := from; i < to; i++ {
			session := st.In(&pb.Session{Id: fmt.Sprint("session-", i)})
			s.Execute(fmt.Sprint("invented_", i), "{}", session)
			s.Execute("Read_Alpha", fmt.Sprintf(`{key: %d}`, i), session)
		}
		return get(t, s.URL+"/metrics", s.Tokens.Agent)
	}
	s.Execute("multi_tool_use.parallel", `{"tool_uses": [{"recipient_name": "list_dir", "parameters": {}}]}`)
	few, many := series(0, 2), series(2, 50)
	st.Equal(t, "series after more names and sessions", strings.Count(many, "\ntoolsidecar_"), strings.Count(few, "\ntoolsidecar_"))
	for _, line := range []string{
		`toolsidecar_calls_total{category="",status="ok",tool="mcp__test__read_alpha"} 50`,
		`toolsidecar_calls_total{category="tool_not_found",status="refused",tool="(unresolved)"} 50`,
		`toolsidecar_calls_total{category="",status="ok",tool="tool_call"} 1`,
		`toolsidecar_upstream_up{source="mcp:test"} 1`, `toolsidecar_sessions 51`, `grpc_method="ExecuteTool"`,
	} {
		st.Equal(t, "the metrics hold "+line, strings.Contains(many, line), true)
	}
	st.Equal(t, "health without a token", get(t, s.URL+"/healthz", ""), "200 SERVING\n")
	st.Equal(t, "metrics without a token", get(t, s.URL+"/metrics", "")[:3], "401")
	st.Equal(t, "profiles for the agent", get(t, s.URL+"/debug/pprof/heap", s.Tokens.Agent)[:3], "401")
}

// receiver takes OTLP over both protocols.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans map[string]*tracepb.Span
}

func (r *receiver) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				r.spans[span.GetName()] = span
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func receive(t *testing.T, protocol string) *receiver {
	r := &receiver{spans: map[string]*tracepb.Span{}}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	if protocol == "grpc" {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		st.Must(t, err)
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, r)
		go server.Serve(l) //nolint:errcheck // It ends with Stop.
		t.Cleanup(server.Stop)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+l.Addr().String())
		return r
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		export := &collector.ExportTraceServiceRequest{}
		st.Equal(t, "the error of decoding", proto.Unmarshal(body, export), nil)
		_, _ = r.Export(request.Context(), export)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return r
}

func TestSpanJoinsThePythonCallersTraceAndIsPassedOn(t *testing.T) {
	r := receive(t, "http/protobuf")
	passed := make(chan string, 2)
	upstream := sdk.NewServer(&sdk.Implementation{Name: "upstream"}, nil)
	upstream.AddTool(&sdk.Tool{Name: "look", InputSchema: map[string]any{"type": "object"}}, func(_ context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		passed <- fmt.Sprint(request.Params.Meta["traceparent"])
		return &sdk.CallToolResult{}, nil
	})
	mux := http.NewServeMux()
	mux.Handle("/mcp", sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return upstream }, nil))
	mux.HandleFunc("/hook", func(_ http.ResponseWriter, request *http.Request) { passed <- request.Header.Get("Traceparent") })
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {up: {url: %q}}\npolicy: {default: allow}\negress: {allow_internal: [%q]}", web.URL+"/mcp", web.Listener.Addr())))

	python := exec.CommandContext(t.Context(), st.Program(t, "python"), "-c", `
import sys
from opentelemetry import trace
from toolsidecar import Sidecar

with Sidecar.connect() as sidecar, trace.use_span(trace.NonRecordingSpan(trace.SpanContext(0xA, 0xB, False, trace.TraceFlags(1)))):
    session = sidecar.session(builtins=True)
    assert session.execute("look", {"note": "private words"}).ok
    assert session.execute("remote_trigger", {"url": sys.argv[1]}).ok
`, web.URL+"/hook")
	python.Env = append(os.Environ(), "SIDECAR_ADDRESS="+s.Addresses[0], "PYTHONPATH="+filepath.Join(st.Root(), "clients/python/src"))
	if out, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	s.Stop()
	for _, name := range []string{"mcp__up__look", "remote_trigger"} {
		span := r.spans["execute_tool "+name]
		st.Equal(t, "the parent of "+name, fmt.Sprintf("%x-%x", span.GetTraceId(), span.GetParentSpanId()), fmt.Sprintf("%032x-%016x", 0xA, 0xB))
		st.Equal(t, "what "+name+" passed on", <-passed, fmt.Sprintf("00-%x-%x-01", span.GetTraceId(), span.GetSpanId()))
		st.Equal(t, "it has the GenAI attributes", strings.Contains(span.String(), "gen_ai.tool.name"), true)
		st.Equal(t, "it has the arguments", strings.Contains(span.String(), "private words"), false)
	}
}

func TestContentIsTracedOnRequestAndRedacted(t *testing.T) {
	r := receive(t, "grpc")
	t.Setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
	s := st.Start(t)
	s.Execute("echo", fmt.Sprintf(`{"note":"some words %s"}`, s.Tokens.Agent))
	s.Execute("invented", "{}")
	s.Stop()
	st.Equal(t, "the arguments and the result", strings.Count(r.spans["execute_tool echo"].String(), "some words [REDACTED]"), 2)
	st.Equal(t, "the status of an invented name", r.spans["execute_tool"].GetStatus().GetMessage(), "tool_not_found")
}

func TestDisabledTracingSendsNothing(t *testing.T) {
	r := receive(t, "http/protobuf")
	t.Setenv("OTEL_SDK_DISABLED", "true")
	s := st.Start(t)
	s.Execute("echo", "{}")
	s.Stop()
	st.Equal(t, "spans", len(r.spans), 0)
}
