package build_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

const (
	goStub      = `Output{}, errors.New("not implemented")`
	shoutSchema = `{"type": "object", "properties": {"input": {"type": "string"}}, "examples": [{"input": "a"}]}`
	analysis    = "Here is {my} plan:\n```json\n" + `{"name": "../shout it", "description": "Shout.", "software_type": "WasmTool", "language": "python",
"input_spec": {"input": "string"}, "dependencies": [], "capabilities": {},}` + "\n```\nShall I go on?"
)

// goTool is the scaffold, with run returning the values.
func goTool(values string) files {
	code := strings.NewReplacer(goStub, values, `"errors"`, `"strings"`, guest.PlaceholderDescription, "Shouts.", guest.PlaceholderSchema, shoutSchema).Replace(guest.Go.Files()[guest.Go.Entry])
	return files{
		guest.Go.Entry: code + "\nvar shout = strings.ToUpper\n",
		"tool_test.go": "package main\nimport \"testing\"\nfunc TestShout(t *testing.T) { if shout(\"a\") != \"A\" { t.Fail() } }\n",
	}
}

var shouting = goTool("Output{shout(params.Input)}, nil")

func TestDescribedToolIsBuiltRegisteredAndCalled(t *testing.T) {
	st.NotQuick(t, "compiles several projects")
	check := func(t *testing.T, request *pb.StreamBuildRequest, code files, language build.Language) {
		m := script(t, say(analysis), writes(code), done)
		s := start(t, m, "", "")
		b := finish(t, s, request, tool.OK)
		holds(t, m.told(1), "http-request", "allowed_endpoints", "It was asked for in these words:\nA tool that shouts.")
		r := b.GetRequirement()
		st.Equal(t, "the result", fmt.Sprint(r.GetName(), " ", r.GetLanguage(), " ", r.GetInputSpec(), b.GetRegistered(), b.GetTestsPassed(), b.GetIterations()),
			fmt.Sprint("shout_it ", language.Proto(), ` {"input":"string"}true 1 2`))
		st.Equal(t, "phases", b.phases(), strings.Replace(straight, "PACK", "REGISTERING PACK", 1))
		for range 2 {
			st.Want(t, s.Execute("shout_it", `{"input": "hi"}`), tool.OK, `"HI"`)
			s.Restart()
		}
	}
	t.Run("go", func(t *testing.T) {
		request := described("A tool that shouts.")
		request.Language = build.Go.Proto()
		check(t, request, shouting, build.Go)
	})
	t.Run("rust, where that is installed", func(t *testing.T) {
		t.Setenv("PATH", st.RustPath(t))
		// The build has no way to a registry, and takes the scaffold's crates from the user's cache.
		dir := t.TempDir()
		st.Must(t, guest.Rust.Write(dir))
		if shell(t, `cd "$1"; cargo fetch -q --offline || echo missing`, dir) != "" {
			st.Skip(t, "make test-tools has not fetched the scaffold's crates")
		}
		code := strings.NewReplacer(guest.PlaceholderDescription, "Shouts.", guest.PlaceholderSchema, shoutSchema, "_params", "params", `Err("not implemented".into())`, "Ok(Output { result: params.input.to_uppercase() })").Replace(guest.Rust.Files()[guest.Rust.Entry])
		code += "#[test]\nfn shouts() { assert_eq!(run(Params { input: \"a\".into() }).unwrap().result, \"A\"); }\n"
		check(t, described("A tool that shouts."), files{guest.Rust.Entry: code}, build.Rust)
	})
}

func TestToolThatTrapsOnItsTrialCallIsNotRegistered(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	m := script(t, writes(goTool("[]Output{}[len(params.Input)], nil")), done)
	s := start(t, m, "max_iterations: 2", "")
	finish(t, s, need(build.WASMTool, build.Go), tool.Failed, "trial call", "index out of range")
	st.Equal(t, "the tool", s.Execute("double", "{}").GetError().GetCategory(), tool.ToolNotFound)
}

// project puts a Go tool that reads the file "note" in the workspace.
func project(t *testing.T, s *st.Sidecar, capabilities string) *pb.StreamBuildRequest {
	st.Must(t, guest.Go.Write(s.Workspace+"/reader"))
	put(t, s.Workspace+"/reader", goTool(`func() Output { text, _ := sidecar.ReadFile("note"); return Output{text} }(), nil`))
	put(t, s.Workspace, files{"note": "noted", "reader/capabilities.json": capabilities})
	return source("reader")
}

func TestCapabilitiesWaitForTheOperatorWhateverThePolicyAllows(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	s := start(t, nil, "cleanup_on_failure: true", "")
	request := project(t, s, `{"workspace": true}`)
	b := finish(t, s, request, tool.ApprovalRequired, "not registered", `"workspace"`)
	holds(t, b.GetEscalation().GetReason(), "reader", "allowed_prefixes")
	st.Equal(t, "registered, and the artifact kept", fmt.Sprint(b.GetRegistered(), exists(b.GetArtifactPath())), "false true")
	st.Want(t, s.Execute("reader", "{}"), tool.Refused)

	_, register, _ := strings.Cut(b.GetError().GetMessage(), "build_software with ")
	register, _, _ = strings.Cut(register, ", or repair")
	st.Want(t, s.Execute("build_software", register), tool.ApprovalRequired)
	s.Decide(b.GetEscalation())
	st.Want(t, s.Execute("build_software", strings.Replace(register, `"."`, `"docs"`, 1)), tool.Refused, "no tool of that name and those capabilities")
	st.Want(t, s.Execute("build_software", register), tool.OK, `"registered":true`)
	st.Want(t, s.Execute("reader", "{}"), tool.OK, "noted")

	// Other capabilities are asked for anew, and a denial leaves the installed tool as it is.
	request = project(t, s, `{"workspace": {"allowed_prefixes": ["docs"]}}`)
	request.ApprovalWait = durationpb.New(st.Patience)
	waiting := follow(t.Context(), t, s, request)
	s.Decide(waiting.escalation(), func(r *pb.ApproveEscalationRequest) { r.Decision = pb.ApprovalDecision_APPROVAL_DECISION_DENY })
	waiting.end(tool.Failed, "approval_denied")
	st.Want(t, s.Execute("reader", "{}"), tool.OK, "noted")
}

func TestOperatorIsNotAskedTwiceAboutTheSameCapabilities(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	widened := files{"capabilities.json": `{"workspace": true}`}
	m := script(t, writes(shouting), done, writes(widened), done)
	s := start(t, m, "", "policy: {}")
	request := need(build.WASMTool, build.Go)
	request.GetRequirement().Capabilities, request.ApprovalWait = `{"workspace": {"allowed_prefixes": ["docs/"]}}`, durationpb.New(st.Patience)
	b := follow(t.Context(), t, s, request)
	asked := b.escalation()
	holds(t, asked.GetArguments(), "docs/")
	s.Decide(asked)
	st.Equal(t, "registered", b.end(tool.OK).GetRegistered(), true)

	request = repair(b.GetBuildId(), "It should read more.")
	request.ApprovalWait = durationpb.New(st.Patience)
	b = follow(t.Context(), t, s, request)
	s.Decide(b.escalation())
	asked = b.escalation()
	holds(t, asked.GetReason(), `"allowed_prefixes":["."]`)
	s.Decide(asked)
	st.Equal(t, "registered", b.end(tool.OK).GetRegistered(), true)
}

func TestBuiltToolTakesNoOtherToolsName(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	m := script(t, say(`{"name": "read_file", "description": "x", "software_type": "wasm_tool"}`))
	s := start(t, m, "", "")
	finish(t, s, described("Read a file."), tool.Failed, "name_taken", "builtin")
	st.Equal(t, "requests to the model", len(m.asked()), 1)
	request := project(t, s, "{}")
	request.Name = "counter"
	finish(t, s, request, tool.Refused, "name_taken")

	request.Name = ""
	b := finish(t, s, request, tool.OK)
	finish(t, s, request, tool.OK) // It may replace its own.
	module, err := os.ReadFile(b.GetArtifactPath())
	st.Must(t, err)
	_, _, err = s.WASM.Install(t.Context(), "operators", module, nil)
	st.Must(t, err)
	request.Name = "operators"
	finish(t, s, request, tool.ApprovalRequired, "would replace")
}

func TestSwitchedOffChecksAreNamedAndNothingIsRegistered(t *testing.T) {
	t.Parallel()
	s := start(t, nil, "run_tests: false, validate_wasm: false, auto_register: false, output_dir: out", "")
	b := finish(t, s, project(t, s, "{}"), tool.OK)
	st.Equal(t, "the result", fmt.Sprint(b.GetSkippedChecks(), b.GetRegistered(), b.GetTestsPassed()), "[run_tests validate_wasm] false 0")
	st.Equal(t, "output_dir", shell(t, `ls "$1"`, s.Workspace+"/out/"+b.GetBuildId()), "reader.capabilities.json\nreader.wasm")
	st.Want(t, s.Execute("reader", "{}"), tool.Refused)
}
