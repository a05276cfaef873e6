package bench

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// BenchmarkPeakMemory sends large calls all at once. Each must get a result.
func BenchmarkPeakMemory(b *testing.B) {
	for name, c := range map[string]struct {
		callers   int
		arguments string
	}{
		"text":  {100, `{"message":"a","b":"` + strings.Repeat("x", 8_000_000) + `"}`},
		"zeros": {10, `{"message":"a","b":[` + strings.Repeat("0,", 3_900_000) + `0]}`},
	} {
		b.Run(name, func(b *testing.B) {
			s := startSidecar(b, st.ShortDir(b), "")
			var (
				all sync.WaitGroup
				ran atomic.Int64
			)
			for i := range c.callers {
				client := pb.NewSidecarServiceClient(st.Dial(b, s.Address, ""))
				all.Go(func() {
					response, err := client.ExecuteTool(b.Context(), st.Request("mcp__echo__write", c.arguments, st.Key("k"), st.In(&pb.Session{Id: fmt.Sprint(i), Principal: fmt.Sprint(i)})))
					if r := response.GetResult(); r.GetStatus() == tool.OK {
						ran.Add(1)
					} else if r.GetError().GetCode() != "overloaded" {
						b.Error(err, r.GetText())
					}
				})
			}
			all.Wait()
			report(b, map[string]float64{"ran": float64(ran.Load()), "peak-MB": memoryMB(b, s.Cmd.Process.Pid, "VmHWM")})
		})
	}
}
