package console_test

import (
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// reload returns once the old document is gone.
func (b *browser) reload() {
	b.eval(`window.beforeReload = true`)
	b.send("Page.reload", nil)
	b.waitUntil(`!window.beforeReload`)
}

func (b *browser) waitCount(selector string, n int) {
	b.t.Helper()
	st.Eventually(b.t, fmt.Sprint("the page shows ", n, " of ", selector), func() bool { return b.count(selector) == n })
}

func TestSupportFindsExportsAndLinksACustomersCalls(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config("limits: {per_second: unlimited}"))
	ana := st.In(&pb.Session{Id: "chat", Principal: "=ana", Labels: map[string]string{"plan": "gold"}})
	wanted := s.Execute("echo", arguments(t, params{"note": strings.Repeat("x", 300) + " Order A-1042"}), ana)
	for n := range 230 {
		s.Execute("echo", fmt.Sprintf(`{"n":%d}`, n), ana)
	}
	s.Execute("echo", `{"note":"A-1042"}`, st.In(&pb.Session{Id: "other", Principal: "ben"}))
	b := openBrowser(t, s)
	b.click(`nav [href="#/calls"]`)
	b.waitText("Older calls")
	b.fill("[name=q]", "a-1042")
	b.press("Enter")
	b.waitCount("tbody tr", 2)
	b.fill("[name=label]", "plan=gold")
	b.press("Enter")
	b.waitCount("tbody tr", 1)
	b.reload()
	b.waitText("for =ana")
	st.Equal(t, "rows after a reload", b.count("tbody tr"), 1)
	b.look("search")

	folder := t.TempDir()
	b.send("Browser.setDownloadBehavior", params{"behavior": "allow", "downloadPath": folder, "browserContextId": b.context})
	saved := func(format string) (content []byte) {
		b.click("[value=" + format + "]")
		st.Eventually(t, "the export is saved", func() bool {
			content, _ = os.ReadFile(filepath.Join(folder, "calls."+format))
			return len(content) > 0
		})
		return content
	}
	rows, err := csv.NewReader(strings.NewReader(string(saved("csv")))).ReadAll()
	st.Must(t, err)
	st.Equal(t, "the rows, and a cell that looks like a formula", fmt.Sprint(len(rows), rows[1][3]), "2'=ana")
	st.Equal(t, "lines of JSON", strings.Count(string(saved("jsonl")), "\n"), 1)

	response, err := s.Client.GetCall(t.Context(), &pb.GetCallRequest{ExecutionId: wanted.GetExecutionId()})
	st.Must(t, err)
	b.visit(response.GetConsoleUrl())
	b.waitText("What the model was told", "Order A-1042")
	b.visit(s.URL + "/console/#/sessions/chat")
	b.waitCount(".call", 200)
	b.fill("[name=search]", "order a-1042")
	b.waitCount(".call", 1)
	b.reload()
	b.waitText("note: xxx")
	st.Equal(t, "rows after a reload", b.count(".call"), 1)
}

func TestGroupIsOneCardWithSumsAndABoxForEachRow(t *testing.T) {
	t.Parallel()
	s := start(t)
	const script = `{"code": "await Promise.allSettled([0.1, 0.2, 40].map((amount, i) => tools.payment({order: 'A' + i, amount})))"}`
	asked := s.Execute("run_script", script).GetEscalations()
	b := openBrowser(t, s)
	b.waitText("3 calls ask together", "sum of amount 40.3")
	st.Equal(t, "cards", b.count("article"), 1)
	b.click("[value=" + asked[2].GetId() + "]")
	b.waitText("sum of amount 0.3")
	b.look("group")
	b.click("article [value=once]")
	b.waitCount(".rows .good", 2)
	st.Equal(t, "calls left", pending(t, s), 1)
	b.click("[value=singly]")
	b.fill("article [name=reason]", "Too much.")
	b.click("[name=all]")
	b.click(".selection [value=deny]")
	b.waitText("Denied by ada")
	st.Want(t, s.Execute("run_script", script), tool.OK, "2 OK, 1 REFUSED", "Too much.")
}

func TestChangeOfLoginClearsEveryTab(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config(fmt.Sprintf(`approvers: {lead: {token_file: %q, when: "args.n < 100"}}`, st.WriteFile(t, "lead", "token-of-the-lead"))))
	own, other := cardOf(t, s.Execute("payment", `{"n":1}`)), cardOf(t, s.Execute("payment", `{"n":900}`))
	b := openBrowser(t, s)
	b.place(other)
	second := *b
	second.session = ""
	target := second.send("Target.createTarget", params{"browserContextId": b.context, "url": s.URL + "/console/"})
	second.session = second.send("Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	second.place(other)

	b.eval(`document.querySelector("#logout").click()`)
	b.waitText("You have logged out")
	second.waitText("Log in")
	response, err := pb.NewSidecarServiceClient(st.Dial(t, s.Addresses[0], "token-of-the-lead")).CreateConsoleLink(t.Context(), &pb.CreateConsoleLinkRequest{})
	st.Must(t, err)
	b.visit(response.GetUrl())
	for _, tab := range []*browser{b, &second} {
		tab.waitText("Approver lead")
		tab.place(own)
		st.Equal(t, "the operator's cards", tab.count(other), 0)
	}
	s.Stop()
	b.eval(`document.querySelector("#logout").click()`)
	b.waitText("The logout failed")
	st.Equal(t, "the token", b.eval(`localStorage.token`), nil)
}

func TestUnknownOutcomesComeFirstAndEditsShowToAll(t *testing.T) {
	t.Parallel()
	s := start(t)
	edited := s.Execute("payment", `{"n":90}`)
	s.Execute("blocker", `{"order":"lost"}`, st.Timeout(20*time.Millisecond))
	for _, order := range []string{"first", "second"} {
		s.Approve(s.Execute("payment", arguments(t, params{"order": order})), func(r *pb.ApproveEscalationRequest) { r.Scope = tool.Always })
	}
	b := openBrowser(t, s)
	b.waitCount("article", 2)
	st.Equal(t, "the first card", b.eval(`document.querySelector("article").ariaLabel`), "blocker")
	b.fill("[name=search]", "payment")
	b.reload()
	b.place(cardOf(t, edited))
	st.Equal(t, "cards that fit the filter", b.count("article"), 1)
	s.Approve(edited, func(r *pb.ApproveEscalationRequest) { r.ArgumentsPatch = `{"n":9}` })
	b.waitText(`The edit: {"n":9}`)

	b.click(`[href="#/grants"]`)
	b.waitCount("article", 3)
	b.fill("[name=search]", "SECOND")
	b.waitText("second")
	b.waitCount("article", 1)
}

func TestHistoryIsTrueToWhatRunsNow(t *testing.T) {
	t.Parallel()
	lookup := st.Tool(tool.Spec{Name: "lookup_order", ReadOnly: true}, nil)
	s := start(t, st.Tools(lookup), st.Config("limits: {repeats: 2}\nflow: {mode: ask}"))
	host, err := s.Client.ServeTools(t.Context())
	st.Must(t, err)
	st.Must(t, host.Send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Registration{Registration: &pb.ToolRegistration{ToolHostId: "agent", Tools: []*pb.HostedTool{{Name: "mine"}}}}}))
	st.Must(t, host.CloseSend())
	for err == nil {
		_, err = host.Recv()
	}
	for _, name := range []string{"cancel_order", "cancel_order", "cancel_order", "get_order"} {
		s.Execute(name, "{}")
	}
	batch, err := s.Client.ExecuteBatch(t.Context(), &pb.ExecuteBatchRequest{Calls: []*pb.BatchCall{
		{Tool: "write_file", Arguments: `{"path":"notes.md","content":"x"}`}, {Tool: "exec_command", Arguments: `{"cmd":"until test -e stop; do sleep 0.1; done","yield_time_ms":10}`},
	}})
	for err == nil {
		_, err = batch.Recv()
	}
	st.Equal(t, "the batch's end", err, io.EOF)
	s.Execute("echo", "{}")
	mail := s.Execute("counter", `{"to":"eve@example.com"}`)
	s.Approve(mail)
	read := s.Go("slow_reader", "{}")
	<-s.Entered

	b := openBrowser(t, s)
	b.visit(s.URL + "/console/#/calls/" + mail.GetExecutionId())
	b.waitText("approved later", mail.GetEscalation().GetReason(), "slow_reader", "One batch", "still running")
	st.Equal(t, "rows in the batch", b.count(".nested"), 2)
	close(s.Gate)
	<-read
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "stop"), nil, 0o600))
	b.waitText("ended later")
	b.click(".nested summary")
	b.click("[value=undo]")
	b.waitText("This would restore:")
	b.click("[value=undo]")
	b.waitText("Restored:")
	_, err = os.Stat(filepath.Join(s.Workspace, "notes.md"))
	st.Equal(t, "the file is gone", os.IsNotExist(err), true)

	b.click(`[href="#/tools"]`)
	b.waitText("offered these tools has gone", `aliases: ["get_order"]`)
	st.Equal(t, "the most invented name", b.eval(`document.querySelectorAll("table")[1].rows[1].innerText.replace(/\s+/g, " ")`), "cancel_order lookup_order 3")
}
