package interceptor_test

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestEditedCallRunsInPlaceOfTheOriginal(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	const asked = `{"id":9007199254740993,"n":500,"note":"x"}`
	waiting := s.Go("payment", asked, st.WaitForApproval(), st.Key("k"))
	s.Decide(s.Pending(), edited(`{"n":50,"note":null}`))
	r := <-waiting
	const ran = `{"id":9007199254740993,"n":50}`
	st.Want(t, r, tool.OK, "edited", ran)
	st.Equal(t, "what the tool got", string(s.Seen("payment")[0].Arguments), ran)
	st.Equal(t, "the record", s.Record(r).GetRawArguments()+s.Record(r).GetArguments(), asked+ran)
	st.Want(t, s.Execute("payment", asked, st.Key("k")), tool.OK, ran)

	id := ask(t, s, "payment", asked)
	st.Equal(t, "an edit", tryDecide(s, nil, id, edited(`{"n":5}`)), codes.OK)
	st.Equal(t, "the same edit", tryDecide(s, nil, id, edited(`{"n":5}`)), codes.OK)
	st.Equal(t, "no edit after it", tryDecide(s, nil, id), codes.FailedPrecondition)
	s.Restart()
	race(10, func(int) { s.Execute("payment", asked) })
	st.Equal(t, "runs", s.Runs("payment"), 2)
	st.Equal(t, "the re-sent call", strings.Contains(string(s.Seen("payment")[1].Arguments), `"n":5,`), true)
}

func TestEditThatCannotRunIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`policy: {default: ask, rules: [{tools: [write_file], when: '"prod" in paths', decision: deny}]}`))
	id := ask(t, s, "write_file", `{"path":"a","content":"x"}`)
	for _, patch := range []string{`[]`, `{"a":`, `{"path":null}`, `{"path":7}`, `{"path":"prod"}`, `{"content":"[REDACTED]"}`, `{"content":"` + s.Tokens.Operator + `"}`} {
		st.Equal(t, patch, tryDecide(s, nil, id, edited(patch)), codes.InvalidArgument)
	}
	st.Equal(t, "with a standing grant", tryDecide(s, nil, id, edited(`{"path":"b"}`), scoped(tool.ForSession, nil)), codes.InvalidArgument)
	st.Equal(t, "a good edit", tryDecide(s, nil, id, edited(`{"path":"b"}`)), codes.OK)
	s.WriteConfig(`policy: {default: ask, rules: [{tools: [write_file], when: '"b" in paths', decision: deny}]}`)
	st.Must(t, s.Reload())
	st.Want(t, s.Execute("write_file", `{"path":"a","content":"x"}`), tool.Refused, "policy does not allow", "edited")
	written, _ := os.ReadDir(s.Workspace)
	st.Equal(t, "files", len(written), 0)
}

func TestEditedCallIsTheOneThatEffectsAndQuotasSee(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`
tools: {payment: {effect_key: string(args.order)}}
quotas: [{name: daily, tools: [payment], amount: args.n, max: 100, window: 24h, over: ask}]`))
	s.Approve(s.Execute("payment", `{"order":1,"n":500}`), edited(`{"n":60}`))
	st.Want(t, s.Execute("payment", `{"order":1,"n":500}`), tool.OK)
	s.Approve(s.Execute("payment", `{"order":2,"n":1}`), edited(`{"order":1}`))
	st.Equal(t, "an edit into a used effect", s.Execute("payment", `{"order":2,"n":1}`).GetError().GetCode(), "effect_exists")

	s.Approve(s.Execute("payment", `{"order":3,"n":1}`), edited(`{"n":50}`))
	over := s.Execute("payment", `{"order":3,"n":1}`)
	st.Want(t, over, tool.ApprovalRequired, "40 is left")
	st.Equal(t, "what is asked now", over.GetEscalation().GetArguments(), `{"order":3,"n":50}`)
	s.Approve(over)
	st.Want(t, s.Execute("payment", `{"order":3,"n":1}`), tool.OK, `"n":50`)
	grants, err := s.Operator.ListGrants(t.Context(), &pb.ListGrantsRequest{})
	st.Must(t, err)
	st.Equal(t, "grants left: the one whose edit was refused", len(grants.GetGrants()), 1)
	st.Equal(t, "runs", s.Runs("payment"), 2)
}

func TestEditToADestinationThatNothingVouchesForAsksAgain(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config(`{flow: {mode: ask, trusted: ["*@example.com"]}, tools: {payment: {destinations: [to]}}}`))
	s.Execute("echo", `{"text":"untrusted"}`)
	const asked = `{"to":"ann@example.com"}`
	s.Approve(s.Execute("payment", asked), edited(`{"to":"eve@example.org"}`))
	st.Want(t, s.Execute("payment", asked), tool.ApprovalRequired, `vouches for "eve@example.org"`)
	st.Equal(t, "runs", s.Runs("payment"), 0)
}
