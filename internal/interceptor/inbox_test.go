package interceptor_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestEscalationThatNobodyNeedsLeavesTheInbox(t *testing.T) {
	t.Parallel()
	s, ctx := st.Start(t), t.Context()
	waiting := s.Go("payment", `{"n":0}`, st.WaitForApproval())
	id := s.Pending().GetId()
	for range 2 {
		_, err := s.Client.WithdrawEscalation(ctx, &pb.WithdrawEscalationRequest{EscalationId: id})
		st.Must(t, err)
	}
	st.Want(t, <-waiting, tool.Skipped, "withdrawn")
	st.Equal(t, "a late approval", tryDecide(s, nil, id), codes.FailedPrecondition)

	id = ask(t, s, "payment", `{"n":1}`, st.Key("a"))
	ask(t, s, "payment", `{"n":1}`, st.Key("b"))
	for i, key := range []string{"a", "b"} {
		_, err := s.Client.Interrupt(ctx, &pb.InterruptRequest{IdempotencyKey: key})
		st.Must(t, err)
		st.Equal(t, "its end after "+key, escalation(t, s, id).GetEnd(), []tool.End{0, tool.Interrupted}[i])
	}

	id, allowed := ask(t, s, "payment", `{"n":2}`), ask(t, s, "payment", `{"n":5}`, st.In(&pb.Session{Id: "other"}))
	waiting = s.Go("payment", `{"n":2}`, st.WaitForApproval())
	s.Approve(s.Execute("payment", `{"n":3}`), scoped(tool.ForSession, &pb.GrantReach{WholeTool: true}))
	st.Want(t, <-waiting, tool.OK)
	st.Equal(t, "its end after a wider grant", escalation(t, s, id).GetEnd(), tool.NotNeeded)
	st.Equal(t, "a late denial", tryDecide(s, nil, id, deny), codes.FailedPrecondition)

	s.WriteConfig("policy: {default: allow}")
	s.Restart()
	st.Want(t, s.Execute("payment", `{"n":5}`, st.In(&pb.Session{Id: "other"})), tool.OK)
	st.Equal(t, "its end once the policy allows it", escalation(t, s, allowed).GetEnd(), tool.NotNeeded)
}

func TestEscalationSaysThatItsToolHasChanged(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	var ids []string
	for _, schema := range []string{`{"type":"object"}`, `{"type":"object","properties":{"bill":{}}}`} {
		st.Must(t, s.Offer(tool.Func(tool.Spec{Name: "ship", Default: tool.Ask, Schema: []byte(schema)},
			func(context.Context, *tool.Call, struct{}) (tool.Output, error) { return tool.Output{}, nil })))
		ids = append(ids, ask(t, s, "ship", "{}"))
	}
	e := escalation(t, s, ids[1])
	st.Equal(t, "the first one's end", escalation(t, s, ids[0]).GetEnd(), tool.Replaced)
	st.Equal(t, "replaces", e.GetReplaces(), ids[0])
	st.Equal(t, e.GetReason(), strings.Contains(e.GetReason(), "definition has changed"), true)
}

func TestLiftedDenialAsksAgain(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	id := ask(t, s, "payment", "{}")
	lift := func(c pb.SidecarServiceClient) codes.Code {
		_, err := c.LiftDenial(t.Context(), &pb.LiftDenialRequest{EscalationId: id})
		return status.Code(err)
	}
	st.Equal(t, "lifting what is pending", lift(s.Operator), codes.FailedPrecondition)
	tryDecide(s, nil, id, deny)
	_, err := s.Client.WithdrawEscalation(t.Context(), &pb.WithdrawEscalationRequest{EscalationId: id})
	st.Equal(t, "withdrawing a denial", status.Code(err), codes.FailedPrecondition)
	st.Equal(t, "the agent's lift", lift(s.Client), codes.PermissionDenied)
	st.Want(t, s.Execute("payment", "{}"), tool.Refused)
	st.Equal(t, "two lifts", lift(s.Operator)+lift(s.Operator), codes.OK)
	st.Equal(t, "a new escalation", ask(t, s, "payment", "{}") != id, true)
}

func TestPendingArgumentsOfOneSessionAreBounded(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("approval: {max_pending_mb: 1}"))
	large := func(n int) string { return fmt.Sprintf(`{"n":%d,"text":%q}`, n, strings.Repeat("x ", 300<<10)) }
	id := ask(t, s, "payment", large(1))
	st.Want(t, s.Execute("payment", large(2)), tool.Refused, "may hold 1 MiB")
	ask(t, s, "payment", large(2), st.In(&pb.Session{Id: "other"}))
	tryDecide(s, nil, id, deny)
	ask(t, s, "payment", large(2))
}

func TestPreviewSaysWhatWillChange(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {default: ask}\n"))
	write := func(name, content string) {
		st.Must(t, os.WriteFile(filepath.Join(s.Workspace, name), []byte(content), 0o600))
	}
	write("app.yaml", "port: 80\nrequire_auth: true\nkey: "+s.Tokens.Agent+"\n")
	st.Must(t, os.Symlink("app.yaml", filepath.Join(s.Workspace, "notes")))
	st.Must(t, s.Offer(tool.Func(tool.Spec{Name: "ship", Default: tool.Ask, Schema: []byte(`{"type":"object","properties":{"express":{"default":true}}}`)},
		func(context.Context, *tool.Call, struct{}) (tool.Output, error) { return tool.Output{}, nil })))
	for _, c := range [][3]string{
		{"write_file", `{"path":"app.yaml","content":"port: 80\n"}`, " port: 80\n-require_auth: true\n-key: [REDACTED]\n"},
		{"write_file", fmt.Sprintf(`{"path":"app.yaml","content":%q}`, strings.Repeat("a line\n", 9000)), "-require_auth: true"},
		{"write_file", `{"path":"notes","content":""}`, "Changes app.yaml (+0 -3 lines); the path notes leads there through a LINK"},
		{"write_file", `{"path":"new","content":"a\n"}`, "Creates new (+1 -0 lines)"},
		{"apply_patch", `{"input":"*** Begin Patch\n*** Delete File: app.yaml\n*** End Patch"}`, "DELETES app.yaml"},
		{"apply_patch", `{"input":"*** Begin Patch\n*** Delete File: notes\n*** End Patch"}`, "DELETES the link notes"},
		{"apply_patch", `{"path":"app.yaml","old_string":"80","new_string":"81"}`, "-port: 80\n+port: 81"},
		{"apply_patch", `{"path":"missing","old_string":"80","new_string":"81"}`, "will fail"},
		{"remote_trigger", `{"url":"https://example.com/hook"}`, "POST https://example.com/hook"},
		{"ship", `{}`, "express is true by default"},
	} {
		if preview := escalation(t, s, ask(t, s, c[0], c[1])).GetPreview(); !strings.Contains(preview, c[2]) {
			t.Errorf("the preview lacks %q:\n%.500s", c[2], preview)
		}
	}
}

func TestGrantDoesNotCoverAFileThatChangedAfterItsPreview(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {default: ask}"))
	write := func(content string) {
		st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "a"), []byte(content), 0o600))
	}
	const call = `{"path":"a","content":"new\n"}`
	write("one\n")
	first := s.Execute("write_file", call)
	write("two\n")
	s.Approve(first)
	second := s.Execute("write_file", call)
	e := second.GetEscalation()
	st.Equal(t, e.String(), strings.Contains(e.GetPreview(), "-two") && strings.Contains(e.GetReason(), "A file has changed"), true)
	s.Approve(second, scoped(tool.ForSession, nil))
	st.Want(t, s.Execute("write_file", call), tool.OK)
	st.Want(t, s.Execute("write_file", call), tool.OK) // It changes nothing.

	write("three\n")
	tryDecide(s, nil, ask(t, s, "write_file", call), deny)
	write("four\n")
	st.Want(t, s.Execute("write_file", call), tool.Refused, "denied this call")
}

func TestDecisionWakesOnlyTheCallsThatItConcerns(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	other, stop := s.Store.Approvals.Await(&approval.Question{Session: tool.DefaultSession, Digest: approval.Digests{Now: "another call"}})
	defer stop()
	waiting := s.Go("payment", "{}", st.WaitForApproval())
	s.Decide(s.Pending(), scoped(tool.Always, nil))
	st.Want(t, <-waiting, tool.OK)
	st.Equal(t, "wakings of the other", len(other), 0)
}

// Its time for one approval should not grow with the number of calls that wait.
func BenchmarkApprovingWaitingCalls(b *testing.B) {
	for _, n := range []int{50, 500} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				s := st.Start(b, st.Config("{approval: {max_pending: 500}, limits: {per_second: unlimited, per_minute: unlimited}}"))
				watch, err := s.Operator.WatchEscalations(b.Context(), &pb.WatchEscalationsRequest{})
				st.Must(b, err)
				results := map[*pb.Escalation]<-chan *pb.ToolResult{}
				for i := range n {
					result := s.Go("payment", fmt.Sprintf(`{"n":%d}`, i), st.WaitForApproval())
					event, err := watch.Recv()
					st.Must(b, err)
					results[event.GetEscalation()] = result
				}
				b.StartTimer()
				for e, result := range results {
					s.Decide(e)
					st.Want(b, <-result, tool.OK)
				}
			}
		})
	}
}
