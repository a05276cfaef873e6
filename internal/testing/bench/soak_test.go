package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var soak = flag.Duration("soak", 10*time.Minute, "how long the mixed load lasts")

// mixed is one step of a load with reads, keyed writes, faulty calls, batches, escalations, long
// outputs, commands, scripts, undo, an API, searches, erasures and abandoned calls, in sessions that come and go.
func mixed(client pb.SidecarServiceClient) error {
	n, ctx := serial.Add(1), context.Background()
	id := fmt.Sprint(n / 500)
	session, request := &pb.Session{Id: id, TurnId: fmt.Sprint(n / 50)}, read()
	switch pick := uint64(n) * 0x9E3779B97F4A7C15 >> 32 % 200; {
	case pick < 40:
		request = keyedWrite()
	case pick < 50:
		request = st.Request(fmt.Sprint("invented_", n), "{")
	case pick < 60:
		request = st.Request("tool_call", fmt.Sprintf(`{"calls":[{"name":"read","arguments":%s},{"name":"write","arguments":%s}]}`, message(), message()))
	case pick == 60:
		request = st.Request("build_software", `{"description":"It is never approved."}`)
	case pick == 61:
		request = st.Request("mcp__echo__read", `{"message":"`+strings.Repeat("long ", 20_000)+`"}`)
	case pick == 62:
		request = st.Request("exec_command", `{"cmd":"echo hello"}`)
	case pick == 63:
		_, err := client.CloseSession(ctx, &pb.CloseSessionRequest{SessionId: fmt.Sprint(n/500 - 1)})
		return err
	case pick == 68:
		request = script("await Promise.all([1, 2, 3].map(n => tools.mcp__echo__write({message: String(Math.random())})))")
	case pick == 69:
		request = st.Request("api__shop__order", message(), key())
	case pick == 70:
		written, err := client.ExecuteTool(ctx, st.Request("write_file", fmt.Sprintf(`{"path":"%d.txt","content":"x"}`, n), st.In(session)))
		if err == nil && written.GetResult().GetStatus() == tool.OK {
			_, err = client.UndoCall(ctx, &pb.UndoCallRequest{ExecutionId: written.GetResult().GetExecutionId()})
		}
		return err
	case pick == 71:
		_, err := client.ListCalls(ctx, &pb.ListCallsRequest{Query: "invented", NewestFirst: true})
		return err
	case pick == 72:
		request = st.Request("search_files", `{"pattern":"7$"}`)
	case n%5000 == 4999:
		_, err := client.EraseCalls(ctx, &pb.EraseCallsRequest{SessionId: fmt.Sprint(n/500 - 5)})
		return err
	case pick < 68:
		gone, cancel := context.WithTimeout(ctx, 300*time.Microsecond)
		defer cancel()
		_, _ = client.ExecuteTool(gone, request)
	}
	request.Session = session
	_, err := client.ExecuteTool(ctx, request)
	return err
}

func BenchmarkSoak(b *testing.B) {
	state := st.ShortDir(b)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	defer shop.Close()
	spec := st.WriteFile(b, "shop.json", `{"openapi":"3.0.0","info":{"title":"shop","version":"1"},"paths":{"/orders":{"get":{"operationId":"order",
"parameters":[{"name":"message","in":"query","schema":{"type":"string"}}],"responses":{"200":{"description":"OK"}}}}}}`)
	config := fmt.Sprintf("store: {max_mb: 200}\napis: {shop: {openapi: %q, base_url: %q, operations: [order]}}", spec, shop.URL)
	s := startSidecar(b, state, config, "--http", "127.0.0.1:0")
	token, err := statedir.Dir(state).Token(statedir.OperatorToken)
	st.Must(b, err)
	operator := pb.NewSidecarServiceClient(st.Dial(b, s.Address, token))
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, regexp.MustCompile(`http://[\d.:]+`).FindString(s.Greeting)+"/metrics", nil)
	st.Must(b, err)
	request.Header.Set("Authorization", "Bearer "+token)
	gauges := map[string][]float64{"process_resident_memory_bytes": nil, "go_goroutines": nil, "process_open_fds": nil}
	const samples = 20
	for range samples {
		// The pause leaves the sidecar about as busy as a few dozen agents would.
		load(b, 8, *soak/samples, func() error { time.Sleep(5 * time.Millisecond); return mixed(operator) })
		response, err := http.DefaultClient.Do(request)
		st.Must(b, err)
		metrics, err := io.ReadAll(response.Body)
		response.Body.Close()
		st.Must(b, err)
		for name := range gauges {
			value, err := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindSubmatch(metrics)[1]), 64)
			st.Must(b, err)
			gauges[name] = append(gauges[name], value)
		}
	}
	figures := map[string]float64{}
	for name, values := range gauges {
		b.Logf("%s: %.0f", name, values)
		figures[name+"-last/second-quarter"] = median(values[3*samples/4:]) / median(values[samples/4:samples/2])
	}
	report(b, figures)
}
