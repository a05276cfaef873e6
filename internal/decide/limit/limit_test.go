package limit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
)

func TestIdleSessionsLeaveMemoryAndBusyOnesKeepTheirWindow(t *testing.T) {
	var sessions limit.Sessions
	limits, now := limit.Settings{PerSecond: 100, PerMinute: 1}, time.Unix(1e9, 0)
	for i := range 1000 {
		sessions.TakeRate(fmt.Sprint(i), limits, now)
	}
	for range 40 {
		if now = now.Add(59 * time.Second); sessions.TakeRate("busy", limits, now) != nil {
			t.Fatal("a call in a new minute was refused")
		}
		if now = now.Add(time.Second); sessions.TakeRate("busy", limits, now) == nil {
			t.Fatal("a second call in one minute was allowed")
		}
	}
	if sessions.Len() != 1 {
		t.Errorf("%d sessions are in memory, want 1", sessions.Len())
	}
}
