package limit

import (
	"fmt"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Refusal words the excess for the model.
func (e *Excess) Refusal() *tool.Error {
	return tool.Deniedf(tool.RateLimit, tool.CodeRateLimited, "Rate limit exceeded (%d calls per %s). Try again in %v.",
		e.Limit, e.Per, (e.Within + time.Millisecond - 1).Truncate(time.Millisecond)).TryLater(e.Within)
}

// Refusal words the loop for the model.
func (l *Loop) Refusal() *tool.Error {
	how, wait := "in a row", ""
	if l.Cycle {
		how = "in a cycle of calls that brings nothing new"
	}
	if l.Read {
		wait = fmt.Sprintf(" If you expect the answer to change, wait at least %v between calls.", PollInterval)
	}
	return tool.Deniedf(tool.ResourceExhausted, tool.CodeLoopDetected,
		"This same call has had the same outcome %d times %s, which is the limit. Change course: use other arguments or another tool, or tell the user what is in the way.%s",
		l.Repeats, how, wait)
}

// CheckBudget refuses a call if the budget has none left.
func CheckBudget(b tool.Budget, used int) *tool.Error {
	if used < b.Calls {
		return nil
	}
	code, what := tool.CodeBudgetExhausted, "The call budget of this task is used up"
	switch {
	case b.Name == SessionBudget:
		code, what = tool.CodeSessionLimit, "Session tool limit reached"
	case strings.HasPrefix(b.Name, TurnBudget):
		code, what = tool.CodeTurnLimit, "Per-turn tool limit reached"
	}
	e := tool.Deniedf(tool.ResourceExhausted, code, "%s (%d calls). Call no more tools; answer with what you have.", what, b.Calls)
	e.Recoverable = false
	return e
}

// TooManyRunning refuses a call past in_flight.
func (s Settings) TooManyRunning() *tool.Error {
	return tool.Deniedf(tool.ResourceExhausted, tool.CodeOverloaded, "%d calls are running, which is the sidecar's limit. Try again shortly.", s.InFlight).TryLater(time.Second)
}

// NoMemory refuses a call past in_flight_mb.
func (s Settings) NoMemory() *tool.Error {
	return tool.Deniedf(tool.ResourceExhausted, tool.CodeOverloaded, "Large calls are using the %d MB that the sidecar has for them. Try again shortly.", s.InFlightMB).TryLater(time.Second)
}
