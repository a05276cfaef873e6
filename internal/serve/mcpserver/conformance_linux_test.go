package mcpserver_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

// isolated runs the test again in a network namespace, since the suite's servers bind every
// interface. It reports whether this is that run.
func isolated(t *testing.T) bool {
	if os.Getenv("ISOLATED") != "" {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		st.Must(t, err)
		defer unix.Close(socket)
		loopback, err := unix.NewIfreq("lo")
		st.Must(t, err)
		loopback.SetUint16(unix.IFF_UP)
		st.Must(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
		return true
	}
	st.Program(t, "conformance")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "ISOLATED=1"), &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, os.ErrPermission) {
		st.Skip(t, "no network namespace is to be had: %v", err)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Logf("%s", out)
	return false
}

// conform runs what each revision requires. It fails on a failure that is not listed as expected, and
// on a listed one that passes.
func conform(t *testing.T, args ...string) {
	for _, revision := range []string{"2025-11-25", "2026-07-28"} {
		expected, err := filepath.Abs("testdata/expected-failures-" + revision + ".yaml")
		st.Must(t, err)
		cmd := exec.CommandContext(t.Context(), st.Program(t, "conformance"), append(args, "--requirements", revision, "--expected-failures", expected)...)
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", revision, err, out[max(strings.LastIndex(string(out), "SUMMARY"), 0):])
		}
	}
}

func conformanceTools() (tools []tool.Tool) {
	image := tool.Part{Type: "image", MIMEType: "image/gif", Data: []byte("GIF89a\x01\x00\x01\x00\x00\x00\x00")}
	resource := tool.Part{Type: "resource", MIMEType: "text/plain", URI: "test://note", Text: "A note."}
	add := func(name, schema string, steps int, err error, parts ...tool.Part) {
		tools = append(tools, st.Tool(tool.Spec{Name: name, Description: "A test tool.", Schema: []byte(schema)}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
			for i := range steps {
				call.Progress(tool.Event{Text: fmt.Sprint("step ", i)})
			}
			return tool.Output{Text: "Done.", Content: parts}, err
		}))
	}
	add("test_simple_text", "", 0, nil)
	add("test_reconnection", "", 0, nil)
	add("test_image_content", "", 0, nil, image)
	add("test_audio_content", "", 0, nil, tool.Part{Type: "audio", MIMEType: "audio/wav", Data: []byte("wav")})
	add("test_embedded_resource", "", 0, nil, resource)
	add("test_multiple_content_types", "", 0, nil, image, resource)
	add("test_error_handling", "", 0, errors.New("it always fails"))
	add("test_tool_with_logging", "", 3, nil)
	add("test_logging_tool", "", 3, nil)
	add("test_tool_with_progress", "", 3, nil)
	add("test_streaming_elicitation", "", 0, nil)
	add("test_header", `{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`, 0, nil)
	add("json_schema_2020_12_tool", `{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object",
		"$defs":{"address":{"$anchor":"addressDef","type":"object"}},"properties":{"address":{"$ref":"#/$defs/address"}},
		"allOf":[{"anyOf":[{"required":["phone"]},{"required":["email"]}]}],"if":{"required":["a"]},"then":{"required":["b"]},"else":{"required":["c"]},
		"additionalProperties":false}`, 0, nil)
	return tools
}

func TestConformsAsAServer(t *testing.T) {
	if !isolated(t) {
		return
	}
	const config = "limits: {repeats: unlimited}\n"
	var s *st.Sidecar
	hidden := false
	change := st.Tool(tool.Spec{Name: "test_trigger_tool_change", Description: "A test tool."}, func(context.Context, *tool.Call) (tool.Output, error) {
		hidden = !hidden
		s.WriteConfig(fmt.Sprintf("%stools: {echo: {disabled: %t}}", config, hidden))
		return tool.Output{}, s.Reload()
	})
	s = st.Start(t, withHTTP, st.Config(config), st.Tools(append(conformanceTools(), change)...))
	// The suite cannot send a token.
	target, err := url.Parse(s.URL)
	st.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.FlushInterval = bearer(s.Tokens.Agent), -1
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// net/http closes a request's body when the response starts. If the proxy has not yet read that
		// body to its end, it takes this for a failure and cuts the event stream that it is passing on.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	conform(t, "server", "--url", front.URL+"/mcp")
}

func TestConformsAsAClient(t *testing.T) {
	t.Parallel()
	if scenario := os.Getenv("MCP_CONFORMANCE_SCENARIO"); scenario != "" {
		useServer(t, os.Args[len(os.Args)-1])
	} else if isolated(t) {
		conform(t, "client", "--timeout", "120000", "--command", os.Args[0]+" -test.run=^"+t.Name()+"$")
	}
}

// useServer makes the calls that the scenario names or, if it names none, calls each tool.
func useServer(t *testing.T, address string) {
	var given struct {
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		ToolCalls    []struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	_ = json.Unmarshal([]byte(os.Getenv("MCP_CONFORMANCE_CONTEXT")), &given) // Most scenarios have none.
	// The document is only named to the suite's server, and never fetched.
	oauth := login.Settings{ClientID: given.ClientID, ClientSecret: given.ClientSecret, ClientMetadataURL: "https://conformance-test.local/client-metadata.json"}
	scenario, service := os.Getenv("MCP_CONFORMANCE_SCENARIO"), "{}"
	if scenario == "auth/client-credentials-basic" {
		service = fmt.Sprintf("{grant: client_credentials, client_id: %q, client_secret: %q}", given.ClientID, given.ClientSecret)
	}
	s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {s: {url: %q, oauth: %s}}\npolicy: {default: allow}\nsandbox: {mode: 'off'}", address, service)))
	if strings.HasPrefix(scenario, "auth/") {
		logInAsTold(t, s, mcp.Server{URL: address, OAuth: oauth})
		return
	}
	for _, call := range given.ToolCalls {
		s.Execute("mcp__s__"+call.Name, string(call.Arguments))
	}
	list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"mcp__*"}}}})
	st.Must(t, err)
	schema := "{}"
	for _, listed := range list.GetTools() {
		if strings.HasSuffix(listed.GetName(), "2020_12_tool") {
			schema = listed.GetInputSchemaJson()
		}
	}
	for _, listed := range list.GetTools() {
		arguments := map[string]string{
			"mcp__s__add_numbers": `{"a":2,"b":3}`, "mcp__s__valid_tool": `{"region":"north"}`, "mcp__s__json_schema_echo": `{"schema":` + schema + `}`,
		}[listed.GetName()]
		if len(given.ToolCalls) == 0 {
			s.Execute(listed.GetName(), arguments)
		}
	}
}

// logInAsTold plays an operator who logs in whenever a call says so, and gives up at the third time.
func logInAsTold(t *testing.T, s *st.Sidecar, server mcp.Server) {
	browser := login.Person{Visit: func(page string) {
		visit, err := http.NewRequestWithContext(t.Context(), http.MethodGet, page, nil)
		st.Must(t, err)
		response, err := http.DefaultClient.Do(visit)
		st.Must(t, err)
		response.Body.Close()
	}}
	for range 3 {
		if !strings.Contains(s.Execute("mcp__s__test-tool", "{}").GetText(), "sidecar login s") {
			return
		}
		if err := mcp.Login(t.Context(), mcp.Servers{"s": server}, "s", s.Workspace, s.Dir.Path(statedir.Logins), browser); err != nil {
			t.Log(err) // Some scenarios want the login refused.
			return
		}
		s.Restart() // It starts the server at once, so that the test need not guess when the login is taken up.
	}
}
