package build_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

// TestMain puts the Python that has pytest first on the PATH, if `make test` has installed it.
func TestMain(m *testing.M) {
	if dir, err := filepath.EvalSymlinks(filepath.Join(st.Root(), ".tools", "venv", "bin")); err == nil {
		os.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	}
	m.Run()
}

type (
	object = map[string]any
	files  = map[string]string
)

func encode(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

// model is a chat-completions server that gives scripted replies in order.
type model struct {
	*httptest.Server
	mu       sync.Mutex
	replies  []http.HandlerFunc
	requests []string
}

func script(t *testing.T, replies ...http.HandlerFunc) *model {
	m := &model{replies: replies}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.mu.Lock()
		n := len(m.requests)
		m.requests = append(m.requests, string(body))
		m.mu.Unlock()
		if n >= len(m.replies) {
			http.Error(w, "the script has ended, after: "+text.Tail(string(body), 400), http.StatusBadRequest)
			return
		}
		m.replies[n](w, r)
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *model) asked() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// told gives the messages of a request as plain text, without the model's own.
func (m *model) told(n int) string {
	var request struct {
		Messages []struct{ Role, Content string }
	}
	_ = json.Unmarshal([]byte(m.asked()[n]), &request)
	var all strings.Builder
	for _, message := range request.Messages {
		if message.Role != "assistant" {
			all.WriteString(message.Content + "\n")
		}
	}
	return all.String()
}

func completion(message object, finish string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, encode(object{"choices": []object{{"message": message, "finish_reason": finish}}, "usage": object{"prompt_tokens": 10, "completion_tokens": 3}}))
	}
}

func say(words string) http.HandlerFunc { return completion(object{"content": words}, "stop") }

var done = say("Build complete.")

func call(name, arguments string) object {
	return object{"id": "call_0", "type": "function", "function": object{"name": name, "arguments": arguments}}
}

func calls(all ...object) http.HandlerFunc {
	return completion(object{"content": nil, "tool_calls": all}, "tool_calls")
}

func run(cmd string) object {
	return call("exec_command", encode(object{"cmd": cmd, "yield_time_ms": 600_000}))
}

func writes(all files) http.HandlerFunc {
	var list []object
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, call("write_file", encode(object{"path": name, "content": all[name]})))
	}
	return calls(list...)
}

var goCache = sync.OnceValue(func() string {
	out, _ := exec.CommandContext(context.Background(), "go", "env", "GOCACHE").Output()
	return strings.TrimSpace(string(out))
})

// hurried spares the toolchains what no test looks at: pytest's plugins, Go's debug information and Rust's optimiser.
const hurried = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, GOFLAGS=-ldflags=-w, CARGO_PROFILE_RELEASE_OPT_LEVEL=0"

// config lets builds run unasked. The user's Go cache only saves compiling the standard library for each test.
func config(m *model, builder, rest string) string {
	if m != nil {
		builder = fmt.Sprintf("model: scripted, base_url: %q, %s", m.URL+"/v1", builder)
	}
	if !strings.Contains(rest, "policy:") {
		rest += "\npolicy: {default: allow}"
	}
	if !strings.Contains(rest, "sandbox:") {
		rest += fmt.Sprintf("\nsandbox: {write: [%q], env: [%q, %s]}", goCache(), "GOCACHE="+goCache(), hurried)
	}
	return fmt.Sprintf("builder: {%s}\n%s", builder, rest)
}

// start puts the sidecar on a network where only the test's own servers exist.
func start(t *testing.T, m *model, builder, rest string, options ...st.Option) *st.Sidecar {
	t.Helper()
	s := st.Start(t, append([]st.Option{st.Config(config(m, builder, rest)), st.NewInternet(t).Option()}, options...)...)
	if status := s.Sandbox.Status(); !status.Tier.Confines() {
		st.Skip(t, "%s", status.Why)
	}
	return s
}

func need(kind build.Type, language build.Language) *pb.StreamBuildRequest {
	return &pb.StreamBuildRequest{Input: &pb.StreamBuildRequest_Requirement{Requirement: &pb.BuildRequirement{
		Name: "double", Description: "Double a number.", SoftwareType: kind.Proto(), Language: language.Proto(),
	}}}
}

func described(words string) *pb.StreamBuildRequest {
	return &pb.StreamBuildRequest{Input: &pb.StreamBuildRequest_Description{Description: words}}
}

func source(dir string) *pb.StreamBuildRequest {
	return &pb.StreamBuildRequest{Input: &pb.StreamBuildRequest_SourceDir{SourceDir: dir}}
}

func repair(id, problem string) *pb.StreamBuildRequest {
	return &pb.StreamBuildRequest{Input: &pb.StreamBuildRequest_Repair{Repair: &pb.BuildRepair{BuildId: id, Error: problem}}}
}

// follower reads a build's stream.
type follower struct {
	t      *testing.T
	stream grpc.ServerStreamingClient[pb.StreamBuildResponse]
	events []*pb.StreamBuildResponse
	*pb.BuildResult
}

func follow(ctx context.Context, t *testing.T, s *st.Sidecar, request *pb.StreamBuildRequest) *follower {
	t.Helper()
	stream, err := s.Client.StreamBuild(ctx, request)
	st.Must(t, err)
	return &follower{t: t, stream: stream}
}

// until reads up to an event that is picked.
func (f *follower) until(pick func(*pb.StreamBuildResponse) bool) *pb.StreamBuildResponse {
	f.t.Helper()
	for {
		event, err := f.stream.Recv()
		if err != nil {
			f.t.Fatalf("the stream ended with %v, after:\n%s", err, text.Tail(f.transcript(), 3000))
		}
		if f.events = append(f.events, event); pick(event) {
			return event
		}
	}
}

// untilWaiting reads until a command prints "waiting".
func (f *follower) untilWaiting() {
	f.t.Helper()
	f.until(func(e *pb.StreamBuildResponse) bool {
		return e.GetLog().GetOutput() && strings.Contains(e.GetLog().GetMessage(), "waiting")
	})
}

func (f *follower) escalation() *pb.Escalation {
	f.t.Helper()
	return f.until(func(e *pb.StreamBuildResponse) bool { return e.GetEscalation() != nil }).GetEscalation()
}

// end reads the rest, which must be numbered in order and close with one result of the status.
func (f *follower) end(status tool.Status, words ...string) *follower {
	f.t.Helper()
	f.BuildResult = f.until(func(e *pb.StreamBuildResponse) bool { return e.GetResult() != nil }).GetResult()
	if _, err := f.stream.Recv(); !errors.Is(err, io.EOF) {
		f.t.Fatalf("after the result came %v", err)
	}
	var sequence int64
	for _, e := range f.events {
		if e.GetSequence() != 0 || sequence != 0 {
			sequence++
		}
		st.Equal(f.t, "sequence", e.GetSequence(), sequence)
	}
	if f.GetStatus() != status {
		f.t.Fatalf("status is %v, want %v: %s\n%s", f.GetStatus(), status, f.GetError().GetMessage(), text.Tail(f.transcript(), 4000))
	}
	holds(f.t, f.GetError().GetCode()+": "+f.GetError().GetMessage(), words...)
	return f
}

func (f *follower) transcript() string {
	var all strings.Builder
	for _, e := range f.events {
		fmt.Fprintln(&all, e.GetLog().GetMessage(), e.GetLog().GetDetails())
	}
	return all.String()
}

func (f *follower) phases() string {
	var all []string
	for _, e := range f.events {
		if e.GetLog() != nil {
			all = append(all, strings.TrimPrefix(e.GetLog().GetPhase().String(), "BUILD_PHASE_"))
		}
	}
	return strings.Join(slices.Compact(all), " ")
}

func finish(t *testing.T, s *st.Sidecar, request *pb.StreamBuildRequest, status tool.Status, words ...string) *follower {
	t.Helper()
	return follow(t.Context(), t, s, request).end(status, words...)
}

func holds(t *testing.T, s string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(s, word) {
			t.Fatalf("%q is not in:\n%s", word, text.Tail(s, 3000))
		}
	}
}

func put(t *testing.T, dir string, all files) {
	t.Helper()
	for name, content := range all {
		st.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		st.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// shell runs a line outside the sandbox, with arguments.
func shell(t *testing.T, line string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", line, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return strings.TrimSpace(string(out))
}

var bashScript = files{"main.sh": "#!/usr/bin/env bash\necho $(($1 * 2))\n"}

func needBash(t *testing.T) *pb.StreamBuildRequest {
	st.Program(t, "shellcheck")
	return need(build.Script, build.Bash)
}
