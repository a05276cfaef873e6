package interceptor_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestRepeatedKeyRunsToolOnce(t *testing.T) {
	t.Parallel()
	s := st.Start(t, failing(tool.Spec{}, 9, tool.Error{Category: tool.ExecutionError}))
	first := s.Execute("counter", `{"a":1,"b":2}`, st.Key("k"))
	failed := s.Execute("flaky", "{}", st.Key("f"))
	s.Restart()
	again := s.Execute("counter", `{"b": 2, "a": 1}`, st.Key("k"), func(r *pb.ExecuteToolRequest) { r.CallId = "new" })
	st.Equal(t, "the replay", fmt.Sprint(again.GetReplayed(), again.GetExecutionId(), again.GetText(), again.GetCallId()), fmt.Sprint(true, first.GetExecutionId(), "run 1", "new"))
	st.Equal(t, "the replayed failure", s.Execute("flaky", "{}", st.Key("f")).GetExecutionId(), failed.GetExecutionId())
	st.Equal(t, "runs", s.Runs("counter")+s.Runs("flaky"), 2)
	st.Equal(t, "the key that the tool was told", s.Seen("counter")[0].Key.String(), "k")
	st.Equal(t, "replayed in another session", s.Execute("counter", `{"a":1,"b":2}`, st.Key("k"), st.In(&pb.Session{Id: "other"})).GetReplayed(), false)
}

func TestKeysOfAnyTextHoldAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats())
	names := []string{"plain", "\x00", "\x010", "naïve #1"}
	for range 3 {
		race(len(names)*len(names), func(i int) {
			session := st.In(&pb.Session{Id: names[i/len(names)]})
			st.Want(t, s.Execute("counter", "{}", st.Key(names[i%len(names)]), session), tool.OK)
		})
		s.Restart()
	}
	st.Equal(t, "runs", s.Runs("counter"), len(names)*len(names))
}

func TestKeyWithAnotherCallIsInvalidOnlyOnceItWasDispatched(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	st.Want(t, s.Execute("invented", "{}", st.Key("k")), tool.Refused)
	st.Want(t, s.Execute("counter", `{"n":9007199254740992}`, st.Key("k")), tool.OK)
	for _, request := range []*pb.ExecuteToolRequest{
		st.Request("counter", `{"n":9007199254740993}`, st.Key("k")),
		st.Request("echo", `{"n":9007199254740992}`, st.Key("k")),
		st.Request("counter", `{"n":9007199254740992}`, st.Key("k"), st.In(&pb.Session{Principal: "another"})),
	} {
		_, err := s.Client.ExecuteTool(t.Context(), request)
		st.Equal(t, "code", status.Code(err), codes.InvalidArgument)
	}
	st.Equal(t, "runs", s.Runs("counter"), 1)
}

func TestCallIDNeverDeduplicates(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.AllowRepeats())
	race(3, func(int) { s.Execute("counter", "{}", func(r *pb.ExecuteToolRequest) { r.CallId = "call_0" }) })
	st.Equal(t, "runs", s.Runs("counter"), 3)
}

func TestKeyedCallOutlivesItsCallerAndIsJoined(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {per_session: 2}"))
	ctx, leave := context.WithCancel(t.Context())
	go s.Client.ExecuteTool(ctx, st.Request("blocker", "{}", st.Key("k"))) //nolint:errcheck // It is cancelled.
	go s.Client.ExecuteTool(ctx, st.Request("blocker", `{"keyless":1}`))   //nolint:errcheck // It is cancelled.
	<-s.Entered
	<-s.Entered
	leave()
	st.Eventually(t, "the unkeyed call is cancelled", func() bool { return len(calls(t, s, tool.OutcomeUnknown)) == 1 })
	joined := []<-chan *pb.ToolResult{s.Go("blocker", "{}", st.Key("k")), s.Go("blocker", "{}", st.Key("k"))}
	s.Gate <- struct{}{}
	for _, result := range joined {
		r := <-result
		st.Want(t, r, tool.OK, "released")
		st.Equal(t, "replayed", r.GetReplayed(), true)
	}
	st.Equal(t, "runs", s.Runs("blocker"), 2)
}

func TestShutdownFreesTheKeyOfAReadButNotOfAWrite(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	read, write := s.Go("slow_reader", "{}", st.Key("r")), s.Go("blocker", "{}", st.Key("w"))
	<-s.Entered
	<-s.Entered
	s.Stop()
	st.Want(t, <-read, tool.Skipped)
	st.Want(t, <-write, tool.OutcomeUnknown)
	s.Restart()
	close(s.Gate)
	st.Want(t, s.Execute("slow_reader", "{}", st.Key("r")), tool.OK)
	st.Want(t, s.Execute("blocker", "{}", st.Key("w")), tool.OutcomeUnknown)
}

func TestKeysLastForTheRetentionTime(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("store: {retention: 10h}"), st.FrozenClock())
	first := s.Execute("counter", "{}", st.Key("k"))
	s.Advance(10*time.Hour - time.Second)
	st.Must(t, s.Store.Prune(t.Context()))
	st.Equal(t, "replayed within the time", s.Execute("counter", "{}", st.Key("k")).GetReplayed(), true)
	s.Advance(2 * time.Second)
	st.Must(t, s.Store.Prune(t.Context()))
	_, err := s.Client.GetCall(t.Context(), &pb.GetCallRequest{ExecutionId: first.GetExecutionId()})
	st.Equal(t, "code", status.Code(err), codes.NotFound)
	st.Want(t, s.Execute("counter", "{}", st.Key("k")), tool.OK, "run 2")
}

func TestSizeCapDropsOldOutputsAndNeverALiveKey(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("store: {max_mb: 1}"))
	arguments := func(i int) string { return fmt.Sprintf(`{"n":%d,"a":%q}`, i, strings.Repeat("x", 100<<10)) }
	old := s.Execute("echo", arguments(-1))
	for i := range 12 {
		s.Execute("echo", arguments(i), st.Key(fmt.Sprint(i)))
	}
	st.Must(t, s.Store.Prune(t.Context()))
	st.Want(t, s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q}`, old.GetExecutionId())), tool.Failed, "too old")
	st.Want(t, s.Execute("echo", arguments(0), st.Key("0")), tool.OK, "store.max_mb")
	st.Equal(t, "the newest is whole", s.Execute("echo", arguments(11), st.Key("11")).GetOutputJson() == arguments(11), true)
	st.Equal(t, "runs", s.Runs("echo"), 13)
}
