package console_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func pending(t *testing.T, s *st.Sidecar) int {
	list, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{State: tool.Pending, PageSize: 1000})
	st.Must(t, err)
	return len(list.GetEscalations())
}

func TestOneSessionsCallsAreClearedInTenKeyPresses(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config("limits: {per_second: unlimited, per_minute: unlimited}"))
	ask := func(session string, n int) {
		s.Execute("payment", fmt.Sprintf(`{"n":%d}`, n), st.In(&pb.Session{Id: session}))
	}
	for n := range 100 {
		ask("busy", n)
	}
	for n := range 26 {
		ask([]string{"ticket-1", "ticket-2"}[n%2], n)
	}
	b := openBrowser(t, s)
	b.waitText("100 waiting", "Show 95 more", "ticket-2")
	st.Equal(t, "cards on show", b.count("article"), 15)
	b.press("Tab", "ArrowDown", "ArrowDown", "Tab", "Tab", "Tab", "Tab", "Enter", "Tab", "Enter")
	st.Eventually(t, "the selection is denied", func() bool { return b.count(".settled") == 13 })
	st.Equal(t, "calls left", pending(t, s), 113)
	st.Want(t, s.Execute("payment", `{"n":0}`, st.In(&pb.Session{Id: "ticket-1"})), tool.Refused)

	b.screen(360, 700, "light")
	b.eval(`(s => { s.value = ""; s.onchange() })(document.querySelector("[name=session]"))`)
	b.fill("[name=search]", "ticket-2")
	b.click(".group button:last-child")
	b.waitText("13 selected")
	b.click(".selection [value=once]")
	st.Eventually(t, "the selection is approved", func() bool { return pending(t, s) == 100 })
	st.Want(t, s.Execute("payment", `{"n":1}`, st.In(&pb.Session{Id: "ticket-2"})), tool.OK)
}

func TestApproverEditsAndSettlesInAnInboxOfTheirOwn(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config(fmt.Sprintf(`{policy: {rules: [{tools: [write_file], decision: ask}]}, approvers: {lead: {token_file: %q, when: "args.?n.orValue(0) <= 100"}}}`,
		st.WriteFile(t, "lead", "token-of-the-lead"))))
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "app.yaml"), []byte("port: 80\nrequire_auth: true\n"), 0o600))
	s.Execute("write_file", `{"content":"port: 80\nworkers: 4\n","path":"app.yaml"}`)
	own, other := cardOf(t, s.Execute("payment", `{"n":90}`)), cardOf(t, s.Execute("payment", `{"n":900}`))
	lost := s.Execute("blocker", `{"n":1}`, st.Timeout(20*time.Millisecond))
	s.Execute("blocker", `{"n":900}`, st.Timeout(20*time.Millisecond))
	response, err := pb.NewSidecarServiceClient(st.Dial(t, s.Addresses[0], "token-of-the-lead")).CreateConsoleLink(t.Context(), &pb.CreateConsoleLinkRequest{Operator: "boss"})
	st.Must(t, err)
	b := openBrowser(t, s)
	b.visit("about:blank")
	b.visit(response.GetUrl())
	b.waitText("Approver lead", "-require_auth: true", "Outcome unknown")
	st.Equal(t, "the count", b.eval(`document.querySelector("#count").textContent`), "3")
	st.Equal(t, "what is not theirs", b.count(other+", [value=always], [name=reach], nav a:not(:first-child)"), 0)
	token := b.eval(`localStorage.token`).(string)
	for _, route := range []string{"GET grants", "GET calls", "GET tools", "GET gate", "DELETE denials/x", "GET escalations/" + other[1:len(other)-1]} {
		client{t, s, token, s.URL, ""}.want(route, "", 403, "approver")
	}

	b.click(own + "[value=edit]")
	b.fill(own+"textarea", `{"n": 101}`)
	b.click(own + "[value=once]")
	b.waitText("the edited call is not for lead to decide")
	b.fill(own+"textarea", `{"n": 9}`)
	b.click("[aria-label=write_file] [name=pick]")
	b.look("approver")
	b.click(own + "[value=once]")
	b.waitText("Approved with an edit by lead")
	st.Want(t, s.Execute("payment", `{"n":90}`), tool.OK, `{"n":9}`)

	b.fill("section [name=text]", "Sent as m-1.")
	b.click("[value=applied]")
	b.waitText("Settled as applied by lead")
	st.Equal(t, "the result", s.Record(lost).GetResolution().GetText(), "Sent as m-1.")
	s.WriteConfig("{}")
	st.Must(t, s.Reload())
	b.waitText("its login has ended", "--token-file")
}

func TestHangAndRestartAreTold(t *testing.T) {
	t.Parallel()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	st.Must(t, err)
	l.Close()
	s := st.Start(t, st.With(func(o *daemon.Options) { o.HTTP = l.Addr().String() }))
	card := cardOf(t, s.Execute("payment", "{}"))
	// The proxy holds each request while the test holds the lock.
	var hang sync.RWMutex
	target, _ := url.Parse(s.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hang.RLock()
		hang.RUnlock() //nolint:staticcheck // It only waits.
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	b := openBrowser(t, s)
	b.visit(strings.Replace(link(t, s), s.URL, front.URL, 1))
	b.waitUntil(`location.origin == %q`, front.URL)
	b.fill(card+"[name=reason]", strings.Repeat("é", 2049))
	b.waitText("4,098 bytes, and the limit is 4,096")
	b.fill(card+"[name=reason]", strings.Repeat("é", 2048))
	func() {
		hang.Lock()
		defer hang.Unlock()
		b.click(card + "[value=deny]")
		b.waitText("Sent “Deny”")
		b.click(card + "[value=once]")
		b.waitText("“Approve once” was not sent", "The sidecar does not answer")
	}()
	b.waitText("Denied by ada")

	s.Restart()
	b.waitText("The sidecar has restarted")
	st.Equal(t, "the command", b.eval(`document.querySelector("pre").textContent`),
		any(fmt.Sprintf("sidecar console --state-dir %s --by ada --host %s", s.Dir, front.Listener.Addr())))
}

func TestPageDecidesOverTLSForAnotherSidecarOfItsFleet(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	st.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	st.Must(t, err)
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	public, _ := x509.MarshalPKIXPublicKey(key.Public())
	file := st.WriteFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	database := st.OnPostgres(st.NewSchema(t, st.Database(t)))
	s, peer := start(t, database, st.With(func(o *daemon.Options) { o.TLS = server.TLSFiles{Cert: file, Key: file} })), st.Start(t, database)
	digest := sha256.Sum256(public)
	b := openBrowser(t, s, "--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(digest[:]))
	st.Equal(t, "the scheme", b.eval(`location.protocol`), "https:")
	waiting := []<-chan *pb.ToolResult{peer.Go("payment", `{"n":1}`, st.WaitForApproval()), peer.Go("payment", `{"n":2}`, st.WaitForApproval())}
	b.waitText("2 waiting")
	b.click("[name=all]")
	b.click(".selection [value=once]")
	for _, result := range waiting {
		st.Want(t, <-result, tool.OK)
	}
	b.visit(s.URL + "/console/#/sessions/default")
	b.waitText("Approved once by ada (console) (grant-")
}

func TestTimelineTellsWhatBecameOfEachCall(t *testing.T) {
	t.Parallel()
	s := start(t, st.Config(`
policy:
  rules:
    - {tools: [counter], decision: deny, reason: Counting is frozen.}
    - {name: no notes, tools: [write_file], decision: deny, shadow: true, reason: Notes belong in the wiki.}
quotas: [{name: daily payments, tools: [payment], amount: args.n, max: 500, window: 24h}]`))
	st.Want(t, s.Execute("exec_command", `{"cmd":"exit 3"}`), tool.OK)
	st.Want(t, s.Execute("exec_command", `{"cmd":"sleep 600","yield_time_ms":10}`), tool.OK, "Still running")
	s.Execute("counter", "{}")
	s.Execute("tool_call", `{"calls":[{"name":"write_file","arguments":{"path":"notes.md","content":"x"}},{"name":"read_file","arguments":{"path":"notes.md"}}]}`)
	result := s.Go("exec_command", `{"cmd":"echo out","sandbox_permissions":"require_escalated","justification":"x"}`, st.WaitForApproval())
	e := s.Pending()
	b := openBrowser(t, s)
	b.click(`[href="#/sessions"]`)
	b.waitText("Last call")
	st.Equal(t, "failed calls", b.eval(`document.querySelector("tbody td:nth-child(3)").textContent`), "1")
	b.click("td a")
	b.waitText("exit 3", "still running", "Counting is frozen.", "waiting", "echo out", "Files touched", "notes.md changed")
	st.Equal(t, "the batch", b.eval(`[...document.querySelectorAll("details.call b")].slice(3).map(b => b.textContent).join()`), "tool_call,write_file,read_file")
	s.Advance(10 * time.Second)
	s.Decide(e, func(r *pb.ApproveEscalationRequest) { r.DecidedBy = "grace" })
	st.Want(t, <-result, tool.OK)
	s.Approve(s.Execute("payment", `{"n":200}`), func(r *pb.ApproveEscalationRequest) { r.ArgumentsPatch = `{"n":120}` })
	s.Execute("payment", `{"n":200}`)
	asked := s.Execute("payment", `{"n":2}`)
	lost := s.Execute("blocker", "{}", st.Timeout(20*time.Millisecond))
	b.waitText("unconfined", "s for approval", "Approved once by grace (grant-", "edited", "approved later", "outcome unknown")
	s.Approve(asked, func(r *pb.ApproveEscalationRequest) {
		r.Decision, r.Reason = pb.ApprovalDecision_APPROVAL_DECISION_DENY, "Paid already."
	})
	_, err := s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: lost.GetExecutionId(), Outcome: tool.NotApplied})
	st.Must(t, err)
	b.waitText("denied later", "Denied by operator: Paid already.", "Settled as not applied")
	b.click(".call:nth-child(3) > summary")
	b.waitText("Stopped by policy.rules[0]") // Until its detail has loaded, the rows below it move.
	b.click(".call:nth-child(5) > summary")
	b.waitText("no notes would deny")
	b.look("outcomes")
	b.fill("[name=search]", "NOTES.md")
	st.Eventually(t, "three rows name the file", func() bool { return b.count(".call") == 3 })
	b.fill("[name=search]", "e")
	b.eval(`document.querySelector("[name=kind]").focus()`)
	b.press("ArrowDown")
	st.Eventually(t, "one row has failed", func() bool { return b.count(".call") == 1 })

	b.click(`[href="#/gate"]`)
	b.waitText("daily payments", "120", "Notes belong in the wiki.")
	b.look("gate")
}
