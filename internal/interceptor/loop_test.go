package interceptor_test

import (
	"fmt"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestCycleIsStoppedInAnyOrder(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {repeats: 3}"), st.FrozenClock())
	for range 10 {
		race(3, func(i int) { s.Execute("echo", fmt.Sprintf(`{"text": "%d"}`, i)) })
	}
	if runs := s.Runs("echo"); runs < 9 || runs > 12 {
		t.Errorf("%d runs, want three or four rounds", runs)
	}
	var last string
	for range 5 {
		last = s.Execute("invented", "{}").GetError().GetCode() + " " + s.Execute("imagined", "{}").GetError().GetCode()
	}
	st.Equal(t, "codes", last, "loop_detected loop_detected")
}

func TestCycleThatMakesProgressGoesOn(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {repeats: 2}"), st.FrozenClock())
	for range 6 {
		st.Want(t, s.Execute("echo", "{}"), tool.OK)
		st.Want(t, s.Execute("counter", "{}"), tool.OK)
	}
}

func TestSlowPollIsNoLoopAndAFastOneIsToldToWait(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {repeats: 2}"), st.FrozenClock())
	s.Execute("echo", "{}")
	s.Execute("echo", "{}")
	st.Want(t, s.Execute("echo", "{}"), tool.Refused, "wait at least 2s")
	for range 5 {
		s.Advance(limit.PollInterval)
		st.Want(t, s.Execute("echo", "{}"), tool.OK)
	}
}
