package interceptor_test

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestCallBeyondAPrefixGrantRunsOnceForWhoAsked(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withTraits(tool.Spec{Name: "sh", Default: tool.Ask}, func(call *tool.Call) tool.Traits {
		var a struct{ Cmd string }
		_ = call.Decode(&a)
		return tool.Traits{Shell: &tool.Shell{Line: a.Cmd}}
	}))
	prefix := scoped(tool.Always, &pb.GrantReach{CommandPrefix: []string{"git", "status"}})
	const line = `{"cmd":"git status; echo x >> f"}`
	s.Approve(s.Execute("sh", line), prefix)
	st.Want(t, s.Execute("sh", line, st.In(&pb.Session{Id: "other"})), tool.ApprovalRequired)
	st.Want(t, s.Execute("sh", line), tool.OK)
	st.Want(t, s.Execute("sh", `{"cmd":"git status -s"}`), tool.OK)
	st.Want(t, s.Execute("sh", `{"cmd":"git status > README.md"}`), tool.ApprovalRequired)

	second := s.Approve(s.Execute("sh", line), prefix).GetGrant()
	grants, err := s.Operator.ListGrants(t.Context(), &pb.ListGrantsRequest{})
	st.Must(t, err)
	st.Equal(t, "grants", len(grants.GetGrants()), 2)
	_, err = s.Operator.RevokeGrant(t.Context(), &pb.RevokeGrantRequest{GrantId: second.GetId()})
	st.Must(t, err)
	st.Want(t, s.Execute("sh", line), tool.ApprovalRequired)
	st.Equal(t, "runs", s.Runs("sh"), 2)
}

func TestDenyRuleSeesEverySpellingOfAnArgument(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.NewInternet(t).Option(), st.Config(`policy: {rules: [
  {tools: [exec_command], when: 'args.sandbox_permissions == "require_escalated"', decision: deny},
  {tools: [remote_trigger], when: 'args.url.startsWith("https://api.example.com/admin")', decision: deny}]}`))
	for _, spelling := range []string{"Require_Escalated", "bypass_sandbox"} {
		st.Want(t, s.Execute("exec_command", fmt.Sprintf(`{"cmd":"true","sandbox_permissions":%q}`, spelling)), tool.Refused, "policy.rules[0]")
	}
	for _, url := range []string{"HTTPS://API.example.com:443/admin", " https://api.example.com./x/../%61dmin"} {
		st.Want(t, s.Execute("remote_trigger", fmt.Sprintf(`{"url":%q}`, url)), tool.Refused, "policy.rules[1]")
	}
}

func TestReloadKeepsRulesFromAnEmptyFileAndLogsChanges(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("policy: {rules: [{tools: [echo, ecko], decision: deny}]}"))
	st.Eventually(t, "a warning", func() bool { return strings.Contains(s.Logs(), `ecko\" matches no known tool`) })
	st.Equal(t, "warnings", strings.Count(s.Logs(), "matches no known tool"), 1)
	for _, empty := range []string{"", "\n# to come\n"} {
		s.WriteConfig(empty)
		st.Equal(t, "the reload fails", s.Reload() != nil, true)
		st.Want(t, s.Execute("echo", `{"text":"a"}`), tool.Refused, "policy.rules[0]")
	}
	s.WriteConfig("{}")
	st.Must(t, s.Reload())
	st.Want(t, s.Execute("echo", `{"text":"a"}`), tool.OK)
	st.Equal(t, "the change is logged", strings.Contains(s.Logs(), "removed policy.rules[0]: deny echo, ecko"), true)
}
