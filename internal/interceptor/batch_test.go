package interceptor_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type runningBatch struct {
	t        *testing.T
	stream   grpc.ServerStreamingClient[pb.ExecuteBatchResponse]
	accepted []*pb.AcceptedCall
}

// batchOf takes names and arguments in turn.
func batchOf(words ...string) *pb.ExecuteBatchRequest {
	request := &pb.ExecuteBatchRequest{}
	for i := 0; i < len(words); i += 2 {
		request.Calls = append(request.Calls, &pb.BatchCall{Tool: words[i], Arguments: words[i+1], CallId: fmt.Sprint("call_", i/2)})
	}
	return request
}

func envelope(words ...string) string {
	var entries []string
	for i := 0; i < len(words); i += 2 {
		entries = append(entries, fmt.Sprintf(`{"name":%q,"arguments":%s}`, words[i], words[i+1]))
	}
	return `{"calls":[` + strings.Join(entries, ",") + `]}`
}

func startBatch(t *testing.T, s *st.Sidecar, request *pb.ExecuteBatchRequest) runningBatch {
	t.Helper()
	stream, err := s.Client.ExecuteBatch(t.Context(), request)
	st.Must(t, err)
	first, err := stream.Recv()
	st.Must(t, err)
	return runningBatch{t, stream, first.GetAccepted().GetCalls()}
}

// want reads to the end: one result for each accepted call, in order, with these statuses.
func (b runningBatch) want(statuses ...tool.Status) (results []*pb.ToolResult) {
	b.t.Helper()
	st.Equal(b.t, "accepted calls", len(b.accepted), len(statuses))
	for i, call := range b.accepted {
		event, err := b.stream.Recv()
		st.Must(b.t, err)
		st.Equal(b.t, "call_id", event.GetResult().GetCallId(), call.GetCallId())
		st.Want(b.t, event.GetResult(), statuses[i])
		results = append(results, event.GetResult())
	}
	if _, err := b.stream.Recv(); !errors.Is(err, io.EOF) {
		b.t.Fatalf("the stream did not end: %v", err)
	}
	return results
}

func interrupt(t *testing.T, s *st.Sidecar, key string) {
	t.Helper()
	_, err := s.Client.Interrupt(t.Context(), &pb.InterruptRequest{IdempotencyKey: key})
	st.Must(t, err)
}

func TestEachEntryOfAnEnvelopePassesTheChainOnItsOwn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config, beta, ran, words string
		disabled                 []string
		first, second            tool.Status
	}{
		"allowed":      {"", `{"key":"b"}`, "read_alpha read_beta", "read_beta output b", nil, tool.OK, tool.OK},
		"denied":       {"policy: {rules: [{tools: ['*read_beta'], decision: deny, reason: No beta.}]}", `{"key":"b"}`, "read_alpha", "No beta.", nil, tool.OK, tool.Refused},
		"out of scope": {"", `{"key":"b"}`, "", "not available", []string{"mcp__test__*"}, tool.Refused, tool.Refused},
		"lacks key":    {"", `{}`, "read_alpha", "key", nil, tool.OK, tool.Refused},
		"charged once": {"limits: {per_session: 2}", `{"key":"b"}`, "read_alpha read_beta", "read_beta", nil, tool.OK, tool.OK},
	} {
		t.Run(name, func(t *testing.T) {
			server, ledger := st.TestServer(t)
			s := st.Start(t, st.Config(server+c.config))
			request := batchOf("tool_call", envelope("mcp__test__read_alpha", `{"key":"a"}`, "mcp__test__read_beta", c.beta))
			request.Session = &pb.Session{DisabledTools: c.disabled}
			results := startBatch(t, s, request).want(c.first, c.second)
			st.Want(t, results[1], c.second, c.words)
			st.Equal(t, "the ids differ", results[0].GetCallId() != results[1].GetCallId(), true)
			st.Equal(t, "the server ran", ledger.Tools(), c.ran)
		})
	}
}

func TestInterruptSkipsWhatHasNotStartedAndLaterCallsWork(t *testing.T) {
	t.Parallel()
	server, ledger := st.TestServer(t)
	s := st.Start(t, st.Config(server))
	never := filepath.Join(t.TempDir(), "never")
	b := startBatch(t, s, batchOf("mcp__test__read_alpha", fmt.Sprintf(`{"key":"a","until":%q}`, never), "mcp__test__read_beta", `{"key":"b"}`))
	st.Eventually(t, "the first call runs", func() bool { return ledger.Tools() != "" })
	st.Equal(t, "calls in the journal before the second starts", len(calls(t, s, tool.Open)), 2)
	interrupt(t, s, "")
	st.Want(t, b.want(tool.Failed, tool.Skipped)[1], tool.Skipped, "skipped")
	st.Equal(t, "the server ran", ledger.Tools(), "read_alpha")
	st.Must(t, os.WriteFile(never, nil, 0o600))
	st.Want(t, s.Execute("mcp__test__read_beta", `{"key":"b"}`), tool.OK)
}

func TestInterruptClosesAKeyForGoodEvenBeforeItArrives(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	bystander := s.Go("slow_reader", "{}")
	<-s.Entered
	request := batchOf("counter", "{}", "blocker", "{}", "counter", "{}")
	request.IdempotencyKey = "b"
	b := startBatch(t, s, request)
	<-s.Entered
	interrupt(t, s, "b")
	interrupt(t, s, "early")
	b.want(tool.OK, tool.OutcomeUnknown, tool.Skipped)
	s.Gate <- struct{}{}
	st.Want(t, <-bystander, tool.OK)
	s.Restart()
	startBatch(t, s, request).want(tool.OK, tool.OutcomeUnknown, tool.Skipped)
	st.Want(t, s.Execute("counter", "{}", st.Key("early")), tool.Skipped)
	st.Want(t, s.Execute("tool_call", envelope("counter", "{}"), st.Key("early")), tool.Skipped)
	st.Equal(t, "runs", s.Runs("counter"), 1)
}

func TestChildIDsAreUniqueStableAndFitForProviders(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats())
	parallel := `{"tool_uses":[{"recipient_name":"functions.echo","parameters":{"n":9007199254740993}},{"recipient_name":"functions.counter"}]}`
	request := batchOf("tool_call", envelope("echo", "{}", "echo", `"{}"`), "multi_tool_use.parallel", parallel, "tool_call", envelope("counter", "{}"))
	b := startBatch(t, s, request)
	st.Want(t, b.want(tool.OK, tool.OK, tool.OK, tool.OK, tool.OK)[2], tool.OK, "9007199254740993")
	seen := map[string]bool{}
	for i, call := range b.accepted {
		id, parent := call.GetCallId(), fmt.Sprint("call_", i/2)
		st.Equal(t, "parent_call_id", call.GetParentCallId(), parent)
		st.Equal(t, "the first child keeps the id", id == parent, i%2 == 0)
		st.Equal(t, id+" is new and fit", !seen[id] && regexp.MustCompile(`^\w{1,40}$`).MatchString(id), true)
		seen[id] = true
	}
	st.Equal(t, "the same input's calls", fmt.Sprint(startBatch(t, s, request).accepted), fmt.Sprint(b.accepted))
}

func TestFaultyEnvelopeGetsOneRefusalAndNothingInItRuns(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	good := `{"name":"counter","arguments":{}},`
	for arguments, words := range map[string]string{
		`{"calls":[` + strings.Repeat(good, 10) + `{"name":"counter"}]}`: "limit is 10",
		`{"calls":[` + good + `{"arguments":{}}]}`:                       "call 2",
		`{"calls":[` + good + `7]}`:                                      "call 2",
		`{"calls":[` + good + `{"name":"counter","arguments":[1]}]}`:     "not an object",
		`{"calls":[` + good + `{"name":"counter","path":"x"}]}`:          "key other",
		`{"calls":[` + good + `{"name":"tool_call","arguments":{}}]}`:    "nested",
		`{"calls":[` + good: "complete",
		`{"calls":[]}`:      "list of calls",
	} {
		st.Want(t, startBatch(t, s, batchOf("tool_call", arguments)).want(tool.Refused)[0], tool.Refused, words)
		st.Want(t, s.Execute("tool_call", arguments), tool.Refused, words)
	}
	st.Equal(t, "runs", s.Runs("counter"), 0)
}

func TestBatchStopsAtAnApprovalAndGoesOnUnderItsKey(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats())
	request := batchOf("counter", "{}", "payment", "{}", "counter", "{}")
	request.IdempotencyKey = "b"
	s.Approve(startBatch(t, s, request).want(tool.OK, tool.ApprovalRequired, tool.Skipped)[1])
	results := startBatch(t, s, request).want(tool.OK, tool.OK, tool.OK)
	st.Equal(t, "replayed", fmt.Sprint(results[0].GetReplayed(), results[2].GetReplayed()), "true false")
	st.Equal(t, "runs", fmt.Sprint(s.Runs("counter"), s.Runs("payment")), "2 1")
	st.Equal(t, "calls in the journal", len(calls(t, s, tool.Open)), 5)

	request.Calls = request.GetCalls()[:2]
	stream, err := s.Client.ExecuteBatch(t.Context(), request)
	st.Must(t, err)
	_, err = stream.Recv()
	st.Equal(t, "another batch under the key", status.Code(err), codes.InvalidArgument)

	request = batchOf("payment", `{"n":1}`, "counter", "{}")
	request.Concurrency = pb.BatchConcurrency_BATCH_CONCURRENCY_ALL
	startBatch(t, s, request).want(tool.ApprovalRequired, tool.OK)
}

func TestConcurrencySaysWhatOverlaps(t *testing.T) {
	t.Parallel()
	for concurrency, waves := range map[pb.BatchConcurrency][]int{
		pb.BatchConcurrency_BATCH_CONCURRENCY_UNSPECIFIED: {1, 1, 1, 1},
		pb.BatchConcurrency_BATCH_CONCURRENCY_READS:       {2, 1, 1},
		pb.BatchConcurrency_BATCH_CONCURRENCY_ALL:         {4},
	} {
		s := st.Start(t)
		request := batchOf("slow_reader", "{}", "slow_reader", "{}", "blocker", "{}", "slow_reader", "{}")
		request.Concurrency = concurrency
		b, started := startBatch(t, s, request), 0
		for _, n := range waves {
			for range n {
				<-s.Entered
			}
			started += n
			st.Want(t, s.Execute("counter", "{}"), tool.OK) // Gives a call that should wait the time to start.
			st.Equal(t, fmt.Sprint("started under ", concurrency), s.Runs("slow_reader")+s.Runs("blocker"), started)
			for range n {
				s.Gate <- struct{}{}
			}
		}
		b.want(tool.OK, tool.OK, tool.OK, tool.OK)
	}
}

func TestEnvelopeThroughExecuteToolHoldsItsChildren(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	tools, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{})
	st.Must(t, err)
	st.Equal(t, "tool_call is listed", strings.Contains(tools.String(), `"tool_call"`), true)
	arguments := envelope("counter", "{}", "payment", "{}", "echo", `{"last":1}`)
	s.Approve(s.Execute("tool_call", arguments, st.Key("e")))
	r := s.Execute("tool_call", arguments, st.Key("e"))
	st.Want(t, r, tool.OK, "[1] counter", "[2] payment", `{"last":1}`)
	st.Equal(t, "children in output_json", strings.Count(r.GetOutputJson(), `"status":"OK"`), 3)
	st.Equal(t, "replayed once all is done", s.Execute("tool_call", arguments, st.Key("e")).GetReplayed(), true)
	st.Equal(t, "runs", fmt.Sprint(s.Runs("counter"), s.Runs("payment"), s.Runs("echo")), "1 1 1")
	st.Want(t, s.Execute("tool_call", envelope("echo", "{}", "counter", "{}"), st.In(&pb.Session{Planning: true})), tool.Failed, "planning mode")
}
