package bench

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// medians gives each work's median time in microseconds. They take turns, and the first round warms up.
func medians(b *testing.B, rounds, each int, works ...work) []float64 {
	times := make([][]float64, len(works))
	for round := range rounds + 1 {
		for i, w := range works {
			for range each {
				start := time.Now()
				st.Must(b, w())
				if round > 0 {
					times[i] = append(times[i], float64(time.Since(start).Nanoseconds())/1e3)
				}
			}
		}
	}
	return eachMedian(times)
}

func eachMedian(series [][]float64) (out []float64) {
	for _, values := range series {
		out = append(out, median(values))
	}
	return out
}

// load does the work from many callers for a time, and gives the rate per second.
func load(b *testing.B, callers int, d time.Duration, w work) float64 {
	var (
		done  atomic.Int64
		all   sync.WaitGroup
		start = time.Now()
	)
	for range callers {
		all.Go(func() {
			for ; time.Since(start) < d; done.Add(1) {
				if err := w(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return float64(done.Load()) / time.Since(start).Seconds()
}

// rates gives each work's median rate with 32 callers, over seven turns of a second.
func rates(b *testing.B, works ...work) []float64 {
	series := make([][]float64, len(works))
	for range 7 {
		for i, w := range works {
			series[i] = append(series[i], load(b, 32, time.Second, w))
		}
	}
	return eachMedian(series)
}

func residentMB(b *testing.B, pid int) float64 { return memoryMB(b, pid, "VmRSS") }

// memoryMB reads a figure of a process's memory. It needs Linux.
func memoryMB(b *testing.B, pid int, figure string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	st.Must(b, err)
	kB, err := strconv.ParseFloat(string(regexp.MustCompile(figure + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	st.Must(b, err)
	return kB * 1024 / 1e6
}

// report shows the figures in place of the time of one iteration.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
