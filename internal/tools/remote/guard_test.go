package remote_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// approve has the operator approve a call, which it checks had to ask, and returns the escalation.
func (r *rig) approve(url, fields string) *pb.Escalation {
	r.t.Helper()
	result := r.Execute("remote_trigger", arguments(url, fields))
	st.Want(r.t, result, tool.ApprovalRequired)
	st.Equal(r.t, "requests before approval", len(r.take()), 0)
	_, err := r.Operator.ApproveEscalation(r.t.Context(), &pb.ApproveEscalationRequest{
		EscalationId: result.GetEscalation().GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE,
	})
	st.Must(r.t, err)
	return result.GetEscalation()
}

func TestCallAsksByDefaultAndShowsWhereItGoes(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.WriteConfig("")
	r.Restart()
	// The path holds the last in base64.
	for _, password := range []string{"api.example.com", "example.com/users", "DELETE", "users", "all?x=1", "http://api", "abcd"} {
		fields := `"method":"DELETE","auth":{"type":"basic","username":"me","password":"` + password + `"}`
		const path = "/users/YWJjZA==/all?x=1"
		shown := r.approve(path, fields).GetArguments()
		for _, want := range []string{"http://api.example.com" + path, `"DELETE"`, `"password":"[REDACTED]"`} {
			if !strings.Contains(shown, want) {
				t.Errorf("with the password %q the operator was shown %s", password, shown)
			}
		}
		r.call(tool.OK, "", path, fields)
		st.Equal(t, "requests after approval", len(r.take()), 1)
	}
}

func TestGuardCoversNamesRedirectsAndTheTokenURL(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	local := r.Local(r.recorded(answer))
	r.Name("intranet.test", "10.0.0.1")
	for _, url := range []string{local.URL, "http://intranet.test"} {
		r.call(tool.Refused, "ssrf_blocked", url, "")
		r.call(tool.Refused, "ssrf_blocked", "/", `"auth":{"type":"oauth2","client_id":"a","client_secret":"b","token_url":"`+url+`"}`)
		r.call(tool.Failed, "ssrf_blocked", "/?status=307&Location="+url, `"method":"GET"`)
	}
	r.call(tool.Refused, "ssrf_blocked", "http://metadata.google.internal", `"allow_internal":true`)
	st.Equal(t, "dials", strings.Join(r.Dialed(), " "), "11.0.0.1:80")
}

func TestAllowInternalNeedsAGrantWhateverThePolicy(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.Name("intranet.test", "10.0.0.1")
	r.Route("10.0.0.1:80", httptest.NewServer(r.recorded(answer)))
	st.Equal(t, "leaves_guard", r.approve("http://intranet.test", `"allow_internal":true`).GetLeavesGuard(), true)
	r.call(tool.OK, "", "http://intranet.test", `"allow_internal":true`)
	r.call(tool.Refused, "ssrf_blocked", "http://intranet.test", "") // Though a connection is pooled.
	st.Equal(t, "requests", len(r.take()), 1)
}

func TestSkippingTLSChecksNeedsAGrantAndWarns(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	st.Equal(t, "reason", r.approve("https://api.example.com", `"verify_ssl":false`).GetReason(),
		"The request asks to go without TLS certificate checks (verify_ssl: false) for https://api.example.com:443.")
	r.call(tool.OK, "", "https://api.example.com", `"verify_ssl":false`)
	st.Equal(t, "warned", strings.Contains(r.Logs(), `WARN msg="TLS certificate checks are off`), true)
	r.call(tool.Failed, "ssl_error", "https://api.example.com", "")
}

func TestListedHostNeedsNoGrantAndOpensNoOther(t *testing.T) {
	t.Parallel()
	r := start(t, "egress: {allow_internal: [listed.test]}", answer)
	r.Name("listed.test", "10.0.0.1")
	r.Route("10.0.0.1:80", httptest.NewServer(r.recorded(answer)))
	r.call(tool.OK, "", "http://listed.test", "")
	r.call(tool.Failed, "ssrf_blocked", "http://listed.test/?status=302&Location=http://10.0.0.1/", `"allow_internal":true`)
	r.WriteConfig("policy: {default: allow}")
	st.Must(t, r.Reload())
	r.call(tool.Refused, "ssrf_blocked", "http://listed.test", "")
}

func TestEnvironmentOpensPrivateAddresses(t *testing.T) {
	t.Setenv("REMOTE_TRIGGER_ALLOW_PRIVATE", "yes")
	r := start(t, "", answer)
	r.call(tool.OK, "", r.Local(answer).URL, "")
}
