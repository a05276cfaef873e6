package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

var soak = flag.Duration("soak", 10*time.Minute, "how long the mixed load lasts")

// mixed is one step of a load with reads, keyed writes, faulty calls, batches, escalations, long
// outputs, commands, edits, searches and abandoned calls, in sessions that come and go.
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
		request = st.Request("write_file", fmt.Sprintf(`{"path":"%d/%d","content":"%d"}`, n%7, n%11, n))
	case pick == 69:
		request = st.Request("search_files", `{"pattern":"7$"}`)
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
	s := startSidecar(b, state, "store: {max_mb: 200}", "--http", "127.0.0.1:0")
	token, err := statedir.Dir(state).Token(statedir.OperatorToken)
	st.Must(b, err)
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, regexp.MustCompile(`http://[\d.:]+`).FindString(s.Greeting)+"/metrics", nil)
	st.Must(b, err)
	request.Header.Set("Authorization", "Bearer "+token)
	gauges := map[string][]float64{"process_resident_memory_bytes": nil, "go_goroutines": nil, "process_open_fds": nil}
	const samples = 20
	for range samples {
		// The pause leaves the sidecar about as busy as a few dozen agents would.
		load(b, 8, *soak/samples, func() error { time.Sleep(5 * time.Millisecond); return mixed(s.Client) })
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
