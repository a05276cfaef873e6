package effect_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func TestNoIsBelievedOnlyAfterTheLastAttemptAndTheDelay(t *testing.T) {
	since := time.Unix(1_000_000, 0)
	attempt := func(code string) []*pb.Dispatch {
		return []*pb.Dispatch{{StartTime: wire.Time(since.Add(-10 * time.Second)), Error: &pb.ToolError{Code: code}}}
	}
	for name, c := range map[string]struct {
		dispatches []*pb.Dispatch
		want       time.Duration
	}{
		"a crash":                 {nil, 90 * time.Second},
		"a lost connection":       {attempt("connection_lost"), 80 * time.Second},
		"the tool itself said so": {attempt(tool.CodeOutcomeUnknown), time.Minute},
	} {
		call := &pb.Call{Dispatches: c.dispatches, Timeout: durationpb.New(30 * time.Second)}
		if got := new(effect.Verify).TrustsNoFrom(call, effect.Claim{Since: since}).Sub(since); got != c.want {
			t.Errorf("after %s: %v, want %v", name, got, c.want)
		}
	}
}

func TestDelayCountsFromTheFunctionsEnd(t *testing.T) {
	end := now.Add(time.Hour)
	if got := new(effect.Verify).TrustsNoFrom(&pb.Call{}, effect.Claim{Since: now, Lingers: end}); !got.Equal(end.Add(time.Minute)) {
		t.Errorf("no is believed from %v", got)
	}
}
