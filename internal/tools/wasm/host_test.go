package wasm_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	planted = "planted/secret+value"
	config  = `
limits: {per_second: unlimited, repeats: unlimited}
wasm: {memory_mib: 64}
secrets:
  TOKEN: {env: WASM_TEST_TOKEN, hosts: ["api.example.com:80"]}
  OTHER: {env: WASM_TEST_TOKEN, hosts: ["api.example.com:80"]}
  OWN: {session: own, hosts: ["api.example.com:80"]}
  UNSET: {hosts: ["api.example.com:80"]}
`
	everything = `{
		"http": {"allowed_endpoints": [
			{"host": "api.example.com", "path_prefix": "/v1", "methods": ["GET", "post"]},
			{"host": "*.test", "methods": ["GET"]}]},
		"workspace": {"allowed_prefixes": ["docs/"]},
		"secrets": {"allowed": ["TOKEN", "UNSET", "OWN"]},
		"tool_invoke": {"aliases": {"say": "echo", "count": "counter", "pay": "payment", "self": "full"}}}`
)

// rig has a probe installed twice: as "full", with capabilities, and as "bare", with none.
type rig struct {
	*st.Sidecar
	t        *testing.T
	net      *st.Internet
	requests atomic.Int32
}

func newRig(t *testing.T, probe []byte) *rig {
	t.Helper()
	t.Setenv("WASM_TEST_TOKEN", planted)
	r := &rig{t: t, net: st.NewInternet(t)}
	r.net.Serve("api.example.com", func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		body, _ := io.ReadAll(req.Body)
		w.Header().Set("Echo", req.Header.Get("Authorization"))
		switch req.URL.Path {
		case "/v1/hang":
			<-req.Context().Done()
		case "/v1/break":
			panic(http.ErrAbortHandler)
		case "/v1/away":
			http.Redirect(w, req, "/private", http.StatusFound)
		case "/v1/large":
			_, _ = w.Write(make([]byte, 10<<20+1))
		default:
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, req.Method, " ", req.RequestURI, " ", string(body), " ", req.URL.Query().Get("k") == planted && req.Header.Get("Authorization") == planted)
		}
	})
	r.Sidecar = start(t, st.Config(config), r.net.Option(), st.FrozenClock(), st.AllowRepeats())
	install(t, r.Sidecar, "full", probe, everything)
	install(t, r.Sidecar, "bare", probe, "")
	return r
}

func op(name, text string, more ...string) string {
	return fmt.Sprintf(`{"op":%q,"text":%q%s}`, name, text, strings.Join(append([]string{""}, more...), ","))
}

// gives checks a call's output, whatever the order of its keys.
func (r *rig) gives(name, arguments, want string) {
	r.t.Helper()
	result := r.Execute(name, arguments)
	st.Want(r.t, result, tool.OK)
	var value any
	st.Must(r.t, json.Unmarshal([]byte(result.GetOutputJson()), &value))
	got, _ := json.Marshal(value)
	st.Equal(r.t, name+" "+arguments, string(got), want)
}

func (r *rig) fails(name, arguments, code string, words ...string) {
	r.t.Helper()
	result := r.Execute(name, arguments)
	st.Want(r.t, result, tool.Failed, words...)
	st.Equal(r.t, "the code of "+arguments, result.GetError().GetCode(), code)
}

func TestEveryGuestGetsWhatItsCapabilitiesGrantAndNoMore(t *testing.T) {
	st.NotQuick(t, "compiles guests to WebAssembly")
	for kind, probe := range probes {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, probe(t))
			r.gives("bare", op("echo", "é\n"), `"é\n"`)
			r.gives("bare", op("echo", ""), `""`)
			r.fails("bare", op("fail", "as asked"), "tool_error", "as asked")
			r.gives("bare", op("count", ""), "1")
			r.gives("bare", op("count", ""), "1")
			st.Want(t, r.Execute("bare", `{}`), tool.Refused, "op")
			st.Want(t, r.Execute("bare", op("context", ""), st.In(&pb.Session{Id: "the-session"}), st.Key("the-key")), tool.OK, "the-session", "the-key")

			r.gives("bare", op("now", ""), fmt.Sprint(r.Now().UnixMilli()))
			r.gives("bare", op("log", "said "+planted), "null")
			st.Equal(t, "logged", strings.Contains(r.Logs(), `message="said [REDACTED]"`), true)

			write(t, filepath.Join(r.Workspace, "docs/a.txt"), []byte("\uFEFFhéllo"))
			r.gives("full", op("read", "docs/a.txt"), `"héllo"`)
			r.gives("full", op("read", "docs/none.txt"), "null")
			r.gives("bare", op("read", "docs/a.txt"), "null")

			r.gives("full", op("secret", "TOKEN"), "true")
			r.gives("full", op("secret", "UNSET"), "false")
			r.gives("full", op("secret", "OTHER"), "false")
			r.gives("bare", op("secret", "TOKEN"), "false")
			r.gives("full", op("secret", "OWN"), "false")
			ann := st.In(&pb.Session{Credentials: map[string]string{"own": "token-of-ann"}})
			st.Want(t, r.Execute("full", op("secret", "OWN"), ann), tool.OK, "true")

			r.gives("full", op("invoke", "say", `"params":{"a":1}`), `"{\"a\":1}"`)
			r.fails("full", op("invoke", "echo", `"params":{}`), "tool_error", "no alias")
			r.fails("bare", op("invoke", "say", `"params":{}`), "tool_error", "no alias")
			st.Equal(t, "runs", r.Runs("echo"), 1)

			post := op("http", "http://api.example.com/v1/a?k={TOKEN}", `"method":"POST","body":"b","headers":{"Authorization":"{TOKEN}"}`)
			r.gives("full", post, `{"body":"POST /v1/a?k=[REDACTED] b true","echo":"[REDACTED]","status":418}`)
			r.gives("full", op("http", "http://api.example.com/v1"), `{"body":"GET /v1  false","echo":"","status":418}`)
			r.fails("bare", post, "tool_error", "capability http")
			st.Equal(t, "requests", r.requests.Load(), 2)
			if kind != "near unversioned" {
				r.fails("full", op("http", "http://api.example.com/v1/hang", `"timeout":20`), "tool_error", "timed out")
			}

			r.fails("bare", op("panic", "the reason"), "wasm_trap", "trapped")
			if kind == "go" || kind == "rust scaffold" {
				r.fails("bare", op("panic", "the reason"), "wasm_trap", "the reason")
			}
			r.fails("bare", op("hog", ""), "memory_limit", "64 MiB")
			r.fails("bare", op("echo", "x", `"n":9000000`), "wasm_trap", "its output", "limit")
			endless := r.Execute("bare", op("loop", ""), st.Timeout(50*time.Millisecond))
			st.Want(t, endless, tool.Failed, "stopped")
			st.Equal(t, "code and attempts", fmt.Sprint(endless.GetError().GetCode(), endless.GetAttempts()), "timeout1")
			if kind == "go" {
				r.gives("full", op("os", filepath.Join(r.Workspace, "docs/a.txt")), "[0,false]")
				st.Want(t, r.Execute("bare", op("sleep", ""), st.Timeout(50*time.Millisecond)), tool.Failed, "stopped")
			}
			r.gives("bare", op("echo", "still here"), `"still here"`)
		})
	}
}

func TestWASIGetsHarmlessAnswers(t *testing.T) {
	r := newRig(t, probes["rust component"](t))
	r.gives("bare", op("wasi", "printed"), `{"dated":true,"given":0,"random":true,"room":true,"slept":true,"stdin_closed":true,"terminal":false,"woken":[1]}`)
	r.fails("bare", op("exit", ""), "wasm_trap", "exited with the status 1")
	r.fails("bare", op("socket", ""), "wasm_trap", "wasi:sockets")
}

func TestWorkspaceReadGivesTextAsReadFileDoes(t *testing.T) {
	r := newRig(t, rustProbe(t))
	write(t, r.Workspace+"/docs/legacy.txt", []byte("caf\xe9 \x80"))
	write(t, r.Workspace+"/docs/image.png", []byte("\x89PNG\x00\x00"))
	write(t, r.Workspace+"/docs/wide.txt", []byte("\xff\xfe\xe9\x00"))
	r.gives("full", op("read", "docs/wide.txt"), `"é"`)
	r.gives("full", op("read", "docs/legacy.txt"), "null")
	r.gives("full", op("read", "docs/image.png"), "null")
}

func TestPatternAsAPrefixGetsAWarning(t *testing.T) {
	installed := install(t, st.Start(t), "t", st.Sketch{Description: "one"}.Bytes(), `{"workspace": {"allowed_prefixes": ["docs/*"]}}`)
	st.Equal(t, "warned", strings.Contains(strings.Join(installed.GetTool().GetWarnings(), "\n"), `"docs/*" is taken literally`), true)
}

func TestWorkspaceReadStaysInsideItsPrefixes(t *testing.T) {
	r := newRig(t, rustProbe(t))
	outside := filepath.Join(t.TempDir(), "outside.txt")
	for _, path := range []string{outside, r.Workspace + "/top.txt", r.Workspace + "/docs2/a.txt"} {
		write(t, path, []byte("private"))
	}
	write(t, r.Workspace+"/docs/env.txt", []byte("KEY="+planted))
	write(t, r.Workspace+"/docs/large.txt", make([]byte, 8<<20+1))
	st.Must(t, os.Symlink("../top.txt", r.Workspace+"/docs/up"))
	st.Must(t, os.Symlink(outside, r.Workspace+"/docs/out"))
	for _, path := range []string{"top.txt", "docs2/a.txt", "docs/../top.txt", "docs/up", "docs/out", outside, "docs", "docs/large.txt", ""} {
		r.gives("full", op("read", path), "null")
	}
	r.gives("full", op("read", "./docs/env.txt"), `"KEY=[REDACTED]"`)
	install(t, r.Sidecar, "whole", rustProbe(t), `{"workspace": true}`)
	r.gives("whole", op("read", "docs/up"), `"private"`)
	r.gives("whole", op("read", "docs/out"), "null")
}

func TestRequestsStayInsideTheirEndpoints(t *testing.T) {
	r := newRig(t, rustProbe(t))
	r.net.Name("intranet.test", "10.0.0.1")
	const api = "http://api.example.com"
	for arguments, word := range map[string]string{
		op("http", api+"/v2"):                                  "capability http",
		op("http", api+"/v10"):                                 "capability http",
		op("http", api+"/v1/../private"):                       "capability http",
		op("http", api+"/v1/%2e%2e%2fprivate"):                 "capability http",
		op("http", api+"/v1/..;/private"):                      "capability http",
		op("http", api+"/v1", `"method":"DELETE"`):             "capability http",
		op("http", api+".other/v1"):                            "capability http",
		op("http", api+"@a.test/v1"):                           "user name",
		op("http", "http://{TOKEN}.test/"):                     "cannot be read",
		op("http", "http://intranet.test/"):                    "address guard",
		op("http", "http://a.test/{TOKEN}"):                    "may not be sent",
		op("http", api+"/v1/{OTHER}"):                          "capability secrets",
		op("http", api+"/v1/{UNSET}"):                          "no value",
		op("http", api+"/v1", `"headers":{"A":"b\r\nC: d"}`):   "line break",
		op("http", api+"/v1", `"headers":["not","an object"]`): "headers-json",
	} {
		r.fails("full", arguments, "tool_error", word)
	}
	st.Equal(t, "dials", len(r.net.Dialed()), 0)
	st.Want(t, r.Execute("full", op("http", api+"/v1/away")), tool.OK, "302")
	st.Equal(t, "requests", r.requests.Load(), 1)
	r.fails("full", op("http", api+"/v1/large"), "tool_error", "10 MiB")
}

func TestGuestItselfNeverSeesASecret(t *testing.T) {
	r := newRig(t, rustProbe(t))
	write(t, r.Workspace+"/docs/env.txt", []byte(planted))
	// In upper case a secret would pass the chain's own redaction.
	r.gives("full", op("read", "docs/env.txt", `"shout":true`), `"[REDACTED]"`)
	r.gives("full", op("http", "http://api.example.com/v1/{TOKEN}", `"headers":{"Authorization":"{TOKEN}"},"shout":true`),
		`{"BODY":"GET /V1/[REDACTED]  FALSE","ECHO":"[REDACTED]","STATUS":418}`)
}

func TestRequestsAndLogsAreLimited(t *testing.T) {
	r := newRig(t, rustProbe(t))
	many := op("http", "http://api.example.com/v1", `"n":100`)
	r.fails("full", many, "tool_error", "at most 50")
	r.fails("full", many, "tool_error", "rate limit of 60")
	st.Equal(t, "requests", r.requests.Load(), 60)
	r.Advance(time.Minute)
	r.fails("full", many, "tool_error", "at most 50")
	r.gives("bare", op("log", strings.Repeat("x", 5000), `"n":1500`), "null")
	logs := r.Logs()
	st.Equal(t, "lines", strings.Count(logs, "a WASM tool logged"), 1000)
	st.Equal(t, "notices", strings.Count(logs, "further messages are dropped"), 1)
	st.Equal(t, "a whole line", strings.Contains(logs, strings.Repeat("x", 4097)), false)
}

func TestWriteWithNoAnswerLeavesTheOutcomeUnknown(t *testing.T) {
	r := newRig(t, rustProbe(t))
	st.Want(t, r.Execute("full", op("http", "http://api.example.com/v1/break", `"method":"POST"`)), tool.OutcomeUnknown)
	st.Equal(t, "requests", r.requests.Load(), 1)
	st.Want(t, r.Execute("full", op("http", "http://api.example.com/v1/break")), tool.Failed)
	st.Want(t, r.Execute("full", op("loop", ""), st.Timeout(20*time.Millisecond)), tool.Failed)
}

func TestNestedCallsPassTheChain(t *testing.T) {
	r := newRig(t, rustProbe(t))
	result := r.Execute("full", op("invoke", "count", `"params":{}`), st.In(&pb.Session{Id: "mine"}))
	st.Want(t, result, tool.OK, "run 1")
	child := r.Seen("counter")[0]
	st.Equal(t, "session and parent", child.Session.ID+string(child.Parent), "mine"+result.GetExecutionId())
	st.Want(t, r.Execute("full", op("invoke", "count", `"params":{}`), st.In(&pb.Session{DisabledTools: []string{"counter"}})), tool.Failed)
	st.Want(t, r.Execute("full", op("invoke", "pay", `"params":{}`), st.WaitForApproval()), tool.Failed, "approval")
	st.Equal(t, "payments", r.Runs("payment"), 0)
	r.fails("full", op("invoke", "count", `"params":{},"n":30`), "tool_error", "at most 20")
	st.Equal(t, "runs", r.Runs("counter"), 21)

	r.WriteConfig("wasm: {max_concurrent: 1}")
	r.Restart()
	nested := op("echo", "bottom")
	for range 3 {
		nested = op("invoke", "self", `"params":`+nested)
	}
	st.Want(t, r.Execute("full", nested), tool.OK, "bottom")
	r.fails("full", op("invoke", "self", `"params":`+nested), "tool_error", "4 deep")
}

func TestRunawayCodeFailsOnlyItsOwnCall(t *testing.T) {
	r := newRig(t, rustProbe(t))
	st.Want(t, r.Execute("bare", op("recurse", "", `"n":100`), st.Timeout(50*time.Millisecond)), tool.Failed, "stopped")
	for _, c := range []struct {
		st.Sketch
		word string
	}{
		{st.Sketch{Code: "\x41\x7f"}, "bad pointer"},                                                  // return -1
		{st.Sketch{Code: "\x41\x24\x41\x70\x36\x02\x00\x41\x20"}, "bad pointer"},                      // the output is at -16
		{st.Sketch{Code: "\x41\x7f\x28\x02\x00"}, "out of bounds"},                                    // load from -1
		{st.Sketch{Code: "\x20\x00\x20\x00\x20\x00\x20\x00\x20\x00\x10\x00"}, "stack overflow"},       // call itself
		{st.Sketch{Code: "\xd0\x70\x41\x80\x80\x80\x01\xfc\x0f\x00"}, "bad pointer"},                  // table.grow by 2^21 gives -1
		{st.Sketch{Code: "\x03\x40\x41\x00\x41\x00\x41\xff\xff\x03\xfc\x0b\x00\x0c\x00\x0b\x00"}, ""}, // fill the memory for ever
	} {
		install(t, r.Sidecar, "sketch", c.Bytes(), "")
		patience := map[bool]time.Duration{true: 50 * time.Millisecond, false: st.Patience}[c.word == ""]
		st.Want(t, r.Execute("sketch", "{}", st.Timeout(patience)), tool.Failed, c.word)
	}
	endless := r.Go("full", op("http", "http://api.example.com/v1/hang"))
	st.Eventually(t, "the call runs", func() bool { return r.requests.Load() == 1 })
	r.gives("full", op("echo", "meanwhile"), `"meanwhile"`)
	_, err := r.Client.Interrupt(t.Context(), &pb.InterruptRequest{})
	st.Must(t, err)
	st.Equal(t, "code", (<-endless).GetError().GetCode(), "interrupted")
}

func TestNoCallSeesAnothersMemory(t *testing.T) {
	s := start(t, st.Config("limits: {repeats: unlimited}"))
	// Trap unless the word at 4096 is 0, then set it.
	install(t, s, "sketch", st.Sketch{Code: "\x41\x80\x20\x28\x02\x00\x04\x40\x00\x0b\x41\x80\x20\x41\x01\x36\x02\x00\x41\x20"}.Bytes(), "")
	for range 20 {
		st.Want(t, s.Execute("sketch", "{}"), tool.OK, "sketch")
	}
}
