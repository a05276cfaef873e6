package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// work does one piece of work, and fails unless it succeeded.
type work func() error

var serial atomic.Int64

func message() string { return fmt.Sprintf(`{"message":"hello %d"}`, serial.Add(1)) }

func calling(client pb.SidecarServiceClient, request func() *pb.ExecuteToolRequest) work {
	return func() error {
		response, err := client.ExecuteTool(context.Background(), request(), grpc.WaitForReady(true))
		if err == nil && response.GetResult().GetStatus() != tool.OK {
			return fmt.Errorf("%s", response.GetResult().GetText())
		}
		return err
	}
}

func read() *pb.ExecuteToolRequest { return st.Request("mcp__echo__read", message()) }

// keyedWrite's keys are scattered as random ones are.
func keyedWrite() *pb.ExecuteToolRequest {
	return st.Request("mcp__echo__write", message(), st.Key(fmt.Sprintf("%016X", uint64(serial.Add(1))*0x9E3779B97F4A7C15)))
}

func peer(b *testing.B) string { return st.Build(b, "./internal/bench/peer") }

// background runs a program until the benchmark ends.
func background(b *testing.B, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // The cleanup ends it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	st.Must(b, cmd.Start())
	b.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() })
	return cmd
}

func startEcho(b *testing.B) work {
	socket := filepath.Join(st.ShortDir(b), "echo.sock")
	background(b, peer(b), socket)
	return calling(pb.NewSidecarServiceClient(st.Dial(b, "unix://"+socket, "")), read)
}

// startSidecar leaves every stage on. Only the rate limit is raised, out of the benchmark's reach.
func startSidecar(b *testing.B, state, config string, flags ...string) *st.Served {
	config += fmt.Sprintf("\nmcpServers: {echo: {command: %q}}\nlimits: {per_second: 1000000}\npolicy: {rules: [{tools: [mcp__echo__write], decision: allow}]}", peer(b))
	args := append([]string{"serve", "--workspace", b.TempDir(), "--state-dir", state, "--config", st.WriteFile(b, "c.yaml", config)}, flags...)
	return st.Serve(b, exec.Command(st.Binary(b), args...), state) //nolint:noctx // Serve stops it.
}

// startProxy puts mcp-proxy before the same server, and returns once it has a session.
func startProxy(b *testing.B) (work, *exec.Cmd) {
	l, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	st.Must(b, err)
	port := strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	l.Close()
	cmd := background(b, st.Program(b, "mcp-proxy"), "--host", "127.0.0.1", "--port", port, "--server", "stream", "--", peer(b))
	client, session := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}, ""
	post := func(body, want string) (string, error) {
		request, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://127.0.0.1:"+port+"/mcp", strings.NewReader(body))
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		if session != "" {
			request.Header.Set("Mcp-Session-Id", session)
		}
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		if answer, _ := io.ReadAll(response.Body); !bytes.Contains(answer, []byte(want)) {
			return "", fmt.Errorf("mcp-proxy said %s: %s", response.Status, answer)
		}
		return response.Header.Get("Mcp-Session-Id"), nil
	}
	st.Eventually(b, "mcp-proxy answers", func() bool {
		session, err = post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`, "serverInfo")
		return err == nil
	})
	_, err = post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`, "")
	st.Must(b, err)
	return func() error {
		_, err := post(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"read","arguments":%s}}`, serial.Add(1), message()), "hello")
		return err
	}, cmd
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// medians gives each work's median time in microseconds. They take turns, and the first round warms up.
func medians(b *testing.B, rounds, each int, works ...work) []float64 {
	times := make([][]float64, len(works))
	for round := range rounds + 1 {
		for i, w := range works {
			for range each {
				start := time.Now()
				st.Must(b, w())
				if round > 0 {
					times[i] = append(times[i], float64(time.Since(start).Nanoseconds())/1e3)
				}
			}
		}
	}
	return eachMedian(times)
}

func eachMedian(series [][]float64) (out []float64) {
	for _, values := range series {
		out = append(out, median(values))
	}
	return out
}

// load does the work from many callers for a time, and gives the rate per second.
func load(b *testing.B, callers int, d time.Duration, w work) float64 {
	var (
		done  atomic.Int64
		all   sync.WaitGroup
		start = time.Now()
	)
	for range callers {
		all.Go(func() {
			for ; time.Since(start) < d; done.Add(1) {
				if err := w(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return float64(done.Load()) / time.Since(start).Seconds()
}

// rates gives each work's median rate with 32 callers, over seven turns of a second.
func rates(b *testing.B, works ...work) []float64 {
	series := make([][]float64, len(works))
	for range 7 {
		for i, w := range works {
			series[i] = append(series[i], load(b, 32, time.Second, w))
		}
	}
	return eachMedian(series)
}

func residentMB(b *testing.B, pid int) float64 { return memoryMB(b, pid, "VmRSS") }

// memoryMB reads a figure of a process's memory. It needs Linux.
func memoryMB(b *testing.B, pid int, figure string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	st.Must(b, err)
	kB, err := strconv.ParseFloat(string(regexp.MustCompile(figure + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	st.Must(b, err)
	return kB * 1024 / 1e6
}

// report shows the figures in place of the time of one iteration.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
