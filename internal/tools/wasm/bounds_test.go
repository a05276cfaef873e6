package wasm_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const unlimited = "limits: {per_second: unlimited, per_minute: unlimited, repeats: unlimited}\n"

func TestCallsThatWantAllTheMemoryTakeTurns(t *testing.T) {
	st.NotQuick(t, "compiles guests to WebAssembly")
	s := start(t, st.Config(unlimited+"wasm: {memory_mib: 32, total_memory_mib: 48}"))
	install(t, s, "bare", goProbe(t), "")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var calls sync.WaitGroup
	for n := range 16 {
		calls.Go(func() { st.Want(t, s.Execute("bare", op("hog", fmt.Sprint(n))), tool.Failed, "limit of 32 MiB") })
	}
	calls.Wait()
	runtime.ReadMemStats(&after)
	st.Equal(t, "guests' memory was copied on the heap", after.TotalAlloc-before.TotalAlloc > 16*32<<20, false)
	st.Want(t, s.Execute("bare", op("echo", "still here")), tool.OK)
}

// BenchmarkReadBesideLoopingGuests gives the median time of a read while sixteen guests loop.
func BenchmarkReadBesideLoopingGuests(b *testing.B) {
	s := start(b, st.Config(unlimited))
	install(b, s, "bare", goProbe(b), "")
	ctx, stop := context.WithCancel(b.Context())
	var loops sync.WaitGroup
	for n := range 16 {
		loops.Go(func() { _, _ = s.Client.ExecuteTool(ctx, st.Request("bare", op("loop", fmt.Sprint(n)))) })
	}
	time.Sleep(time.Second)
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		st.Want(b, s.Execute("echo", "{}"), tool.OK)
		times = append(times, time.Since(start))
	}
	stop()
	loops.Wait()
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
}
