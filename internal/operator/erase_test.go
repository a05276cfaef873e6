package operator_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Every text of the customer's has this word in it.
const mark = "Zelda"

const guards = `
limits: {per_session: 40}
flow: {mode: ask, trust_user_text: true, trusted: ["*"]}
tools: {counter: {effect_key: args.order, output: trusted}, write_file: {output: trusted}, echo: {output: trusted}}
quotas: [{name: daily, tools: [counter], per: session.principal, max: 2, window: 24h}]
approval: {webhook: {url: "http://127.0.0.1:1/", secret_env: PATH}}
`

func TestErasingLeavesNoByteAndLetsNothingHappenAgain(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]func(*testing.T) []st.Option{
		"sqlite":   func(*testing.T) []st.Option { return nil },
		"postgres": func(t *testing.T) []st.Option { return []st.Option{st.OnPostgres(st.NewSchema(t, st.Database(t)))} },
	} {
		t.Run(name, func(t *testing.T) {
			s := st.Start(t, append(options(t), st.Config(guards))...)
			session := &pb.Session{Id: "chat-" + mark, Principal: mark, TurnId: mark}
			hers, his := st.In(session), st.In(&pb.Session{Id: "other", Principal: "ben"})
			order := func(n int) string { return fmt.Sprintf(`{"order": "%s-%d"}`, mark, n) }
			_, err := s.Client.RecordContext(t.Context(), &pb.RecordContextRequest{Session: session, Text: mark, Origin: pb.ContextOrigin_CONTEXT_ORIGIN_USER})
			st.Must(t, err)
			st.Want(t, s.Execute("counter", order(1), hers, st.Key(mark)), tool.OK)
			st.Want(t, s.Execute("counter", order(2), hers), tool.OK)
			st.Want(t, s.Execute("echo", fmt.Sprintf(`{"long": %q}`, strings.Repeat(mark, 50_000)), hers), tool.OK)
			st.Want(t, s.Execute("write_file", fmt.Sprintf(`{"path": "$TMPDIR/a", "content": %q}`, mark), hers), tool.OK)
			s.Approve(s.Execute("payment", order(3), hers, st.Key("asks"+mark)), func(r *pb.ApproveEscalationRequest) { r.Scope = tool.Always })
			s.Execute("payment", order(4), hers, st.Key("waits"+mark))
			lost := s.Execute("blocker", order(5), hers, st.Timeout(time.Millisecond))
			kept := s.Execute("payment", "{}", his)

			erase := func(request *pb.EraseCallsRequest) (int32, error) {
				response, err := s.Operator.EraseCalls(t.Context(), request)
				return response.GetCalls(), err
			}
			_, err = erase(&pb.EraseCallsRequest{})
			st.Equal(t, "erasing nobody", status.Code(err), codes.InvalidArgument)
			_, err = erase(&pb.EraseCallsRequest{Principal: mark})
			st.Equal(t, "the unresolved call is named", status.Code(err) == codes.FailedPrecondition && strings.Contains(err.Error(), lost.GetExecutionId()), true)
			_, err = s.Operator.ResolveCall(t.Context(), &pb.ResolveCallRequest{ExecutionId: lost.GetExecutionId(), Outcome: tool.Applied, Text: mark})
			st.Must(t, err)
			for _, dryRun := range []bool{true, false} {
				n, err := erase(&pb.EraseCallsRequest{Principal: mark, DryRun: dryRun, ErasedBy: "ada"})
				st.Must(t, err)
				st.Equal(t, "calls", n, 7)
			}

			left, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{})
			st.Must(t, err)
			st.Equal(t, "what is left", fmt.Sprint(len(left.GetCalls()), left.GetCalls()[1].GetResult().GetText()), "2ada erased 7 calls.")
			st.Equal(t, "the other's escalation", s.Pending().GetId(), kept.GetEscalation().GetId())
			st.Must(t, filepath.WalkDir(string(s.Dir), func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.Type().IsRegular() {
					content, _ := os.ReadFile(path)
					if at := bytes.Index(content, []byte(mark)); at >= 0 {
						t.Errorf("%s holds %q", path, content[max(at-80, 0):at+len(mark)])
					}
				}
				return err
			}))

			s.Restart()
			st.Want(t, s.Execute("counter", order(1), hers, st.Key(mark)), tool.OK, "has been erased")
			st.Want(t, s.Execute("counter", order(2), hers), tool.OK, "has been erased")
			st.Want(t, s.Execute("blocker", order(5), hers), tool.OK, "has been erased")
			st.Equal(t, "the quota", s.Execute("counter", order(6), hers).GetError().GetCode(), tool.CodeQuotaExceeded)
			st.Equal(t, "runs", s.Runs("counter")+s.Runs("blocker"), 3)
		})
	}
}

func TestErasingASessionWaitsForItsReadsAndKeepsItsBudget(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {per_session: 1}"))
	read := s.Go("slow_reader", "{}")
	<-s.Entered
	_, err := s.Operator.EraseCalls(t.Context(), &pb.EraseCallsRequest{SessionId: "default"})
	st.Equal(t, "while it runs", status.Code(err), codes.FailedPrecondition)
	close(s.Gate)
	<-read
	_, err = s.Operator.EraseCalls(t.Context(), &pb.EraseCallsRequest{SessionId: "default"})
	st.Must(t, err)
	st.Equal(t, "the next call", s.Execute("echo", "{}").GetError().GetCode(), tool.CodeSessionLimit)
}
