package breaker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
)

// Each script is a list of steps: "fail", "ok" and "neutral" are attempts that must be let through,
// "hold" is one that is not reported yet, "late" reports it as ok, "refused" is an attempt that must be
// refused, and "cool" lets the cooldown pass.
func TestCircuitOpensProbesAndCloses(t *testing.T) {
	settings := breaker.Settings{Failures: 2, Cooldown: time.Minute}
	outcomes := map[string]breaker.Outcome{"fail": breaker.Unreachable, "ok": breaker.Reached, "neutral": breaker.Neutral}
	for script, want := range map[string]string{
		"fail ok fail":                        "closed",
		"fail neutral fail refused":           "open",
		"fail fail cool":                      "half-open",
		"fail fail cool ok fail":              "closed",
		"fail fail cool fail refused":         "open",
		"fail fail cool neutral ok":           "closed",
		"fail fail cool hold refused late ok": "closed",
		"hold fail fail late refused":         "open",
	} {
		var (
			set  breaker.Set
			held breaker.Attempt
			now  = time.Unix(1, 0)
		)
		for step := range strings.FieldsSeq(script) {
			switch step {
			case "cool":
				now = now.Add(settings.Cooldown)
			case "late":
				held.Report(breaker.Reached, "", now)
			default:
				attempt, open := set.Try("a", settings, now)
				if (open != nil) != (step == "refused") {
					t.Fatalf("%s: at %s the circuit gave %v", script, step, open)
				}
				if step == "hold" {
					held = attempt
				} else {
					attempt.Report(outcomes[step], "", now)
				}
			}
		}
		if got := set.Upstreams(now)[0].Circuit; got != want {
			t.Errorf("%s: the circuit is %s, want %s", script, got, want)
		}
	}
}
