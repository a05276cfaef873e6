package retryafter_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
)

func TestEveryFormIsRead(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		seconds, milliseconds string
		wait                  time.Duration
		said                  bool
	}{
		{"", "", 0, false},
		{"soon", "", 0, false},
		{"-1", "", 0, false},
		{"NaN", "", 0, false},
		{"0", "", 0, true},
		{"1.5", "", 1500 * time.Millisecond, true},
		{"1e300", "", 365 * 24 * time.Hour, true},
		{"Thu, 01 Jan 2026 00:02:00 GMT", "", 2 * time.Minute, true},
		{"Wed, 01 Jan 2025 00:00:00 GMT", "", 0, true},
		{"1", "250", 250 * time.Millisecond, true},
		{"1", "soon", time.Second, true},
	} {
		wait, said := retryafter.Read(http.Header{"Retry-After": {c.seconds}, "Retry-After-Ms": {c.milliseconds}}, now)
		if wait != c.wait || said != c.said {
			t.Errorf("%+v gave %v, %v", c, wait, said)
		}
	}
}
