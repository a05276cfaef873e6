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

func TestJudge(t *testing.T) {
	now := time.Unix(1_000_000, 0)
	lately, longAgo := now.Add(-time.Minute), now.Add(-time.Hour)
	key := tool.Key{Name: "k"}
	for name, c := range map[string]struct {
		earlier     effect.Unknown
		same, other effect.Action
	}{
		"unresolved":                  {effect.Unknown{Since: lately}, effect.Hold, effect.Hold},
		"unresolved for long":         {effect.Unknown{Since: longAgo}, effect.Hold, effect.Run},
		"applied, and not heard":      {effect.Unknown{Since: lately, Outcome: tool.Applied}, effect.Replay, effect.Hold},
		"applied long ago, unheard":   {effect.Unknown{Since: longAgo, Outcome: tool.Applied}, effect.Replay, effect.Run},
		"applied, and heard":          {effect.Unknown{Since: lately, Outcome: tool.Applied, Told: lately}, effect.Replay, effect.Run},
		"applied, and heard long ago": {effect.Unknown{Since: longAgo, Outcome: tool.Applied, Told: longAgo}, effect.Run, effect.Run},
		"not applied":                 {effect.Unknown{Since: lately, Outcome: tool.NotApplied, Settled: lately}, effect.RedoOnce, effect.Run},
		"not applied long ago":        {effect.Unknown{Outcome: tool.NotApplied, Settled: longAgo}, effect.Run, effect.Run},
		"the same, under this key":    {effect.Unknown{Outcome: tool.NotApplied, Settled: longAgo, Key: key}, effect.RedoOnce, effect.Run},
	} {
		c.earlier.Digest = "same"
		for digest, want := range map[string]effect.Action{"same": c.same, "other": c.other} {
			if got, _ := effect.Defaults().Judge([]effect.Unknown{c.earlier}, digest, key, now); got != want {
				t.Errorf("%s: the %s call gets action %d, want %d", name, digest, got, want)
			}
		}
	}
}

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
		if got := new(effect.Verify).TrustsNoFrom(call, since).Sub(since); got != c.want {
			t.Errorf("after %s: %v, want %v", name, got, c.want)
		}
	}
}
