package retry_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/retry"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestOnlyWhatPassesWithTimeAndIsSafeIsRepeatable(t *testing.T) {
	read, write, idempotent := tool.Spec{ReadOnly: true}, tool.Spec{}, tool.Spec{Idempotent: true}
	for name, c := range map[string]struct {
		spec             tool.Spec
		e                tool.Error
		remembered, want bool
	}{
		"a read that lost its answer":      {read, tool.Error{Category: tool.Timeout}, false, true},
		"a read that will fail again":      {read, tool.Error{Category: tool.ExecutionError}, false, false},
		"a read whose tool says no":        {read, tool.Error{Category: tool.Network, Final: true}, false, false},
		"a write that lost its answer":     {write, tool.Error{Category: tool.Network}, false, false},
		"the same, deduplicated":           {write, tool.Error{Category: tool.Network}, true, true},
		"the same, idempotent":             {idempotent, tool.Error{Category: tool.Network}, false, true},
		"a write that never arrived":       {write, tool.Error{Category: tool.Network, Delivery: tool.Unsent}, false, true},
		"a write that was declined":        {write, tool.Error{Category: tool.Unavailable, Delivery: tool.Declined}, false, false},
		"the same, on its tool's word":     {write, tool.Error{Category: tool.RateLimit, Delivery: tool.Declined, Retryable: true}, false, true},
		"a write that is known to be done": {write, tool.Error{Category: tool.Network, Delivery: tool.Acted}, true, false},
	} {
		c.spec.Deduplicates = time.Hour
		tries, after := retry.Tries{Call: &tool.Call{Spec: &c.spec}, First: time.Now()}, 2*time.Hour
		if c.remembered {
			after = time.Minute
		}
		if got := tries.Repeatable(&c.e, tries.First.Add(after)); got != c.want {
			t.Errorf("%s: repeatable is %t", name, got)
		}
	}
}

func TestWaitGrowsAndIsNeverLessThanWasAsked(t *testing.T) {
	for _, c := range []struct {
		impatient   bool
		attempt     int
		asked, want time.Duration
		bearable    bool
	}{
		{false, 1, 0, 200 * time.Millisecond, true},
		{false, 3, 0, 800 * time.Millisecond, true},
		{false, 9, 0, 5 * time.Second, true},
		{false, 1, time.Minute, time.Minute, true},
		{true, 1, time.Minute, time.Minute, false},
		{false, 1, time.Hour, time.Hour, false},
	} {
		policy := retry.For(&tool.Call{Spec: &tool.Spec{}}, tool.Retry{Impatient: c.impatient})
		if wait, bearable := policy.Wait(c.attempt, c.asked, 0); wait != c.want || bearable != c.bearable {
			t.Errorf("%+v: %v, %t", c, wait, bearable)
		}
	}
}

func TestProgressExtendsAnAttemptUpToItsCeiling(t *testing.T) {
	for kind, want := range map[tool.SourceKind]time.Duration{tool.MCP: tool.MaxTimeouts * time.Minute, tool.Builtin: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, alive, cancel := retry.Bound(t.Context(), &tool.Call{Spec: &tool.Spec{Kind: kind}, AttemptTimeout: time.Minute}, time.Hour)
			defer cancel()
			for ctx.Err() == nil {
				alive()
				select {
				case <-time.After(45 * time.Second):
				case <-ctx.Done():
				}
			}
			if got := time.Since(start); got != want {
				t.Errorf("an attempt of %s lasted %v, want %v", kind, got, want)
			}
		})
	}
}
