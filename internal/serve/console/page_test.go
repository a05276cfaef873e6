package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func arguments(t *testing.T, v params) string {
	data, err := json.Marshal(v)
	st.Must(t, err)
	return string(data)
}

// cardOf is the selector of the card of a call that asked for approval.
func cardOf(t *testing.T, result *pb.ToolResult) string {
	t.Helper()
	st.Want(t, result, tool.ApprovalRequired)
	return "#" + result.GetEscalation().GetId() + " "
}

func TestOperatorDecidesWidensAndRevokesByKeyboard(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config(`policy: {rules: [{tools: [exec_command], decision: ask}]}`))
	b := openBrowser(t, s)
	st.Equal(t, "the address after login", b.eval(`location.hash`), "#/inbox")
	decide := func(card, decision, outcome string) {
		b.tabTo(card + "[value=" + decision + "]")
		b.press("Enter")
		b.waitText(outcome)
	}

	waiting := s.Go("payment", `{"n":1}`, st.WaitForApproval())
	decide("#"+s.Pending().GetId()+" ", "once", "Approved once by ada (console)")
	st.Want(t, <-waiting, tool.OK)

	card := cardOf(t, s.Execute("payment", `{"n":1}`))
	b.tabTo(card + "[name=reason]")
	b.write("It is paid already.")
	decide(card, "deny", "Denied by ada")
	st.Want(t, s.Execute("payment", `{"n":1}`), tool.Refused, "It is paid already.")
	st.Equal(t, "runs", s.Runs("payment"), 1)

	card = cardOf(t, s.Execute("exec_command", `{"cmd":"echo one"}`))
	b.tabTo(card + "select")
	b.press("ArrowDown")
	st.Equal(t, "the prefix at first", b.eval(`document.querySelector(%q).value`, card+"[name=prefix]"), "echo one")
	b.fill(card+"[name=prefix]", " ")
	decide(card, "session", "type the words that the commands start with")
	b.fill(card+"[name=prefix]", "ehco")
	b.waitText("The prefix does not match this command")
	b.fill(card+"[name=prefix]", "echo")
	decide(card, "session", "Approved for the session")
	st.Want(t, s.Execute("exec_command", `{"cmd":"echo two"}`), tool.OK, "two")
	st.Want(t, s.Execute("exec_command", `{"cmd":"true"}`), tool.ApprovalRequired)
	st.Want(t, s.Execute("exec_command", `{"cmd":"echo two","sandbox_permissions":"require_escalated","justification":"x"}`), tool.ApprovalRequired)

	card = cardOf(t, s.Execute("payment", `{"n":2}`))
	b.tabTo(card + "select")
	b.press("ArrowDown")
	decide(card, "always", "Approved always")
	other := st.In(&pb.Session{Id: "other"})
	st.Want(t, s.Execute("payment", `{"n":3}`, other), tool.OK)
	b.look("decided")

	b.tabTo(`[href="#/grants"]`)
	b.press("Enter")
	b.waitText("Covers commands that start with echo", "Covers every call", "in every session and for every principal", "A call that leaves a guard still asks", "It is paid already.")
	b.tabTo("[aria-label=payment] .revoke")
	b.press("Enter")
	b.waitText("Revoked")
	st.Want(t, s.Execute("payment", `{"n":3}`, other), tool.ApprovalRequired)
	b.look("grants")
	b.click(`[id^=esc-] .revoke`)
	b.waitText("Lifted")
	st.Want(t, s.Execute("payment", `{"n":1}`), tool.ApprovalRequired)

	b.tabTo("#logout")
	b.press("Enter")
	b.waitText("You have logged out", "sidecar console")
	b.look("login")
}

func TestLiveUpdatesMoveNoButtonAndLoseNoText(t *testing.T) {
	t.Parallel()
	s := start(t)
	first, second := s.Execute("payment", `{"n":1}`), cardOf(t, s.Execute("payment", `{"n":2}`))
	b := openBrowser(t, s)
	b.click(second + "[name=reason]")
	b.write("half a thou")
	before := b.place(second + "[value=once]")

	s.Approve(first)
	b.place(cardOf(t, s.Execute("payment", `{"n":3}`)))
	b.waitText("Approved once by operator")
	st.Equal(t, "the button's place", b.place(second+"[value=once]"), before)
	b.write("ght")

	b.click(`[href="#/tools"]`)
	b.waitText("Sources and upstreams")
	s.Advance(13 * time.Hour)
	b.waitText("its login has ended")
	b.visit(link(t, s))
	b.place(second)
	st.Equal(t, "the typed reason", b.eval(`document.querySelector(%q).value`, second+"[name=reason]"), "half a thought")
	b.click(".heading .quiet")
	st.Equal(t, "cards once the decided one is cleared", b.eval(`document.querySelectorAll("article").length`), 2.0)
	s.Stop()
	b.waitText("The sidecar does not answer")
}

func TestWholeCallIsShownAndStaysText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x><b id=made>bold</b>`
	s := start(t)
	session := st.In(&pb.Session{Id: markup + "/a b+%\x01\u202e", Principal: markup})
	s.Execute("payment", arguments(t, params{
		"cmd": "echo safe\u202e\x1b[2K\r" + markup, markup: markup, "id": json.Number("9007199254740993"), "code": "007 ",
		"long": strings.Repeat("x", 70<<10) + "THE END",
	}), session)
	s.Execute(markup, markup, session)
	b := openBrowser(t, s)
	clean := func(texts ...string) {
		t.Helper()
		b.waitText(texts...)
		st.Equal(t, "elements made of a model's text", b.eval(`document.querySelectorAll("main img, #made").length`), 0.0)
		st.Equal(t, "hidden characters", b.eval(`/[\u202e\x1b\r\x01]/.test(document.body.textContent)`), false)
	}
	clean(`echo safe\u202e\u001b[2K\u000d`+markup, "9007199254740993", `"007 "`, "xTHE END")
	b.click(`[href="#/sessions"]`)
	clean("Last call", markup+`/a b+%\u0001\u202e`)
	b.click("td a")
	b.click(".call:last-child summary")
	clean("What the model was told", "waiting")
	b.click(`[href="#/tools"]`)
	clean("Suggested instead", markup)
	st.Equal(t, "cookies", b.eval(`document.cookie`), "")
}

const patch = `*** Begin Patch
*** Update File: .github/workflows/release.yml
@@ jobs:
     steps:
-      - run: go test ./internal/...
+      - run: go test -race ./...
*** End Patch`

func TestInboxShowsACommandAsACommandAndAPatchAsADiff(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config(`policy: {rules: [{tools: [apply_patch], decision: ask, reason: Changes to the release workflow are reviewed.}]}`))
	session := st.In(&pb.Session{Id: "fix-flaky-checkout"})
	s.Execute("exec_command", arguments(t, params{
		"cmd": "git push origin fix/flaky-checkout", "sandbox_permissions": "require_escalated",
		"justification": "The tests pass now. Pushing needs the SSH agent, which the sandbox hides.",
	}), session)
	st.Must(t, os.MkdirAll(filepath.Join(s.Workspace, ".github/workflows"), 0o700))
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, ".github/workflows/release.yml"), []byte("jobs:\n    steps:\n      - run: go test ./internal/...\n"), 0o600))
	s.Execute("apply_patch", arguments(t, params{"input": patch}), session)
	b := openBrowser(t, s)
	b.waitText("leaves a guard", "The model says: The tests pass now.", "are reviewed")
	for selector, want := range map[string]string{
		"pre.command":    "git push origin fix/flaky-checkout",
		".diff .added":   "+      - run: go test -race ./...\n",
		".diff .removed": "-      - run: go test ./internal/...\n",
	} {
		st.Equal(t, selector, b.eval(`document.querySelector(%q).textContent`, selector), any(want))
	}
	b.look("inbox")

	card := cardOf(t, s.Execute("payment", `{"command":"refund","note":"--- a\n+++ b\n@@\n-x","path":"ledger"}`))
	b.place(card)
	st.Equal(t, "prompts and diffs in another tool's call", b.count(card+":is(.command, .diff)"), 0)
	st.Equal(t, "the first argument", b.eval(`document.querySelector(%q).textContent`, card+"dt"), "path")
}

func TestTimelineFollowsRepairsAttemptsAndBuilds(t *testing.T) {
	t.Parallel()
	st.Program(t, "python3")
	flaky := st.Tool(tool.Spec{Name: "search_orders", Description: "Find orders.", ReadOnly: true, Upstream: "orders"}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
		if call.Attempt < 3 {
			return tool.Output{}, tool.Errorf(tool.Unavailable, "busy", "the order service is restarting")
		}
		return tool.Output{Text: "2 orders"}, nil
	})
	s := start(t, st.Tools(flaky), st.Config(`{policy: {default: allow}, mcpServers: {tracker: {command: /no/such/tracker-mcp}}}`))
	session := &pb.Session{Id: "fix-flaky-checkout"}
	in := st.In(session)
	st.Must(t, os.Mkdir(filepath.Join(s.Workspace, "report"), 0o700))
	for name, content := range map[string]string{
		"main.py":      "print('ready')\n",
		"test_main.py": "import unittest\n\nclass T(unittest.TestCase):\n    def test_imports(self):\n        import main\n",
	} {
		st.Want(t, s.Execute("write_file", arguments(t, params{"path": "report/" + name, "content": content}), in), tool.OK)
	}
	repaired := s.Execute("ReadFile", `{'path': 'report/main.py',}`, in)
	st.Want(t, repaired, tool.OK)
	st.Want(t, s.Execute("search_orders", `{"customer":"c-1042"}`, in, st.Attempts(3), func(r *pb.ExecuteToolRequest) {
		r.Retry.BaseDelay = durationpb.New(20 * time.Millisecond)
	}), tool.OK)
	for i, name := range []string{"find_orders", "deploy", "find_orders"} {
		st.Want(t, s.Execute(name, fmt.Sprintf(`{"page":%d}`, i), in), tool.Refused)
	}
	stream, err := s.Client.StreamBuild(t.Context(), &pb.StreamBuildRequest{Session: session, Input: &pb.StreamBuildRequest_SourceDir{SourceDir: "report"}})
	st.Must(t, err)
	for event := (&pb.StreamBuildResponse{}); event.GetResult() == nil; {
		event, err = stream.Recv()
		st.Must(t, err)
	}

	b := openBrowser(t, s)
	b.click(`[href="#/sessions"]`)
	b.waitText("Last call")
	b.look("sessions")
	b.click("td a")
	b.waitText("3 attempts", "repaired")
	running := s.Go("blocker", "{}", in)
	b.place(".status .info")
	s.Gate <- struct{}{}
	st.Want(t, <-running, tool.OK)
	st.Eventually(t, "the row has ended", func() bool { return b.count(".status .info") == 0 })
	for _, open := range []struct {
		row   int
		texts []string
	}{
		{8, []string{"testing"}},
		{4, []string{"Attempt 3", "the order service is restarting"}},
		{3, []string{"ReadFile\n{'path': 'report/main.py',}", "read_file\n{", "print('ready')"}},
	} {
		b.click(fmt.Sprintf(".call:nth-child(%d) > summary", open.row))
		b.waitText(open.texts...)
	}
	b.look("timeline")

	st.Want(t, s.Execute("echo", "{}", st.In(&pb.Session{DisabledTools: []string{"echo"}})), tool.Refused, "not available")
	b.click(`[href="#/tools"]`)
	b.waitText("mcp:tracker", "down", "circuit closed")
	st.Equal(t, "the most invented name", b.eval(`(row => row.cells[0].innerText + " " + row.cells[3].innerText)(document.querySelectorAll("table")[1].rows[1])`), "find_orders 2")
	st.Equal(t, "invented names, of which a disabled tool is none", b.count("table:nth-of-type(2) tbody tr"), 2)
	b.look("tools")
}
