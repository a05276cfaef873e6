package crashtest

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const lease = time.Second

// These rounds each wait for a lease or for the database, so there are fewer of them.
func TestThreeSidecarsSurviveKillsPausesAndDatabaseRestarts(t *testing.T) {
	db := st.StartPostgres(t)
	h := newHarness(t, fmt.Sprintf("store: {url: %q, lease: %v}", db.URL, lease))
	states := []string{st.ShortDir(t), st.ShortDir(t), st.ShortDir(t)}
	// The first has a crash point in each of its lives, and the others are struck from outside.
	sidecars := []*st.Served{h.start(states[0], points[1]), h.start(states[1], ""), h.start(states[2], "")}
	for round := range max(*rounds/10, 6) {
		victim, work := sidecars[1+h.r.IntN(2)], h.plan(h.r)
		h.traffic(work, sidecars, 1+h.r.Int64N(int64(len(work)/2)), []func(){
			victim.Kill,
			func() {
				victim.Signal(syscall.SIGSTOP)
				time.Sleep(2 * lease) // The length of the pause. No check depends on it.
				victim.Signal(syscall.SIGCONT)
			},
			func() { db.Stop(); db.Start() },
		}[round%3])
		sidecars[0].Kill()
		sidecars[0] = h.start(states[0], points[round%len(points)])
		if i := slices.Index(sidecars, victim); round%3 == 0 {
			sidecars[i] = h.start(states[i], "")
		}
	}
	sidecars[0].Kill()
	last := sidecars[1]
	st.Eventually(t, "every op has a result that stands", func() bool {
		h.traffic(slices.DeleteFunc(slices.Clone(h.ops), func(o *op) bool { return o.settled }), []*st.Served{last}, 0, nil)
		return !slices.ContainsFunc(h.ops, func(o *op) bool { return !o.settled })
	})
	st.Eventually(t, "the dead sidecars' calls are closed", func() bool {
		return !slices.ContainsFunc(h.journal(last), func(c *pb.Call) bool { return c.GetResult().GetStatus() == tool.Open })
	})
	h.finish(last)
	for _, v := range h.violations {
		t.Error(v)
	}
}
