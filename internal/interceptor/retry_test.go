package interceptor_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// failing is a tool whose first attempts fail with e.
func failing(spec tool.Spec, attempts int, e tool.Error) st.Option {
	spec.Name, e.Message = "flaky", "the line dropped"
	return st.Tools(st.Tool(spec, func(_ context.Context, call *tool.Call) (tool.Output, error) {
		if call.Attempt <= attempts {
			return tool.Output{}, &e
		}
		return tool.Output{Text: "done"}, nil
	}))
}

func TestSuccessIsOneAttemptWithItsOutputIntact(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	r := s.Execute("echo", `{"id":9007199254740993}`, func(r *pb.ExecuteToolRequest) { r.CallId = "call_0" })
	st.Want(t, r, tool.OK)
	st.Equal(t, "output", r.GetOutputJson(), `{"id":9007199254740993}`)
	st.Equal(t, "attempts", r.GetAttempts(), 1)
	st.Equal(t, "call_id", r.GetCallId(), "call_0")
	st.Equal(t, "last_error_category", r.GetLastErrorCategory(), 0)
	st.Equal(t, "dispatches", len(s.Record(r).GetDispatches()), 1)
}

func TestOnlyWhatIsTransientAndSafeIsRetried(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spec   tool.Spec
		err    tool.Error
		status tool.Status
		runs   int
	}{
		"marked by the tool":      {tool.Spec{}, tool.Error{Category: tool.Network, Retryable: true}, tool.OK, 2},
		"read-only":               {tool.Spec{ReadOnly: true}, tool.Error{Category: tool.Timeout, Delivery: tool.Lost}, tool.OK, 2},
		"idempotent":              {tool.Spec{Idempotent: true}, tool.Error{Category: tool.Network, Delivery: tool.Lost}, tool.OK, 2},
		"never reached it":        {tool.Spec{}, tool.Error{Category: tool.Unavailable, Delivery: tool.Unsent}, tool.OK, 2},
		"unmarked write":          {tool.Spec{}, tool.Error{Category: tool.Network, Delivery: tool.Answered}, tool.Failed, 1},
		"write that does not say": {tool.Spec{}, tool.Error{Category: tool.ExecutionError}, tool.OutcomeUnknown, 1},
		"lost write":              {tool.Spec{}, tool.Error{Category: tool.Network, Delivery: tool.Lost}, tool.OutcomeUnknown, 1},
		"marked, and permanent":   {tool.Spec{}, tool.Error{Category: tool.InvalidParameters, Retryable: true, Delivery: tool.Answered}, tool.Failed, 1},
		"read-only, and ordinary": {tool.Spec{ReadOnly: true}, tool.Error{Category: tool.ExecutionError}, tool.Failed, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := st.Start(t, failing(c.spec, 1, c.err))
			r := s.Execute("flaky", "{}", st.Attempts(3))
			st.Want(t, r, c.status)
			st.Equal(t, "runs", s.Runs("flaky"), c.runs)
			st.Equal(t, "last_error_category", r.GetLastErrorCategory(), c.err.Category)
			st.Equal(t, "retryable", r.GetError().GetRetryable(), false)
		})
	}
}

func TestRetrySettingsLayerFromConfigToRequest(t *testing.T) {
	t.Parallel()
	marked := failing(tool.Spec{}, 99, tool.Error{Category: tool.Network, Retryable: true})
	s := st.Start(t, marked, st.Config("retry: {max_attempts: 2, base_delay: 0s}"))
	st.Equal(t, "by config", s.Execute("flaky", "{}").GetAttempts(), 2)
	s.WriteConfig("retry: {max_attempts: 2, base_delay: 0s}\ntools: {'fl*': {retry: {max_attempts: 4}}, '*': {retry: {max_attempts: 9}}}")
	st.Must(t, s.Reload())
	st.Equal(t, "by the closest override", s.Execute("flaky", "{}").GetAttempts(), 4)
	st.Equal(t, "by request", s.Execute("flaky", "{}", st.Attempts(5)).GetAttempts(), 5)
}

func TestRetryAfterIsHonouredButNeverPastTheDeadline(t *testing.T) {
	t.Parallel()
	s := st.Start(t, failing(tool.Spec{}, 1, tool.Error{Category: tool.RateLimit, Delivery: tool.Answered, Retryable: true, RetryAfter: 50 * time.Millisecond}))
	d := s.Record(s.Execute("flaky", "{}", st.Attempts(2))).GetDispatches()
	if gap := d[1].GetStartTime().AsTime().Sub(d[0].GetStartTime().AsTime()); gap < 50*time.Millisecond {
		t.Errorf("the second try came after %v", gap)
	}

	s = st.Start(t, failing(tool.Spec{}, 1, tool.Error{Category: tool.RateLimit, Delivery: tool.Answered, Retryable: true, RetryAfter: 4 * time.Minute}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	response, err := s.Client.ExecuteTool(ctx, st.Request("flaky", "{}"))
	st.Must(t, err)
	st.Want(t, response.GetResult(), tool.Failed)
	st.Equal(t, "retry_after", response.GetResult().GetError().GetRetryAfter().AsDuration(), 4*time.Minute)
}

func TestTimeoutOfAWriteIsUnknownAndOfAReadIsRetried(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	r := s.Execute("blocker", "{}", st.Timeout(50*time.Millisecond), st.Attempts(3))
	st.Want(t, r, tool.OutcomeUnknown, "Check whether")
	st.Equal(t, "category", r.GetError().GetCategory(), tool.Timeout)
	st.Equal(t, "runs of the write", s.Runs("blocker"), 1)
	st.Want(t, s.Execute("slow_reader", "{}", st.Timeout(50*time.Millisecond), st.Attempts(3)), tool.Failed)
	st.Equal(t, "runs of the read", s.Runs("slow_reader"), 3)
}

func TestRequestCannotExtendTheOperatorsTimeout(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("tools: {blocker: {timeout: 50ms}}"))
	st.Want(t, s.Execute("blocker", "{}", st.Timeout(time.Hour)), tool.OutcomeUnknown, "50ms")
}

func TestUnknownToolIsRefusedAndNeverRetried(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	r := s.Execute("summon_reviewer", "{}", st.Attempts(5))
	st.Want(t, r, tool.Refused, "summon_reviewer")
	st.Equal(t, "category", r.GetError().GetCategory(), tool.ToolNotFound)
	st.Equal(t, "retryable", r.GetError().GetRetryable(), false)
	st.Equal(t, "attempts", r.GetAttempts(), 1)
	st.Equal(t, "requested_tool", r.GetRequestedTool(), "summon_reviewer")
	st.Equal(t, "dispatches", len(s.Record(r).GetDispatches()), 0)
}

func TestBrokenToolGivesOneResultAndTheSidecarGoesOn(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Tools(
		st.Tool(tool.Spec{Name: "panics"}, func(context.Context, *tool.Call) (tool.Output, error) { panic("boom \xff") }),
		st.Tool(tool.Spec{Name: "garbles"}, func(context.Context, *tool.Call) (tool.Output, error) {
			return tool.Output{Text: "a\xff\xfeb", JSON: []byte("\"\xc3\""), Content: []tool.Part{{Text: "\xff"}}}, nil
		}),
		st.Tool(tool.Spec{Name: "curses"}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{}, errors.New("\xff") }),
	))
	st.Want(t, s.Execute("panics", "{}"), tool.OutcomeUnknown, "boom")
	st.Equal(t, "runs", s.Runs("panics"), 1)
	st.Want(t, s.Execute("garbles", "{}"), tool.OK, "a\uFFFDb")
	st.Equal(t, "recorded status", s.Record(s.Execute("curses", "{}")).GetResult().GetStatus(), tool.OutcomeUnknown)
	st.Want(t, s.Execute("echo", "{}"), tool.OK)
}

func TestArgumentsPastALimitAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	st.Want(t, s.Execute("echo", `{"a":"`+strings.Repeat("x", 8<<20)+`"}`), tool.Refused, "8 MiB")
	nested := func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }
	st.Want(t, s.Execute("echo", nested(201)), tool.Refused, "200")
	st.Equal(t, "runs", s.Runs("echo"), 0)
	st.Want(t, s.Execute("echo", nested(200)), tool.OK)
}

func TestBreakerCountsOnlyTransportFailures(t *testing.T) {
	t.Parallel()
	down := true
	s := st.Start(t, st.Config("breaker: {failures: 2, cooldown: 1h}"), st.Tools(
		st.Tool(tool.Spec{Name: "grumpy", Upstream: "a"}, func(context.Context, *tool.Call) (tool.Output, error) {
			return tool.Output{}, &tool.Error{Category: tool.Network, Delivery: tool.Answered, Message: "its own answer"}
		}),
		st.Tool(tool.Spec{Name: "far", Upstream: "a", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) {
			if down {
				return tool.Output{}, &tool.Error{Category: tool.Network, Delivery: tool.Lost, Message: "it ran out of memory"}
			}
			return tool.Output{}, nil
		}),
	))
	for i := range 5 {
		st.Want(t, s.Execute("grumpy", fmt.Sprintf(`{"n":%d}`, i)), tool.Failed)
		st.Want(t, s.Execute("grumpy", "["), tool.Refused)
	}
	st.Equal(t, "attempts until it opens", s.Execute("far", "{}", st.Attempts(9)).GetAttempts(), 2)
	r := s.Execute("grumpy", "{}")
	st.Want(t, r, tool.Refused, "it ran out of memory")
	st.Equal(t, "category", r.GetError().GetCategory(), tool.CircuitOpen)
	st.Equal(t, "retry_after is set", r.GetError().GetRetryAfter().AsDuration() > 0, true)
	st.Want(t, s.Execute("echo", "{}"), tool.OK)

	s.WriteConfig("breaker: {failures: 1, cooldown: 20ms}")
	st.Must(t, s.Reload())
	st.Want(t, s.Execute("far", "{}", st.Attempts(1)), tool.Failed)
	down = false
	st.Eventually(t, "the circuit closes", func() bool { return s.Execute("far", "{}").GetStatus() == tool.OK })
}

func TestParentThatInvokedAWriteIsNeverRetried(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {in_flight: 1}"), st.Tools(st.Tool(tool.Spec{Name: "parent", ReadOnly: true}, func(ctx context.Context, call *tool.Call) (tool.Output, error) {
		child := call.Invoke(ctx, tool.Child{Name: "counter"})
		return tool.Output{Text: child.Text}, &tool.Error{Category: tool.Network, Retryable: true, Delivery: tool.Answered}
	})))
	r := s.Execute("parent", "{}", st.Attempts(3), st.Key("k"))
	st.Equal(t, "runs of the child", s.Runs("counter"), 1)
	st.Equal(t, "the child's key", s.Seen("counter")[0].Key.String(), "k#0")
	st.Equal(t, "the child's parent", string(s.Seen("counter")[0].Parent), r.GetExecutionId())
	st.Want(t, s.Execute("parent", "{}", st.Attempts(1), st.In(&pb.Session{Planning: true})), tool.Failed, "planning mode")
	st.Want(t, s.Execute("parent", "{}", st.Attempts(1), st.In(&pb.Session{DisabledTools: []string{"counter"}})), tool.Failed, "not available")
}
