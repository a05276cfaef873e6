package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestLargeCallsWaitForMemoryAndSmallOnesGetThrough(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {in_flight_mb: 1}"), st.With(func(o *daemon.Options) { o.HTTP = "127.0.0.1:0" }))
	large := fmt.Sprintf(`{"a":%q}`, strings.Repeat("x", 1<<20))
	running := s.Go("blocker", large, st.Key("running"))
	<-s.Entered
	var all sync.WaitGroup
	all.Go(func() {
		r := s.Execute("counter", large, st.Key("new"), func(r *pb.ExecuteToolRequest) { r.CallId = "c" })
		st.Equal(t, "the refusal", r.GetCallId()+" "+s.Record(r).GetResult().GetError().GetCode(), "c overloaded")
	})
	all.Go(func() {
		_, err := s.Client.ExecuteTool(t.Context(), st.Request("blocker", large, st.Key("running")))
		st.Equal(t, "for a key that has run", status.Code(err), codes.Unavailable)
	})
	all.Go(func() {
		stream, _ := s.Client.ExecuteBatch(t.Context(), &pb.ExecuteBatchRequest{Calls: []*pb.BatchCall{{Tool: "counter", Arguments: large}}})
		_, _ = stream.Recv()
		event, _ := stream.Recv()
		st.Equal(t, "in a batch", event.GetResult().GetError().GetCode(), "overloaded")
	})
	all.Go(func() {
		body := `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"counter","arguments":` + large + `}}`
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/mcp", strings.NewReader(body))
		request.Header.Set("Authorization", "Bearer "+s.Tokens.Agent)
		response, err := http.DefaultClient.Do(request)
		st.Must(t, err)
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		st.Equal(t, string(answer), strings.Contains(string(answer), "overloaded") && strings.Contains(string(answer), `"id":7`), true)
	})
	st.Want(t, s.Execute("echo", "{}"), tool.OK)
	all.Wait()
	_, err := s.Client.Interrupt(t.Context(), &pb.InterruptRequest{})
	st.Must(t, err)
	<-running
	st.Equal(t, "runs", s.Runs("counter"), 0)
	st.Want(t, s.Execute("counter", large, st.Key("new")), tool.OK)
}

func TestCompressedAndOversizedRequestsAreReadAsGRPCWould(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor(gzip.Name)}} {
		response, err := s.Client.ExecuteTool(t.Context(), st.Request("echo", `{"a":1}`), options...)
		st.Must(t, err)
		st.Want(t, response.GetResult(), tool.OK, `{"a":1}`)
		_, err = s.Client.ExecuteTool(t.Context(), st.Request("echo", strings.Repeat("x", server.MaxMessageBytes)), options...)
		st.Equal(t, "code", status.Code(err), codes.ResourceExhausted)
	}
}
