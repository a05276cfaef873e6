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
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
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

// key sorts by time, as those that the clients make do.
func key() st.CallOption { return st.Key(fmt.Sprintf("%016X", serial.Add(1))) }

func keyedRead() *pb.ExecuteToolRequest { return st.Request("mcp__echo__read", message(), key()) }

func keyedWrite() *pb.ExecuteToolRequest { return st.Request("mcp__echo__write", message(), key()) }

func script(code string) *pb.ExecuteToolRequest {
	return st.Request("run_script", fmt.Sprintf(`{"code": "%s // %d"}`, code, serial.Add(1)), key())
}

func peer(b *testing.B) string { return st.Build(b, "./internal/testing/bench/peer") }

// background runs a program until the benchmark ends.
func background(b *testing.B, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // The cleanup ends it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	st.Must(b, cmd.Start())
	b.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() })
	return cmd
}

func startRelay(b *testing.B) work {
	socket := filepath.Join(st.ShortDir(b), "relay.sock")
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
	return overHTTP(b, "http://127.0.0.1:"+port+"/mcp", "", "read"), cmd
}

// startEntrance reads through the sidecar's own MCP server.
func startEntrance(b *testing.B) work {
	state := st.ShortDir(b)
	s := startSidecar(b, state, "", "--http", "127.0.0.1:0")
	token, err := os.ReadFile(filepath.Join(state, "agent.token"))
	st.Must(b, err)
	return overHTTP(b, regexp.MustCompile(`http://\S+`).FindString(s.Greeting)+"/mcp", strings.TrimSpace(string(token)), "mcp__echo__read")
}

// overHTTP opens an MCP session, and gives a call of a tool in it.
func overHTTP(b *testing.B, url, token, name string) work {
	client, session := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}, ""
	post := func(body, want string) (string, error) {
		request, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, url, strings.NewReader(body))
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer " + token}}
		if session != "" {
			request.Header.Set("Mcp-Session-Id", session)
		}
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		if answer, _ := io.ReadAll(response.Body); !bytes.Contains(answer, []byte(want)) {
			return "", fmt.Errorf("%s said %s: %s", url, response.Status, answer)
		}
		return response.Header.Get("Mcp-Session-Id"), nil
	}
	var err error
	st.Eventually(b, url+" answers", func() bool {
		session, err = post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`, "serverInfo")
		return err == nil
	})
	_, err = post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`, "")
	st.Must(b, err)
	return func() error {
		_, err := post(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, serial.Add(1), name, message()), "hello")
		return err
	}
}
