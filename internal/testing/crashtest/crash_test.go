package crashtest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/crashpoint"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

var (
	rounds = flag.Int("rounds", 24, "how often to kill the sidecar")
	seed   = flag.Uint64("seed", 1, "the seed of the traffic and of the moments to kill at")
)

// An empty point stands for a kill from outside, at a random moment.
var points = []crashpoint.Point{"", crashpoint.AfterAccept, crashpoint.BeforeIntent, "", crashpoint.AfterIntent, crashpoint.BeforeResult, "", crashpoint.AfterResult}

const policy = `
limits: {per_second: unlimited, repeats: unlimited}
effects: {hold_repeats: false} # The keys alone must do it.
policy: {default: allow, rules: [{tools: [mcp__test__forbidden], decision: deny}]}
`

type harness struct {
	*history
	t                 *testing.T
	r                 *rand.Rand
	config, workspace string
	ledger            st.Ledger
	// flags are those that the sidecar is built with.
	flags []string
}

func newHarness(t *testing.T, config string, flags ...string) *harness {
	server, ledger := st.TestServer(t)
	return &harness{
		history: newHistory(), t: t, r: rand.New(rand.NewPCG(*seed, 0)), ledger: ledger, flags: append(flags, "-tags=crashpoints"),
		config: st.WriteFile(t, "sidecar.yaml", server+policy+config), workspace: t.TempDir(),
	}
}

func (h *harness) start(state string, point crashpoint.Point) *st.Served {
	cmd := exec.Command(st.Build(h.t, "./cmd/sidecar", h.flags...), "serve", "--config", h.config, "--workspace", h.workspace, "--state-dir", state) //nolint:noctx // Serve stops it.
	cmd.Env = append(os.Environ(), fmt.Sprintf("SIDECAR_CRASH_AT=%s:%d", point, 1+h.r.IntN(12)))
	return st.Serve(h.t, cmd, state)
}

// traffic sends the work from eight callers, and calls strike once that many have had an answer.
func (h *harness) traffic(work []*op, sidecars []*st.Served, after int64, strike func()) {
	var (
		next, answered atomic.Int64
		callers        sync.WaitGroup
		salt           = h.r.Uint64()
	)
	for range 8 {
		callers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(work)); i = next.Add(1) - 1 {
				// An error means that the sidecar is dead. The op stays unsettled and is sent again.
				_ = h.send(h.t.Context(), sidecars[int(i)%len(sidecars)].Client, work[i], salt+uint64(i))
				if answered.Add(1) == after {
					strike()
				}
			}
		})
	}
	callers.Wait()
}

// finish sends everything once more, and audits.
func (h *harness) finish(s *st.Served) {
	h.traffic(h.ops, []*st.Served{s}, 0, nil)
	for _, o := range h.ops {
		if !o.settled {
			h.violate("%s: the call never got a result that stands", o.key)
		}
	}
	effects := h.ledger.Effects()
	unknown := h.audit(effects, h.journal(s))
	h.t.Logf("seed %d: %d keys, %d effects, %d outcomes unknown, %d violations", *seed, len(h.ops), len(effects), unknown, len(h.violations))
}

func (h *harness) journal(s *st.Served) (journal []*pb.Call) {
	request := &pb.ListCallsRequest{PageSize: 1000}
	for more := true; more; more = request.GetPageToken() != "" {
		page, err := s.Client.ListCalls(h.t.Context(), request)
		st.Must(h.t, err)
		journal, request.PageToken = append(journal, page.GetCalls()...), page.GetNextPageToken()
	}
	return journal
}

func (h *harness) run(rounds int, points []crashpoint.Point) {
	state := st.ShortDir(h.t)
	for round := range rounds {
		point := points[round%len(points)]
		s, work := h.start(state, point), h.plan(h.r)
		after := int64(0)
		if point == "" {
			after = 1 + h.r.Int64N(int64(len(work)))
		}
		h.traffic(work, []*st.Served{s}, after, s.Kill)
		s.Kill()
		h.crashed()
	}
	h.finish(h.start(state, ""))
}

func TestNoCrashRepeatsAnEffectOrLosesAResult(t *testing.T) {
	st.NotQuick(t, "compiles a sidecar with crash points")
	h := newHarness(t, "")
	h.run(*rounds, points)
	for _, v := range h.violations {
		t.Error(v)
	}
}

func TestHarnessFailsWithoutTheIntentRecord(t *testing.T) {
	st.NotQuick(t, "compiles a sidecar with crash points")
	h := newHarness(t, "", withoutIntents(t))
	h.run(8, []crashpoint.Point{crashpoint.BeforeResult})
	if all := strings.Join(h.violations, "\n"); !strings.Contains(all, "a key has two effects") {
		t.Fatalf("the harness saw no repeated effect, only: %s", all)
	}
}
