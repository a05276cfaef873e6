package build_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

func TestRunCommandWorksForThePrincipalThatBuiltItAndOpensNothingElse(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	for _, c := range []struct{ builder, rest string }{{"", ""}, {"output_dir: " + t.TempDir(), ""}, {"", "sandbox: {mode: landlock, env: [" + hurried + "]}"}} {
		code := writes(files{"src/twice.py": pythonDouble, "main.py": "from twice import double\n" + pythonMain, "test_main.py": pythonTest})
		s := start(t, script(t, code, done, code, done), c.builder, c.rest)
		built := map[string]*follower{}
		for _, principal := range []string{"ann", "bob"} {
			request := need(build.CLIBinary, build.Python)
			request.Session = &pb.Session{Id: principal, Principal: principal}
			built[principal] = finish(t, s, request, tool.OK)
		}
		s.Restart()
		as := func(principal, line string) string {
			return s.Execute("exec_command", encode(object{"cmd": line, "yield_time_ms": 60_000}), func(r *pb.ExecuteToolRequest) {
				r.Session = &pb.Session{Id: "later-" + principal, Principal: principal}
			}).GetText()
		}
		ann := built["ann"]
		holds(t, as("ann", ann.GetRunCommand()+" 21; cat "+ann.GetArtifactPath()), "42\n", "from twice")
		st.Equal(t, "outside the sandbox", shell(t, ann.GetRunCommand()+" 21"), "42")
		for _, line := range []string{"cat " + built["bob"].GetArtifactPath(), "cat " + s.Dir.Path("operator.token"), "cat " + s.Dir.Path("build-records", ann.GetBuildId()+".json"), "echo >>" + ann.GetArtifactPath()} {
			holds(t, as("ann", line), "Exit code 1")
		}
	}
}

func TestFinishedWorkIsCheckedAtTheTurnLimit(t *testing.T) {
	t.Parallel()
	m := script(t, writes(files{"main.sh": "#!/bin/bash\nif\n"}), done, writes(bashScript))
	s := start(t, m, "max_iterations: 3", "")
	needBash(t)
	put(t, s.Workspace, files{"examples.yaml": "\uFEFF- {args: [21], output: 42}\r\n- {args: [4], output: 8, hidden: true}\r\n"})
	m.replies = append([]http.HandlerFunc{say(`{"name": "x", "description": "y"}`)}, m.replies...)
	out, err := exec.CommandContext(t.Context(), st.Binary(t), "build", "--state-dir", string(s.Dir), "--type", "script", "--language", "bash",
		"--examples", s.Workspace+"/examples.yaml", "double it").CombinedOutput()
	holds(t, string(out), "checked as it stands", "Examples passed: 2", "hidden_examples", "to run       bash /")
	st.Must(t, err)
	holds(t, m.told(3), "[Turns left: 2.]", "[Turns left: 1.]")
}

func TestRequirementsDependenciesAreThereInTheFirstTurn(t *testing.T) {
	internet := st.NewInternet(t)
	serveNPM(t, internet, files{"twice/index.js": nodeDouble, "twice/package.json": `{"name": "twice", "version": "1.0.0"}`})
	use := calls(run(`node -p 'require("twice").double(21)'; cat package.json`))
	code := writes(files{"index.js": nodeDouble, "index.test.js": nodeTest})
	m := script(t, use, code, done, code, done)
	s := start(t, m, "", "", internet.Option())
	request := need(build.Library, build.JavaScript)
	request.GetRequirement().Dependencies = []string{"twice@^1.0.0", "fs", "nothing beyond the standard library"}
	finish(t, s, request, tool.OK)
	holds(t, m.told(1), "42\n", `"dependencies": {"twice":"^1.0.0"}`)
	request.GetRequirement().Dependencies = []string{"invented"}
	finish(t, s, request, tool.OK)
	holds(t, m.told(3), "could not be fetched, so they are not listed")
}

func TestTrialHasTheApprovedCapabilitiesForReadingOnly(t *testing.T) {
	st.NotQuick(t, "compiles several projects")
	t.Setenv("RATES_KEY", "the-rates-key")
	internet := st.NewInternet(t)
	seen := make(chan string, 100)
	web := internet.Local(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Method + " " + r.URL.Path + " " + r.Header.Get("Authorization")
		if r.URL.Path != "/rate" {
			http.NotFound(w, r)
		}
	})
	host := strings.TrimPrefix(web.URL, "http://")
	capabilities := func(secret string) string {
		return fmt.Sprintf(`{"http": {"allowed_endpoints": [{"host": %q, "methods": ["GET", "POST"]}]}, "secrets": {"allowed": [%q]}}`, host, secret)
	}
	fetches := func(method, path, secret string) http.HandlerFunc {
		code := goTool(fmt.Sprintf(`fetch(%q, %q)`, method, web.URL+path))
		code["capabilities.json"] = capabilities(secret)
		code["fetch.go"] = `package main
import ("errors"; "wasmtool/sidecar")
func fetch(method, url string) (Output, error) {
	r, err := sidecar.HTTP(sidecar.Request{Method: method, URL: url, Headers: map[string]string{"Authorization": "{` + secret + `}"}})
	if err == nil && r.Status != 200 { err = errors.New("no such page") }
	return Output{"fine"}, err
}`
		return writes(code)
	}
	m := script(t, fetches("GET", "/rate", "INVENTED"), done, fetches("GET", "/wrong", "RATES_KEY"), done, fetches("GET", "/rate", "RATES_KEY"), done,
		fetches("POST", "/rate", "RATES_KEY"), done)
	s := start(t, m, "", fmt.Sprintf("secrets: {RATES_KEY: {hosts: [%q]}}\negress: {allow_internal: [%[1]q]}", host), internet.Option())
	request := with(need(build.WASMTool, build.Go), &pb.BuildExample{Output: `{"result": "fine"}`})
	request.ApprovalWait = durationpb.New(st.Patience)
	b := follow(t.Context(), t, s, request)
	asked := b.escalation()
	st.Equal(t, "requests before the approval", len(seen), 0)
	s.Decide(asked)
	b.end(tool.OK)
	holds(t, m.told(4), "RATES_KEY for the hosts ["+host+"]", `"INVENTED", which is not configured`, "no such page")
	st.Equal(t, "requests", <-seen+", "+<-seen, "GET /wrong the-rates-key, GET /rate the-rates-key")
	st.Equal(t, "the result", fmt.Sprint(b.GetRegistered(), b.GetExamplesPassed(), b.GetValidationWarnings()), "true 1 []")

	b = finish(t, s, repair(b.GetBuildId(), "It should post."), tool.OK)
	holds(t, m.told(6), "The operator has approved these capabilities", host)
	holds(t, fmt.Sprint(b.GetValidationWarnings()), "1 of the examples could not be checked")
	st.Equal(t, "writing requests", len(seen), 0)
}
