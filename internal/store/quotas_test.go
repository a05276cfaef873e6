package store_test

import (
	"fmt"
	"sync"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestRacingCallersOnTwoSidecarsFillAQuotaExactly(t *testing.T) {
	t.Parallel()
	shared := st.OnPostgres(st.Database(t))
	config := st.Config("quotas: [{name: a, amount: args.n, max: 5, window: 1h}, {name: b, max: 1000, window: 1h}]\nlimits: {repeats: unlimited}")
	sidecars := []*st.Sidecar{st.Start(t, shared, config), st.Start(t, shared, config)}
	var callers sync.WaitGroup
	for i := range 32 {
		callers.Go(func() {
			for range 4 {
				sidecars[i%2].Execute("counter", fmt.Sprintf(`{"n": "0.1", "caller": %d}`, i), st.In(&pb.Session{Id: fmt.Sprint(i)}))
			}
		})
	}
	callers.Wait()
	st.Equal(t, "runs", sidecars[0].Runs("counter")+sidecars[1].Runs("counter"), 50)
}

func TestRacingCallersOnTwoSidecarsMakeANamedEffectOnce(t *testing.T) {
	t.Parallel()
	shared, config := st.OnPostgres(st.Database(t)), st.Config("tools: {counter: {effect_key: args.n}}")
	sidecars := []*st.Sidecar{st.Start(t, shared, config), st.Start(t, shared, config)}
	var callers sync.WaitGroup
	for i := range 32 {
		callers.Go(func() {
			st.Want(t, sidecars[i%2].Execute("counter", fmt.Sprintf(`{"n": %d}`, i/8), st.In(&pb.Session{Id: fmt.Sprint(i)})), tool.OK)
		})
	}
	callers.Wait()
	st.Equal(t, "runs", sidecars[0].Runs("counter")+sidecars[1].Runs("counter"), 4)
}
