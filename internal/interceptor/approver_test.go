package interceptor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// team starts a sidecar with the approver "lead", whose entry has the given keys too, and gives the lead's client.
func team(t *testing.T, keys, rest string) (*st.Sidecar, pb.SidecarServiceClient, string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "lead")
	st.Must(t, os.WriteFile(file, []byte("token-of-the-lead\n"), 0o600))
	s := st.Start(t, st.Config(fmt.Sprintf("approvers: {lead: {token_file: %q, %s}}\n%s", file, keys, rest)))
	return s, pb.NewSidecarServiceClient(st.Dial(t, s.Addresses[0], "token-of-the-lead")), file
}

func ask(t *testing.T, s *st.Sidecar, name, arguments string, options ...st.CallOption) string {
	t.Helper()
	r := s.Execute(name, arguments, options...)
	st.Want(t, r, tool.ApprovalRequired)
	return r.GetEscalation().GetId()
}

func escalation(t *testing.T, s *st.Sidecar, id string) *pb.Escalation {
	t.Helper()
	response, err := s.Client.GetEscalation(t.Context(), &pb.GetEscalationRequest{EscalationId: id})
	st.Must(t, err)
	return response.GetEscalation()
}

func edited(patch string) decision {
	return func(r *pb.ApproveEscalationRequest) { r.ArgumentsPatch = patch }
}

func TestApproverSeesAndDecidesOnlyWhatFits(t *testing.T) {
	t.Parallel()
	s, lead, file := team(t, `tools: [payment], when: "args.n <= 10"`, "policy: {default: ask}")
	ctx := t.Context()
	others := []string{ask(t, s, "payment", `{"n":11}`), ask(t, s, "payment", `{}`), ask(t, s, "write_file", `{"path":"a","content":""}`)}
	own := ask(t, s, "payment", `{"n":10}`)
	list, err := lead.ListEscalations(ctx, &pb.ListEscalationsRequest{PageSize: 1})
	st.Must(t, err)
	st.Equal(t, "the list", list.GetEscalations()[0].GetId()+list.GetNextPageToken(), own)
	watch, err := lead.WatchEscalations(ctx, &pb.WatchEscalationsRequest{})
	st.Must(t, err)
	event, _ := watch.Recv()
	st.Equal(t, "the first event", event.GetEscalation().GetId(), own)
	for _, id := range others {
		_, err := lead.GetEscalation(ctx, &pb.GetEscalationRequest{EscalationId: id})
		st.Equal(t, "reading another's", status.Code(err), codes.PermissionDenied)
		st.Equal(t, "denying another's", tryDecide(s, lead, id, deny), codes.PermissionDenied)
	}
	for _, d := range []decision{scoped(tool.Always, nil), scoped(tool.ForSession, &pb.GrantReach{WholeTool: true}), edited(`{"n":11}`)} {
		st.Equal(t, "going too far", tryDecide(s, lead, own, d), codes.PermissionDenied)
	}
	st.Equal(t, "the approval", tryDecide(s, lead, own, func(r *pb.ApproveEscalationRequest) { r.DecidedBy = "the boss" }), codes.OK)
	r := s.Execute("payment", `{"n":10}`)
	st.Want(t, r, tool.OK)
	st.Equal(t, "decided_by", r.GetEscalation().GetDecidedBy(), "lead")
	_, err = lead.GetCall(ctx, &pb.GetCallRequest{ExecutionId: r.GetExecutionId()})
	st.Equal(t, "reading a call", status.Code(err), codes.PermissionDenied)

	open := []string{"ApproveEscalation", "GetEscalation", "ListEscalations", "ResolveCall", "GetCall", "ListCalls", "CreateConsoleLink"}
	conn := st.Dial(t, s.Addresses[0], "token-of-the-lead")
	for _, m := range pb.SidecarService_ServiceDesc.Methods {
		err := conn.Invoke(ctx, "/"+pb.SidecarService_ServiceDesc.ServiceName+"/"+m.MethodName, &pb.ListQuotasRequest{}, &pb.RevokeGrantResponse{})
		st.Equal(t, m.MethodName+" is closed", status.Code(err) == codes.PermissionDenied, !slices.Contains(open, m.MethodName))
	}

	s.WriteConfig(fmt.Sprintf("approvers: {lead: {token_file: %q}}", file))
	st.Must(t, s.Reload())
	st.Equal(t, "after a reload", tryDecide(s, lead, others[0]), codes.OK)
	s.WriteConfig("{}")
	st.Must(t, s.Reload())
	st.Equal(t, "after their removal", tryDecide(s, lead, others[1]), codes.Unauthenticated)
}

func TestApproversWideGrantStaysWithinTheirCondition(t *testing.T) {
	t.Parallel()
	s, lead, _ := team(t, `when: "args.n <= 10", allow_always: true, allow_widened: true`, "")
	st.Equal(t, "the approval", tryDecide(s, lead, ask(t, s, "payment", `{"n":1}`), scoped(tool.Always, &pb.GrantReach{WholeTool: true})), codes.OK)
	st.Want(t, s.Execute("payment", `{"n":2}`), tool.OK)
	st.Want(t, s.Execute("payment", `{"n":11}`), tool.ApprovalRequired)
}

func TestApproversConditionOnPathsFitsNoOtherTool(t *testing.T) {
	t.Parallel()
	s, lead, _ := team(t, `when: 'paths.all(p, p.startsWith("docs/"))'`, "policy: {default: ask}")
	st.Equal(t, "a payment", tryDecide(s, lead, ask(t, s, "payment", `{}`)), codes.PermissionDenied)
	st.Equal(t, "a way round", tryDecide(s, lead, ask(t, s, "write_file", `{"path":"docs/../a","content":""}`)), codes.PermissionDenied)
	st.Equal(t, "a page", tryDecide(s, lead, ask(t, s, "write_file", `{"path":"docs/a","content":""}`)), codes.OK)
}

func TestApproverSettlesOnlyUnknownsThatFit(t *testing.T) {
	t.Parallel()
	s, lead, _ := team(t, `when: "args.n <= 10"`, "")
	lost := func(arguments string) *pb.ResolveCallRequest {
		r := s.Execute("blocker", arguments, st.Timeout(20*time.Millisecond), st.In(&pb.Session{Id: arguments}))
		st.Want(t, r, tool.OutcomeUnknown)
		return &pb.ResolveCallRequest{ExecutionId: r.GetExecutionId(), Outcome: tool.Applied, DecidedBy: "the boss"}
	}
	other, own := lost(`{"n":11}`), lost(`{"n":1}`)
	list, err := lead.ListCalls(t.Context(), &pb.ListCallsRequest{})
	st.Must(t, err)
	st.Equal(t, "calls listed", len(list.GetCalls()), 1)
	_, err = lead.ResolveCall(t.Context(), other)
	st.Equal(t, "another's", status.Code(err), codes.PermissionDenied)
	response, err := lead.ResolveCall(t.Context(), own)
	st.Must(t, err)
	st.Equal(t, "decided_by", response.GetCall().GetResolution().GetDecidedBy(), "lead")
}

func TestTokenFileOfAReloadedApproverIsHidden(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	file := filepath.Join(s.Workspace, "lead")
	st.Must(t, os.WriteFile(file, []byte("token-of-the-lead"), 0o600))
	s.WriteConfig(fmt.Sprintf("approvers: {lead: {token_file: %q}}", file))
	st.Must(t, s.Reload())
	st.Equal(t, "the refusal", s.Execute("write_file", `{"path":"lead","content":"mine"}`).GetError().GetCode(), "hidden_path")
}

func TestApproverWhoseTokenFileIsGoneOrEmptyDecidesNothing(t *testing.T) {
	t.Parallel()
	s, lead, file := team(t, "", "")
	id := ask(t, s, "payment", "{}")
	st.Must(t, os.Remove(file))
	st.Equal(t, "with no file", tryDecide(s, lead, id), codes.Unauthenticated)
	st.Must(t, os.WriteFile(file, []byte("token-of-the-lead"), 0o600))
	st.Equal(t, "with the file back", tryDecide(s, lead, id), codes.OK)
	st.Must(t, os.Truncate(file, 0))
	st.Equal(t, "with an empty file", tryDecide(s, lead, id), codes.Unauthenticated)
}

func TestWatchEndsWithTheOperatorsToken(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	ask(t, s, "payment", `{"n":1}`)
	watch, err := s.Operator.WatchEscalations(t.Context(), &pb.WatchEscalationsRequest{})
	st.Must(t, err)
	_, err = watch.Recv()
	st.Must(t, err)
	st.Must(t, os.WriteFile(s.Dir.Path(statedir.OperatorToken), []byte("the-rotated-token"), 0o600))
	ask(t, s, "payment", `{"n":2}`)
	_, err = watch.Recv()
	st.Equal(t, "the next event", status.Code(err), codes.Unauthenticated)
}
