package build_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

// blocked is a command that says so, and then waits for the file "go".
var blocked = calls(run("flock lock sh -c 'echo waiting; until test -e go; do sleep 0.02; done'"))

func (f *follower) folder(s *st.Sidecar) string {
	return s.Dir.Path("builds", f.events[0].GetStarted().GetBuildId())
}

func held(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	// Closing alone would leave the lock with a child that another test is just starting.
	defer syscall.Flock(int(f.Fd()), syscall.LOCK_UN) //nolint:errcheck // The file is open.
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

func TestBuildAsksByDefaultThroughEveryDoor(t *testing.T) {
	t.Parallel()
	m := script(t, writes(bashScript), done, writes(bashScript), done, say(`{"name": "x", "description": "y"}`), writes(bashScript), done)
	s := start(t, m, "", "policy: {}")
	b := finish(t, s, needBash(t), tool.ApprovalRequired)
	st.Equal(t, "the tool, events and requests", fmt.Sprint(b.GetEscalation().GetTool(), len(b.events), len(m.asked())), "build_software1 0")
	s.Decide(b.GetEscalation())
	finish(t, s, needBash(t), tool.OK)

	const arguments = `{"requirement": {"name": "double", "description": "Double."}, "type": "Script", "language": "LANGUAGE_BASH"}`
	s.Approve(s.Execute("build_software", arguments))
	result := s.Execute("build_software", arguments)
	st.Want(t, result, tool.OK, `"name":"double","success":true,"artifact_path":"/`, `"iterations":2,"error":"","phases":["ANALYZING","SCAFFOLDING"`)
	events, running := s.Builder.Events(s.Builder.Runs()[0])
	st.Equal(t, "the newest run", fmt.Sprint(events[len(events)-1].GetResult().GetExecutionId(), running), result.GetExecutionId()+"false")

	cmd := exec.CommandContext(t.Context(), st.Binary(t), "build", "--state-dir", string(s.Dir), "--approve", "--type", "script", "--language", "bash", "double", "it")
	var progress strings.Builder
	cmd.Stderr = &progress
	artifact, err := cmd.Output()
	holds(t, progress.String(), "implementing ", "$ find", "complete ")
	st.Must(t, err)
	st.Equal(t, "what the artifact prints", shell(t, `"$1" 21`, strings.TrimSpace(string(artifact))), "42")
	holds(t, m.told(4), "double it")
}

func TestWithoutAModelOnlySourceDirWorks(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	s := start(t, nil, "build_dir: builds", "")
	for _, request := range []*pb.StreamBuildRequest{described("x"), need(build.Script, build.Python), repair("build-x", "y")} {
		_, err := follow(t.Context(), t, s, request).stream.Recv()
		st.Equal(t, "code", status.Code(err), codes.FailedPrecondition)
		holds(t, err.Error(), "builder.model")
	}
	st.Want(t, s.Execute("build_software", `{"description": "x"}`), tool.Refused, "builder.model")
	_, err := follow(t.Context(), t, s, &pb.StreamBuildRequest{}).stream.Recv()
	st.Equal(t, "the code for no input", status.Code(err), codes.InvalidArgument)

	put(t, s.Workspace, files{"main.py": "\uFEFF" + strings.ReplaceAll(pythonDouble, "\n", "\r\n"), "test_main.py": pythonTest, ".env": "secret", "node_modules/x": "", "notes/a.txt": ""})
	for range 2 {
		b := finish(t, s, source("."), tool.OK)
		st.Equal(t, "the copy", shell(t, `ls -A "$1"`, s.Workspace+"/builds/"+b.GetBuildId()), "__pycache__\nmain.py\nnotes\ntest_main.py")
		st.Equal(t, "the result", fmt.Sprint(b.GetRequirement().GetSoftwareType(), b.GetTestsPassed(), b.GetIterations()), "SOFTWARE_TYPE_SCRIPT 1 0")
	}
	st.Equal(t, "the original has changed", exists(s.Workspace+"/__pycache__"), false)
	st.Must(t, os.Symlink(t.TempDir(), s.Workspace+"/link"))
	for dir, words := range (files{"..": "outside", "link": "outside", string(s.Dir): "outside", "missing": "not a folder", "main.py": "not a folder", "notes": "has no Cargo.toml"}) {
		finish(t, s, source(dir), tool.Refused, words)
	}
	put(t, s.Workspace, files{"main.py": "def double(n): return n"})
	finish(t, s, source("."), tool.Failed, "tests_failed", "assert 2 == 4")
}

func TestWhatCannotBeBuiltIsReportedBeforeAnyCodeIsAskedFor(t *testing.T) {
	m := script(t, say(`{"name": "x", "description": "y", "software_type": "script", "language": "bash"}`))
	s := start(t, m, "", "")
	finish(t, s, need(build.WASMTool, build.Python), tool.Refused, "impossible_build", "[rust go]")
	request := described("x")
	request.SoftwareType, request.Language = build.WebService.Proto(), build.Bash.Proto()
	finish(t, s, request, tool.Refused, "impossible_build")
	st.Want(t, s.Execute("build_software", `{"description": "x", "language": "cobol"}`), tool.Refused, "cobol", "typescript")
	request = need(build.WASMTool, build.Go)
	request.GetRequirement().Capabilities = "everything"
	finish(t, s, request, tool.Refused, "capabilities")
	request = need(build.Library, build.Go)
	request.Session = &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"build_software"}}}
	finish(t, s, request, tool.Refused, "tools_out_of_scope")

	t.Setenv("PATH", t.TempDir())
	finish(t, s, need(build.Library, build.Rust), tool.Refused, "toolchain_missing", "cargo")
	st.Equal(t, "requests to the model", len(m.asked()), 0)
	finish(t, s, described("x"), tool.Failed, "toolchain_missing", "bash")
	st.Equal(t, "requests to the model", len(m.asked()), 1)
	for _, finding := range build.Check(build.Defaults()) {
		st.Equal(t, "the finding on "+finding.Subject, finding.OK || finding.Detail == "", false)
	}
}

func TestCallerOverridesTheAnalysisAndAFaultyOneIsAskedForAgain(t *testing.T) {
	t.Parallel()
	st.Program(t, "shellcheck")
	m := script(t, say("I would love to."), say(`{"name": "x", "description": "y", "software_type": "gadget", "language": "cobol"}`), writes(bashScript), done, say("{"), say(""))
	s := start(t, m, "", "")
	request := described("Double a number.")
	request.Name, request.SoftwareType, request.Language = "../../mine", build.Script.Proto(), build.Bash.Proto()
	b := finish(t, s, request, tool.OK)
	st.Equal(t, "name and artifact", b.GetRequirement().GetName()+b.GetArtifactPath(), "mine"+b.folder(s)+"/main.sh")
	finish(t, s, request, tool.Failed, "analysis_failed")
}

func TestTwoRepliesWithoutACallAreStuckInPlanningMode(t *testing.T) {
	t.Parallel()
	m := script(t, say("First I will plan."), say(""), say("A plan."), writes(bashScript), done)
	s := start(t, m, "cleanup_on_failure: true", "")
	b := finish(t, s, needBash(t), tool.Failed, "stuck in planning mode")
	holds(t, m.told(1), "not called a tool")
	st.Equal(t, "the folder is kept", exists(b.folder(s)), false)
	finish(t, s, repair(b.GetBuildId(), "x"), tool.Refused, "has no files")
	finish(t, s, needBash(t), tool.OK)
}

func TestModelsCallsPassTheChainConfinedAndOnTheirOwnBudget(t *testing.T) {
	var s *st.Sidecar
	m := script(t, func(w http.ResponseWriter, r *http.Request) {
		calls(call("WriteFile", `{path: 'main.sh', content: "#!/bin/sh\ntrue\n",}`), call("write_file", `{"path": "../x", "content": ""}`),
			run("cat "+s.Workspace+"/private ../../operator.token; env"), call("counter", "{}"), call("build_software", `{"description": "x"}`),
			call("remote_trigger", `{"url": "https://example.com/"}`), call("list_dir", "{}"), call("list_dir", `{"depth": 2}`))(w, r)
	}, done)
	t.Setenv("LC_MODEL_KEY", "the-model-key")
	s = start(t, m, "max_calls: 4, api_key_env: LC_MODEL_KEY", "limits: {per_session: 1}\npolicy: {rules: [{tools: [build_software], decision: allow}]}")
	put(t, s.Workspace, files{"private": "the workspace's secret"})
	b := finish(t, s, needBash(t), tool.OK)
	told := m.told(1)
	holds(t, told, "Replaced main.sh", "outside the workspace", "private: No such file", "operator.token: No such file", "needs an enforced operator approval", "budget of this task is used up")
	st.Equal(t, "a leak", strings.Contains(told, "secret") || strings.Contains(told, "LC_MODEL_KEY"), false)
	st.Equal(t, "runs of a tool that is not the builder's", s.Runs("counter"), 0)
	st.Equal(t, "an escalation was streamed", slices.ContainsFunc(b.events, func(e *pb.StreamBuildResponse) bool { return e.GetEscalation().GetTool() == "remote_trigger" }), true)
	var request struct {
		Tools []struct{ Function struct{ Name string } }
	}
	st.Must(t, json.Unmarshal([]byte(m.asked()[0]), &request))
	st.Equal(t, "tools", fmt.Sprint(request.Tools), "[{{apply_patch}} {{exec_command}} {{list_dir}} {{read_file}} {{remote_trigger}} {{write_file}} {{write_stdin}}]")
}

func TestRepairGoesOnInTheSameFolderAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	m := script(t, writes(files{"main.sh": "#!/bin/bash\necho 1\n", "keep": "kept"}), done, calls(call("read_file", `{"path": "keep"}`)), writes(bashScript), done)
	s := start(t, m, "", "")
	first := finish(t, s, needBash(t), tool.OK)
	s.Restart()
	b := finish(t, s, repair(first.GetBuildId(), "It always prints 1."), tool.OK)
	holds(t, m.told(3), "It always prints 1.", "echo 1", "\nkept")
	st.Equal(t, "the build", b.GetBuildId()+b.GetArtifactPath(), first.GetBuildId()+first.GetArtifactPath())
	st.Equal(t, "phases", b.phases(), "ANALYZING FIXING BUILDING TESTING VALIDATING PACKAGING COMPLETE")
	st.Equal(t, "turns when nothing is wrong", finish(t, s, repair(first.GetBuildId(), ""), tool.OK).GetIterations(), 0)
	stranger := repair(first.GetBuildId(), "")
	stranger.Session = &pb.Session{Principal: "other"}
	finish(t, s, stranger, tool.Refused, "build_not_found")
	finish(t, s, repair("../"+first.GetBuildId(), ""), tool.Refused, "build_not_found")
}

func TestCallerWithAKeyGetsTheEventsSoFarAndThenTheRest(t *testing.T) {
	t.Parallel()
	m := script(t, blocked, writes(bashScript), done)
	s := start(t, m, "", "")
	request := needBash(t)
	request.IdempotencyKey = "k"
	ctx, leave := context.WithCancel(t.Context())
	first := follow(ctx, t, s, request)
	first.untilWaiting()
	leave()

	other := described("Something else.")
	other.IdempotencyKey = "k"
	_, err := follow(t.Context(), t, s, other).stream.Recv()
	st.Equal(t, "the code for another request with the key", status.Code(err), codes.InvalidArgument)
	finish(t, s, repair(first.events[0].GetStarted().GetBuildId(), ""), tool.Refused, "build_running")

	second := follow(t.Context(), t, s, request)
	second.untilWaiting()
	same := func(a, b []*pb.StreamBuildResponse) bool {
		return slices.EqualFunc(a, b, func(a, b *pb.StreamBuildResponse) bool { return proto.Equal(a, b) })
	}
	st.Equal(t, "the events so far are the same", same(first.events, second.events), true)
	put(t, second.folder(s), files{"go": ""})
	second.end(tool.OK)
	s.Restart()
	third := finish(t, s, request, tool.OK)
	st.Equal(t, "the replay is the same", same(second.events, third.events) && third.GetReplayed(), true)
	st.Equal(t, "requests to the model", len(m.asked()), 3)
}

func TestInterruptOrLeavingStopsTheBuildAndItsProcesses(t *testing.T) {
	t.Parallel()
	background := calls(run("flock lock sleep 600 & until ! flock -n lock true; do sleep 0.02; done; echo waiting; wait"))
	s := start(t, script(t, background, background), "", "")
	b := follow(t.Context(), t, s, needBash(t))
	b.untilWaiting()
	_, err := s.Client.Interrupt(t.Context(), &pb.InterruptRequest{})
	st.Must(t, err)
	b.end(tool.Failed, "interrupted")
	st.Equal(t, "the process runs", held(b.folder(s)+"/lock"), false)

	ctx, leave := context.WithCancel(t.Context())
	b = follow(ctx, t, s, needBash(t))
	b.untilWaiting()
	leave()
	st.Eventually(t, "the process has ended", func() bool { return !held(b.folder(s) + "/lock") })
}

func TestBuildTimesOut(t *testing.T) {
	t.Parallel()
	never := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	b := finish(t, start(t, script(t, never), "timeout: 300ms", ""), needBash(t), tool.Failed, "Build timed out")
	st.Equal(t, "category", b.GetError().GetCategory(), tool.Timeout)
}

func TestBuildsPastTheCapWaitTheirTurn(t *testing.T) {
	t.Parallel()
	m := script(t, blocked, writes(bashScript), done, writes(bashScript), done)
	s := start(t, m, "max_concurrent: 1", "")
	first := follow(t.Context(), t, s, needBash(t))
	first.untilWaiting()
	second := follow(t.Context(), t, s, needBash(t))
	second.until(func(e *pb.StreamBuildResponse) bool {
		return strings.Contains(e.GetLog().GetMessage(), "max_concurrent")
	})
	st.Equal(t, "requests to the model", len(m.asked()), 1)
	put(t, first.folder(s), files{"go": ""})
	first.end(tool.OK)
	second.end(tool.OK)
}

func TestFloodOfOutputStallsOnNoReaderAndLeavesTheContextBounded(t *testing.T) {
	t.Parallel()
	var replies []http.HandlerFunc
	for i := range 12 {
		replies = append(replies, calls(run(fmt.Sprint("seq 300000 #", i, strings.Repeat("x", 3000)))))
	}
	m := script(t, append(replies, writes(bashScript), done)...)
	s := start(t, m, "max_iterations: 20, max_context_bytes: 20000", "")
	b := follow(t.Context(), t, s, needBash(t))
	st.Eventually(t, "the build has ended unread", func() bool {
		if len(m.asked()) < 14 {
			return false
		}
		_, running := s.Builder.Events(s.Builder.Runs()[0])
		return !running
	})
	holds(t, b.end(tool.OK).transcript(), "No more output is shown")
	for _, request := range m.asked() {
		if grown := len(request) - len(m.asked()[0]); grown > 25000 {
			t.Errorf("a request grew by %d bytes", grown)
		}
	}
	holds(t, m.told(12), "Double a number.", "turns are left out", "300000\n[Exit code 0.]")
}
