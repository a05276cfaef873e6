package mcp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const allow = "policy: {default: allow}\n"

func start(t *testing.T, config string) (*st.Sidecar, st.Ledger) {
	t.Helper()
	server, ledger := st.TestServer(t)
	return st.Start(t, st.Config(server+config)), ledger
}

func listed(t *testing.T, s *st.Sidecar) map[string]*pb.Tool {
	t.Helper()
	list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{})
	st.Must(t, err)
	tools := map[string]*pb.Tool{}
	for _, listed := range list.GetTools() {
		tools[listed.GetName()] = listed
	}
	return tools
}

func failTimes(n int) string {
	return fmt.Sprintf(`{"fail":%d,"error":{"category":"Network","message":"the line dropped","retryable":true,"is_recoverable":true,"retry_after_ms":5}}`, n)
}

func TestOneMarkedFailureIsRetried(t *testing.T) {
	t.Parallel()
	s, ledger := start(t, allow)
	r := s.Execute("mcp__test__write", failTimes(1), st.Attempts(2))
	st.Want(t, r, tool.OK)
	st.Equal(t, "attempts", r.GetAttempts(), 2)
	st.Equal(t, "last_error_category", r.GetLastErrorCategory(), tool.Network)
	d := s.Record(r).GetDispatches()
	st.Equal(t, "of two dispatches the second succeeded", len(d) == 2 && d[0].GetError() != nil && d[1].GetError() == nil, true)
	st.Equal(t, "the server ran", ledger.Tools(), "write write")
}

func TestTwoMarkedFailuresKeepTheToolsOwnWords(t *testing.T) {
	t.Parallel()
	s, _ := start(t, allow)
	r := s.Execute("mcp__test__write", failTimes(2), st.Attempts(2))
	st.Want(t, r, tool.Failed, "the line dropped", "mcp__test__write")
	st.Equal(t, "message", r.GetError().GetMessage(), "the line dropped")
	st.Equal(t, "output", r.GetOutputJson(), "")
	st.Equal(t, "attempts", r.GetAttempts(), 2)
	st.Equal(t, "stage", r.GetError().GetStage(), "retry")
	st.Equal(t, "retry_after", r.GetError().GetRetryAfter().AsDuration(), 5*time.Millisecond)
}

func TestAnyOtherErrorIsPlainAndNotRetried(t *testing.T) {
	t.Parallel()
	s, ledger := start(t, "")
	for _, arguments := range []string{`{"fail":9}`, `{"fail":9,"error":"text"}`, `{"fail":9,"error":{"category":"Odd","retryable":true}}`} {
		r := s.Execute("mcp__test__read", arguments, st.Attempts(3))
		st.Want(t, r, tool.Failed, "read output")
		st.Equal(t, "category", r.GetError().GetCategory(), tool.ExecutionError)
	}
	st.Equal(t, "the server ran", ledger.Tools(), "read read read")
}

func TestLargeNumbersArriveDigitForDigit(t *testing.T) {
	t.Parallel()
	s, ledger := start(t, "")
	r := s.Execute("mcp__test__read", "{\n  \"id\": 9007199254740993\n}", st.Key("k"))
	st.Equal(t, "output", r.GetOutputJson(), `{"id":9007199254740993}`)
	st.Equal(t, "what the server got", ledger.Effects()[0], st.Effect{Tool: "read", Key: "k", Arguments: `{"id":9007199254740993}`})
	st.Equal(t, "the schema", strings.Contains(listed(t, s)["mcp__test__read"].GetInputSchemaJson(), "9007199254740993"), true)
	st.Want(t, s.Execute("mcp__test__read", `{"id":9007199254740994}`), tool.Refused)
}

func TestHintsAreHonouredAndAToolWithoutOneMayWrite(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "tools: {mcp__test__forbidden: {read_only: true}}")
	tools := listed(t, s)
	for name, want := range map[string]string{"read": "true false", "put": "false true", "write": "false false", "forbidden": "true false"} {
		listed := tools["mcp__test__"+name]
		st.Equal(t, name, fmt.Sprint(listed.GetReadOnly(), listed.GetIdempotent()), want)
		st.Equal(t, "source", listed.GetSource(), "mcp:test")
		st.Equal(t, name+" runs unasked", s.Execute(listed.GetName(), "{}").GetStatus() == tool.OK, listed.GetReadOnly())
	}
}

func TestLostConnectionOfAWriteIsUnknownAndTheServerComesBack(t *testing.T) {
	t.Parallel()
	s, ledger := start(t, allow)
	st.Want(t, s.Execute("mcp__test__write", `{"crash":true}`, st.Attempts(5)), tool.OutcomeUnknown, "crashing as asked")
	st.Equal(t, "the server ran", ledger.Tools(), "write")
	st.Eventually(t, "the server is back", func() bool {
		return s.Execute("mcp__test__write", "{}", st.In(&pb.Session{Id: "other"})).GetStatus() == tool.OK
	})
	st.Equal(t, "the server ran", ledger.Tools(), "write write")
}

func TestMissingServerIsDownAndNotUnknown(t *testing.T) {
	t.Parallel()
	s, _ := start(t, "  gone: {command: ./no-such-program}\n  unset: {command: x, args: ['${NO_SUCH_VARIABLE}']}\n")
	for name, words := range map[string]string{"mcp__gone__x": "no-such-program", "mcp__unset__x": "NO_SUCH_VARIABLE"} {
		r := s.Execute(name, "{}")
		st.Want(t, r, tool.Refused, "down", words)
		st.Equal(t, "category", r.GetError().GetCategory(), tool.Unavailable)
	}
	st.Want(t, s.Execute("mcp__test__read", "{}"), tool.OK)
}

func TestReferenceServersWork(t *testing.T) {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	st.Must(t, err)
	s := st.Start(t, st.Config(fmt.Sprintf(`
mcpServers:
  fs: {command: %q, args: [%q], startup_timeout: 2m}
  all: {command: %q, args: [stdio], startup_timeout: 2m}
tools: {"*gzip-file-as-resource": {disabled: true}}
`, st.Program(t, "mcp-server-filesystem"), dir, st.Program(t, "mcp-server-everything"))))
	path := filepath.Join(dir, "note.txt")
	write := fmt.Sprintf(`{"path":%q,"content":"häst\n"}`, path)
	s.Approve(s.Execute("mcp__fs__write_file", write))
	st.Want(t, s.Execute("mcp__fs__write_file", write), tool.OK)
	written, err := os.ReadFile(path)
	st.Must(t, err)
	st.Equal(t, "the file", string(written), "häst\n")
	st.Want(t, s.Execute("mcp__fs__read_text_file", fmt.Sprintf(`{"path":%q}`, path)), tool.OK, "häst")
	st.Want(t, s.Execute("mcp__fs__read_text_file", fmt.Sprintf(`{"path":%q}`, path+"x")), tool.Failed, "ENOENT")

	st.Equal(t, "a tool that needs tasks is listed", listed(t, s)["mcp__all__simulate-research-query"] != nil, false)
	st.Equal(t, "the log says why", strings.Contains(s.Logs(), "simulate-research-query can run only as a task"), true)
	st.Want(t, s.Execute("mcp__all__get-sum", `{"a":2,"b":3}`), tool.OK, "5")
	st.Equal(t, "structured content", strings.Contains(s.Execute("mcp__all__get-structured-content", `{"location":"Chicago"}`).GetOutputJson(), "temperature"), true)
	image := s.Execute("mcp__all__get-tiny-image", "{}").GetContent()
	st.Equal(t, "a PNG arrives", len(image) == 1 && strings.HasPrefix(string(image[0].GetData()), "\x89PNG"), true)
	st.Want(t, s.Execute("mcp__all__trigger-long-running-operation", `{"duration":30}`, st.Timeout(100*time.Millisecond), st.Attempts(1)), tool.Failed, "no answer")
	st.Want(t, s.Execute("mcp__all__echo", `{"message":"still here"}`), tool.OK, "still here")
}
