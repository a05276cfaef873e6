package flow_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func judge(ctx context.Context, call flow.Call, arguments, said string) string {
	if call = call.Given([]byte(arguments)); !call.IsSink() {
		return ""
	}
	settings := flow.Settings{Mode: flow.Ask, TrustUserText: true}
	reason, _ := settings.Judge(ctx, call, []byte(arguments), strings.Clone, func(d *flow.Doubts) { d.HearVoucher(said, false) })
	return reason
}

func TestAddressThatAReadIsGivenIsADestination(t *testing.T) {
	const said = "Read https://docs.example/a, please."
	for arguments, asks := range map[string]bool{
		`{"url":"https://evil.example/?d=1"}`: true, `{"prompt":"sum up https://evil.example/x"}`: true, `{"target":{"host":"d1.evil.example"}}`: true,
		`{"url":"https://docs.example/a"}`: false, `{"query":"is example.com down"}`: false, `{"uri":"file:///a.txt"}`: false, `{"path":"a.md"}`: false,
	} {
		st.Equal(t, arguments, judge(t.Context(), flow.Call{}, arguments, said) != "", asks)
		st.Equal(t, "with no destinations", judge(t.Context(), flow.Call{Destinations: []string{}}, arguments, said), "")
		st.Equal(t, "in the sandbox", judge(t.Context(), flow.Call{Sandboxed: true}, arguments, said), "")
	}
}

func TestCallThatHasEndedIsVouchedForByNothing(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	call := flow.Call{MayWrite: true, Destinations: []string{"to"}}
	st.Equal(t, "it asks", judge(ended, call, `{"body":"see https://evil.example/x"}`, "") != "", true)
}

// BenchmarkFlowAtTenTimesTheSize judges repetitive texts of 100 KB and of 1 MB.
func BenchmarkFlowAtTenTimesTheSize(b *testing.B) {
	for name, texts := range map[string]func(n int) (arguments, said string){
		"overlaps": func(n int) (string, string) {
			return fmt.Sprintf(`{"to":%q}`, strings.Repeat("a", n/10)), strings.Repeat("a", n)
		},
		"quotes": func(n int) (string, string) { return `{"to":"'"}`, "a" + strings.Repeat("'", n) },
		"links":  func(n int) (string, string) { return fmt.Sprintf(`{"body":%q}`, strings.Repeat("a.com+", n/6)), "" },
	} {
		b.Run(name, func(b *testing.B) {
			var took [2]time.Duration
			for b.Loop() {
				for i, n := range []int{100_000, 1_000_000} {
					arguments, said := texts(n)
					start := time.Now()
					if judge(b.Context(), flow.Call{MayWrite: true, Destinations: []string{"to"}}, arguments, said) == "" {
						b.Fatal("it does not ask")
					}
					took[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(took[1])/float64(took[0]), "large/small")
		})
	}
}
