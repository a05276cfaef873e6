package mcp_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func quirky(t *testing.T) string {
	return fmt.Sprintf("mcpServers:\n  q: {command: %q, env: {OWN: '${OWN_VALUE:-fallback}'}}\n", st.Build(t, "./internal/testing/sidecartest/quirkyserver"))
}

func TestDeadOrSlowServerHidesNoOthersTools(t *testing.T) {
	t.Parallel()
	program := st.Build(t, "./internal/testing/sidecartest/quirkyserver")
	s := st.Start(t, st.NoWait(), st.Config(quirky(t)+fmt.Sprintf(
		"  slow: {command: %[1]q, args: [mute], startup_timeout: 1h}\n  late: {command: %[1]q, args: [mute], startup_timeout: 100ms}\n  dead: {command: %[1]q, args: [noisy]}\n", program)))
	st.Want(t, s.Execute("mcp__q__a_b", "{}"), tool.OK)
	st.Equal(t, "its tools are listed", listed(t, s)["mcp__q__env"] != nil, true)
	st.Want(t, s.Execute("mcp__dead__x", "{}"), tool.Refused, "down", "exit status 1", "the API key is missing")
	st.Want(t, s.Execute("mcp__late__x", "{}"), tool.Refused, "down", "startup_timeout")
}

func TestLongLineWorksAndOnePastTheCapFailsClearly(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(quirky(t)))
	st.Want(t, s.Execute("mcp__q__big", `{"bytes":10485760}`), tool.OK, "END", "read_output")
	r := s.Execute("mcp__q__big", `{"bytes":34000000}`)
	st.Want(t, r, tool.Failed, "limit of 32 MiB")
	st.Equal(t, "attempts", r.GetAttempts(), 1)
}

func TestCrashFailsPendingCallsAndCancellingLeavesTheServerUsable(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats(), st.Config(quirky(t)+"tools: {mcp__q__hang: {read_only: false}}\nlimits: {repeats: unlimited}\n"+allow))
	st.Want(t, s.Execute("mcp__q__hang", "{}", st.Timeout(200*time.Millisecond)), tool.OutcomeUnknown)
	st.Eventually(t, "the server is told", func() bool { return s.Execute("mcp__q__cancelled", "{}").GetText() == "1 of 1 cancelled" })

	pending := s.Go("mcp__q__hang", "{}", st.Timeout(time.Hour))
	st.Eventually(t, "the server has the call", func() bool { return s.Execute("mcp__q__cancelled", "{}").GetText() == "1 of 2 cancelled" })
	s.Execute("mcp__q__crash", "{}", st.Attempts(1))
	st.Want(t, <-pending, tool.OutcomeUnknown, "out of cheese")
	st.Eventually(t, "the server is back", func() bool { return s.Execute("mcp__q__cancelled", "{}").GetStatus() == tool.OK })
}

func TestNoGrandchildOutlivesTheSidecar(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		state := st.ShortDir(t)
		s := st.Serve(t, exec.Command(st.Binary(t), "serve", "--state-dir", state, "--config", st.WriteFile(t, "c.yaml", quirky(t))), state) //nolint:noctx // Serve stops it.
		response, err := s.Client.ExecuteTool(t.Context(), st.Request("mcp__q__spawn", "{}"))
		st.Must(t, err)
		pids := strings.Fields(response.GetResult().GetText())
		st.Equal(t, "processes", len(pids), 2)
		s.Signal(signal)
		for _, pid := range pids {
			st.Eventually(t, "process "+pid+" is gone", func() bool {
				state, _ := exec.CommandContext(t.Context(), st.Program(t, "ps"), "-o", "stat=", "-p", pid).Output()
				return len(state) == 0 || state[0] == 'Z'
			})
		}
	}
}

func TestNamesAreMappedTheSameWayWithoutCollisions(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(quirky(t)))
	ran := func() map[string]string {
		by := map[string]string{}
		for name := range listed(t, s) {
			st.Equal(t, name+" suits providers", regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(name), true)
			if regexp.MustCompile(`^mcp__q__(a_b|only|long)`).MatchString(name) {
				by[strings.TrimPrefix(s.Execute(name, "{}").GetText(), "ran ")] = name
			}
		}
		return by
	}
	first := ran()
	st.Equal(t, "distinct tools", len(first), 6)
	st.Equal(t, "safe names", first["a_b"]+" "+first["only.dot"], "mcp__q__a_b mcp__q__only_dot")
	st.Want(t, s.Execute("mcp__q__a.b", "{}"), tool.Refused, first["a.b"])
	s.Restart()
	st.Equal(t, "after a restart", fmt.Sprint(ran()), fmt.Sprint(first))
}

func TestChangedToolLosesItsGrants(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(quirky(t)))
	s.Approve(s.Execute("mcp__q__changing", "{}"), func(r *pb.ApproveEscalationRequest) { r.Scope = tool.Always })
	s.Restart()
	st.Want(t, s.Execute("mcp__q__changing", "{}"), tool.OK)
	st.Want(t, s.Execute("mcp__q__change", "{}"), tool.OK)
	st.Eventually(t, "the list has changed", func() bool {
		tools := listed(t, s)
		changed := tools["mcp__q__changing"].GetDescription() == "second"
		st.Equal(t, "the list changes all at once", [2]bool{tools["mcp__q__second"] != nil, tools["mcp__q__first"] == nil}, [2]bool{changed, changed})
		return changed
	})
	st.Want(t, s.Execute("mcp__q__changing", "{}"), tool.ApprovalRequired)
	st.Eventually(t, "the grant is off the list", func() bool {
		grants, err := s.Operator.ListGrants(t.Context(), &pb.ListGrantsRequest{})
		return err == nil && len(grants.GetGrants()) == 0
	})
}

func TestServerGetsASmallEnvironment(t *testing.T) {
	t.Setenv("SOME_API_KEY", "hush")
	t.Setenv("OWN_VALUE", "given")
	r := st.Start(t, st.Config(quirky(t))).Execute("mcp__q__env", "{}")
	st.Want(t, r, tool.OK, "PATH="+os.Getenv("PATH"), "OWN=given")
	st.Equal(t, "it holds more", strings.Contains(r.GetText(), "SOME_API_KEY") || strings.Contains(r.GetText(), "OWN_VALUE"), false)
}

func TestEveryKindOfContentArrivesAndRequestsForInputAreRefused(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(quirky(t)))
	r := s.Execute("mcp__q__parts", "{}")
	st.Want(t, r, tool.OK, "words", "the note", "link:1")
	var parts []string
	for _, p := range r.GetContent() {
		parts = append(parts, p.GetType()+":"+string(p.GetData())+p.GetText())
	}
	st.Equal(t, "parts", strings.Join(parts, ","), "image:GIF89a\x01\x00\x01\x00\x00\x00\x00,audio:wav,resource:the note,resource:blob,resource_link:a link")
	st.Equal(t, "structured content", r.GetOutputJson(), `{"n":1}`)
	for _, method := range []string{"elicitation/create", "sampling/createMessage"} {
		st.Want(t, s.Execute("mcp__q__ask", fmt.Sprintf(`{"method":%q}`, method)), tool.OK, `refused with {"code":`)
	}
}

func TestGitServerWorks(t *testing.T) {
	t.Parallel()
	repo := t.TempDir()
	st.Must(t, exec.CommandContext(t.Context(), st.Program(t, "git"), "init", "-q", repo).Run())
	st.Must(t, os.WriteFile(repo+"/new.txt", nil, 0o600))
	s := st.Start(t, st.Config(fmt.Sprintf("mcpServers: {git: {command: %q, startup_timeout: 2m}}\n", st.Program(t, "mcp-server-git"))+allow))
	st.Want(t, s.Execute("mcp__git__git_add", fmt.Sprintf(`{"repo_path":%q,"files":"new.txt"}`, repo)), tool.OK)
	st.Want(t, s.Execute("git_status", fmt.Sprintf(`{"repo_path":%q}`, repo)), tool.OK, "new file:   new.txt")
}

func TestCallsThatComeTogetherEachRunOnceAndGetTheirOwnAnswer(t *testing.T) {
	t.Parallel()
	s, ledger := start(t, allow+"limits: {per_second: unlimited, per_minute: unlimited}\n")
	const callers, each = 32, 5
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for i := range each {
				// Some are larger than a pipe takes at once, and all have a line break.
				arguments := fmt.Sprintf("{\n\"key\": \"<%d.%d>\", \"padding\": %q}", caller, i, strings.Repeat("x", caller%8/7*100_000))
				st.Want(t, s.Execute("mcp__test__write", arguments), tool.OK, fmt.Sprintf("<%d.%d>", caller, i))
			}
		})
	}
	all.Wait()
	st.Equal(t, "runs", len(strings.Fields(ledger.Tools())), callers*each)
}
