package catalog_test

import (
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// startMany has few distinct words, so that each of a missed name's terms is in many tools.
func startMany(b *testing.B, n int) *st.Sidecar {
	verbs := strings.Fields("get list create update delete search archive export import move")
	nouns := strings.Fields("ticket page event table user invoice order file branch comment")
	tools := make([]tool.Tool, n)
	for i := range tools {
		verb, noun := verbs[i%10], nouns[i/10%10]
		tools[i] = echo(tool.Spec{
			Name: fmt.Sprintf("mcp__server%d__%s_%s", i/100, verb, noun), Description: fmt.Sprintf("Use this to %s one %s by its id.", verb, noun), ReadOnly: true,
			Schema: fmt.Appendf(nil, `{"type": "object", "properties": {"%s_id": {"type": "integer"}}}`, noun),
		})
	}
	return st.Start(b, st.Config("limits: {per_second: unlimited, repeats: unlimited}"), st.With(func(o *daemon.Options) {
		o.Tools, o.Log = tools, slog.New(slog.DiscardHandler)
	}))
}

// BenchmarkResolve takes turns between its cases, so that the ratios of their medians hold on a busy machine.
func BenchmarkResolve(b *testing.B) {
	small, large := startMany(b, 20), startMany(b, 10_000)
	socket := filepath.Join(st.ShortDir(b), "echo.sock")
	listener, err := new(net.ListenConfig).Listen(b.Context(), "unix", socket)
	st.Must(b, err)
	bare := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(bare, health.NewServer())
	go func() { _ = bare.Serve(listener) }()
	b.Cleanup(bare.Stop)
	echoClient := grpc_health_v1.NewHealthClient(st.Dial(b, "unix://"+socket, ""))

	execute := func(s *st.Sidecar, name string, want pb.CallStatus) func() {
		return func() { st.Want(b, s.Execute(name, `{"ticket_id": 1}`), want) }
	}
	cases := []func(){
		func() { _, err := echoClient.Check(b.Context(), &grpc_health_v1.HealthCheckRequest{}); st.Must(b, err) },
		execute(small, "mcp__server0__get_ticket", tool.OK),
		execute(large, "mcp__server0__get_ticket", tool.OK),
		execute(large, "mcp__server7__get_tikcet", tool.Refused),
	}
	times := make([][]time.Duration, len(cases))
	for b.Loop() {
		for i, run := range cases {
			for range 20 {
				start := time.Now()
				run()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	median := func(i int) float64 { return float64(slices.Sorted(slices.Values(times[i]))[len(times[i])/2]) }
	b.ReportMetric(median(0), "echo-ns")
	b.ReportMetric(median(2)/median(1), "exact-10000/exact-20")
	b.ReportMetric(median(3)/median(0), "miss-10000/echo")
}
