package wasm_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

func TestToolIsInstalledReplacedKeptAndRemoved(t *testing.T) {
	s := st.Start(t)
	first := install(t, s, "t", st.Sketch{Description: "one"}.Bytes(), "")
	st.Want(t, s.Execute("t", "{}"), tool.OK, "one")
	second := install(t, s, "t", st.Sketch{Description: "two"}.Bytes(), `{"workspace": true}`)
	st.Equal(t, "replaced", fmt.Sprint(first.GetReplaced(), second.GetReplaced()), "false true")
	cached, _ := filepath.Glob(s.Dir.Path("cache", "wasm", second.GetTool().GetSha256(), "*", "*"))
	st.Equal(t, "cache files", len(cached), 1)
	write(t, cached[0], read(t, cached[0])[:40])
	s.Restart()
	st.Want(t, s.Execute("t", "{}"), tool.OK, "two")
	list, err := s.Operator.ListInstalledTools(t.Context(), &pb.ListInstalledToolsRequest{})
	st.Must(t, err)
	st.Equal(t, "capabilities", list.GetTools()[0].GetCapabilitiesJson(), `{"workspace":{"allowed_prefixes":["."]}}`)

	_, err = s.Client.InstallTool(t.Context(), &pb.InstallToolRequest{Name: "u", Wasm: st.Sketch{}.Bytes()})
	st.Equal(t, "the agent's InstallTool", status.Code(err), codes.PermissionDenied)
	_, err = s.Client.RemoveTool(t.Context(), &pb.RemoveToolRequest{Name: "t"})
	st.Equal(t, "the agent's RemoveTool", status.Code(err), codes.PermissionDenied)
	for _, want := range []codes.Code{codes.OK, codes.NotFound} {
		_, err = s.Operator.RemoveTool(t.Context(), &pb.RemoveToolRequest{Name: "t"})
		st.Equal(t, "RemoveTool", status.Code(err), want)
	}
	st.Want(t, s.Execute("t", "{}"), tool.Refused)
	files, _ := os.ReadDir(s.Dir.Path("tools"))
	st.Equal(t, "files", len(files), 0)
}

func TestFileThatIsNoToolIsRefusedWithItsCause(t *testing.T) {
	s := start(t, st.Config("wasm: {memory_mib: 1}"))
	good := st.Sketch{Description: "good"}.Bytes()
	install(t, s, "t", good, "")
	for _, c := range []struct {
		name               string
		module             []byte
		capabilities, word string
	}{
		{"t", nil, "", "not WebAssembly"},
		{"t", []byte("version https://git-lfs"), "", "not WebAssembly"},
		{"t", good[:len(good)-5], "", "cut off"},
		{"t", append(good, make([]byte, wasm.MaxModuleBytes)...), "", "30 MiB"},
		{"t", []byte("\x00asm\x0d\x00\x01\x00"), "", "component in which 0 modules"},
		{"t", st.Sketch{Without: "execute"}.Bytes(), "", "does not export execute"},
		{"t", st.Sketch{Without: "cabi_realloc"}.Bytes(), "", "cabi_realloc"},
		{"t", st.Sketch{Without: "memory"}.Bytes(), "", "memory"},
		{"t", st.Sketch{Pages: 17}.Bytes(), "", "1 MiB"},
		{"t", st.Sketch{Imports: []string{"env system"}}.Bytes(), "", `"system" from "env"`},
		{"t", st.Sketch{Imports: []string{"toolsidecar:sandbox/host@0.1.0 log"}}.Bytes(), "", "not with that type"},
		{"t", st.Sketch{Code: "\x42\x00"}.Bytes(), "", "not valid WebAssembly"},
		{"t", st.Sketch{Code: "\xfe\x03\x00"}.Bytes(), "", "threads"},
		{"t", st.Sketch{Code: "\x41\x00\x24\x01\x41\x20"}.Bytes(), "", "the global 1"},
		{"t", st.Sketch{Start: "\x00"}.Bytes(), "", "trapped"},
		{"t", st.Sketch{Schema: "null"}.Bytes(), "", "not a JSON object"},
		{"t", st.Sketch{Schema: `{"type":"string"}`}.Bytes(), "", `not "object"`},
		{"t", st.Sketch{Schema: `{"required":5}`}.Bytes(), "", "schema cannot be used"},
		{"t", good, `{"http": {"allowed_endpoints": [{"host": "a.test", "path": "/"}]}}`, `unknown key "path"`},
		{"t", good, `{"http": {"allowed_endpoints": [{"host": "https://a.test"}]}}`, "no scheme"},
		{"t", good, `{"workspace": {"allowed_prefixes": ["../"]}}`, "inside the workspace"},
		{"t", good, `{"secret": {}}`, `"secrets"`},
		{"../t", good, "", "cannot name a tool"},
		{"mcp__a__b", good, "", "cannot name a tool"},
		{"read_file", good, "", "taken by the source builtin"},
		{"T", good, "", "only in case"},
	} {
		_, err := s.Operator.InstallTool(t.Context(), &pb.InstallToolRequest{Name: c.name, Wasm: c.module, CapabilitiesJson: c.capabilities})
		if code := status.Code(err); code != codes.InvalidArgument && code != codes.AlreadyExists || !strings.Contains(err.Error(), c.word) {
			t.Errorf("got %v, want a refusal with %q", err, c.word)
		}
	}
	st.Want(t, s.Execute("t", "{}"), tool.OK, "good")
	files, _ := os.ReadDir(s.Dir.Path("tools"))
	st.Equal(t, "files", len(files), 2)
}

func TestEndlessStartFunctionEndsWithItsCaller(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := start(t).WASM.Load(ctx, "t", st.Sketch{Start: "\x03\x40\x0c\x00\x0b"}.Bytes(), nil)
	st.Equal(t, "error", err, context.DeadlineExceeded)
}

func TestLoadingWarns(t *testing.T) {
	module := st.Sketch{Schema: "{}", Description: " ", Imports: []string{"wasi:sockets/tcp@0.2.0 f"}}.Bytes()
	warnings := install(t, start(t), "t", module, `{"version": "1", "secrets": {"allowed": ["NONE"]}, "http": {"allowed_endpoints": [{"host": "a.test"}]}}`).GetTool().GetWarnings()
	for _, word := range []string{`"version"`, "no methods", "wasi:sockets/tcp", "NONE", `"type"`, "description is empty"} {
		if !strings.Contains(fmt.Sprint(warnings), word) {
			t.Errorf("no warning has %s: %q", word, warnings)
		}
	}
}

func TestBrokenFileInTheFolderAffectsNoOther(t *testing.T) {
	s := start(t, st.NoWait())
	good := st.Sketch{Description: "good"}.Bytes()
	for name, content := range map[string][]byte{
		"broken.wasm": []byte("<html>"), "good.wasm": good, "read_file.wasm": good, "._good.wasm": nil, "bad name.wasm": good, "dir.wasm/x": nil,
		"good.capabilities.json": []byte("\uFEFF{\r\n// Saved on Windows.\r\n\"workspace\": true,\r\n}\r\n"),
	} {
		write(t, s.Dir.Path("tools", name), content)
	}
	s.Restart()
	st.Want(t, s.Execute("good", "{}"), tool.OK, "good")
	st.Want(t, s.Execute("read_file", `{"path":"none"}`), tool.Failed, "does not exist")
	list, err := s.Operator.ListInstalledTools(t.Context(), &pb.ListInstalledToolsRequest{})
	st.Must(t, err)
	st.Equal(t, "files", len(list.GetTools()), 5)
	for _, file := range list.GetTools() {
		st.Equal(t, file.GetName()+" has an error", file.GetError() != "", file.GetName() != "good")
	}
	st.Equal(t, "logged", strings.Contains(s.Logs(), "not WebAssembly"), true)
}

func TestReadOnlyFollowsFromCapabilities(t *testing.T) {
	s := start(t)
	for capabilities, status := range map[string]tool.Status{
		`{"workspace": true, "secrets": {"allowed": ["*"]}}`:                                tool.OK,
		`{"http": {"allowed_endpoints": [{"host": "a.test", "methods": ["get", "HEAD"]}]}}`: tool.OK,
		`{"http": {"allowed_endpoints": [{"host": "a.test", "methods": ["GET", "PUT"]}]}}`:  tool.Refused,
		`{"http": {"allowed_endpoints": [{"host": "a.test"}]}}`:                             tool.Refused,
		`{"tool_invoke": {"aliases": {"a": "counter"}}}`:                                    tool.Refused,
	} {
		install(t, s, "t", st.Sketch{Description: "Read-only, honestly."}.Bytes(), capabilities)
		st.Want(t, s.Execute("t", "{}", st.In(&pb.Session{Planning: true})), status)
	}
}

func TestGrantDoesNotOutlastTheCodeItWasGivenFor(t *testing.T) {
	s := start(t, st.Config("policy: {default: ask}"))
	install(t, s, "t", st.Sketch{}.Bytes(), "")
	_, err := s.Operator.ApproveEscalation(t.Context(), &pb.ApproveEscalationRequest{
		EscalationId: s.Execute("t", "{}").GetEscalation().GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE, Scope: tool.Always,
	})
	st.Must(t, err)
	st.Want(t, s.Execute("t", "{}"), tool.OK)
	install(t, s, "t", st.Sketch{Code: "\x01\x41\x20"}.Bytes(), "")
	st.Want(t, s.Execute("t", "{}"), tool.ApprovalRequired)
}

func TestTrialRegistersNothingAndHasNoCapability(t *testing.T) {
	s := start(t)
	loaded, err := s.WASM.Load(t.Context(), "trial", rustProbe(t), []byte(everything))
	st.Must(t, err)
	output, err := loaded.Try(t.Context(), &tool.Call{}, wasm.Capabilities{}, op("echo", "hi"))
	st.Must(t, err)
	st.Equal(t, "output", string(output.JSON), `"hi"`)
	for params, code := range map[string]string{op("invoke", "count"): "tool_error", "{}": "invalid_arguments", op("panic", ""): "wasm_trap"} {
		_, err := loaded.Try(t.Context(), &tool.Call{}, wasm.Capabilities{}, params)
		st.Equal(t, params, tool.AsError(err).Code, code)
	}
	st.Equal(t, "runs", s.Runs("counter"), 0)
	st.Want(t, s.Execute("trial", "{}"), tool.Refused)
	_, warnings, err := wasm.ParseCapabilities("example", []byte(guest.CapabilitiesExample))
	st.Equal(t, "the example's faults", fmt.Sprint(warnings, err), "[] <nil>")
}

func TestCommandsTakeAProjectFromNewToRemoved(t *testing.T) {
	st.NotQuick(t, "compiles guests to WebAssembly")
	s := start(t)
	dir := t.TempDir()
	sidecar := func(want string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), st.Binary(t), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SIDECAR_STATE_DIR="+string(s.Dir))
		if out, _ := cmd.CombinedOutput(); !bytes.Contains(out, []byte(want)) {
			t.Fatalf("sidecar %v printed %q, want %q", args, out, want)
		}
	}
	sidecar("cargo build", "wasm", "new", "rust", "project")
	sidecar("not empty", "wasm", "new", "go", "project")
	files := map[string]string{}
	for path := range guest.Rust.Files() {
		files[path] = string(read(t, filepath.Join(dir, "project", path)))
	}
	write(t, filepath.Join(dir, "mine.wasm"), build(t, "new", files, "cargo check --release && "+guest.Rust.Build, guest.Rust.Artifact))
	write(t, filepath.Join(dir, "mine.capabilities.json"), []byte("\xff\xfe"+strings.Join(strings.Split(`{"workspace":true}`, ""), "\x00")+"\x00"))
	sidecar(`Installed mine, with the capabilities {"workspace"`, "wasm", "add", "mine.wasm")
	sidecar("not implemented", "call", "mine", "{}")
	sidecar("mine  reads", "wasm", "list")
	sidecar("Removed mine", "wasm", "remove", "mine")
	sidecar("no such WASM tool", "wasm", "remove", "mine")
}

func TestGoProjectCompilesOutsideWebAssemblyToo(t *testing.T) {
	build(t, "go-native", guest.Go.Files(), "go vet ./... && GOOS=wasip1 GOARCH=wasm go vet ./...", "go.mod")
}

type echoServer struct {
	pb.UnimplementedSidecarServiceServer
}

func (echoServer) ExecuteTool(_ context.Context, r *pb.ExecuteToolRequest) (*pb.ExecuteToolResponse, error) {
	return &pb.ExecuteToolResponse{Result: &pb.ToolResult{Status: tool.OK, Text: r.GetArguments()}}, nil
}

// BenchmarkCall times a tool through the whole chain, and a gRPC server that only echoes, in turns.
func BenchmarkCall(b *testing.B) {
	for _, kind := range []string{"rust scaffold", "rust component", "go"} {
		b.Run(kind, func(b *testing.B) {
			s := start(b, st.Config("limits: {per_second: unlimited, repeats: unlimited}"), st.With(quiet))
			install(b, s, "t", probes[kind](b), "")
			socket := filepath.Join(st.ShortDir(b), "echo")
			listener, err := new(net.ListenConfig).Listen(b.Context(), "unix", socket)
			st.Must(b, err)
			server := grpc.NewServer()
			pb.RegisterSidecarServiceServer(server, echoServer{})
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			clients := []pb.SidecarServiceClient{s.Client, pb.NewSidecarServiceClient(st.Dial(b, "unix://"+socket, ""))}
			request := st.Request("t", op("echo", "hello"))
			const turn = 100
			var took [2]time.Duration
			for b.Loop() {
				for i, client := range clients {
					began := time.Now()
					for range turn {
						if response, err := client.ExecuteTool(b.Context(), request); response.GetResult().GetStatus() != tool.OK {
							b.Fatal(response, err)
						}
					}
					took[i] += time.Since(began)
				}
			}
			b.ReportMetric(float64(took[0])/turn/float64(b.N), "ns/op")
			b.ReportMetric(float64(took[1])/turn/float64(b.N), "ns/echo")
			b.ReportMetric(float64(took[0])/float64(took[1]), "x-echo")
		})
	}
}

func quiet(o *daemon.Options) { o.Log = slog.New(slog.DiscardHandler) }
