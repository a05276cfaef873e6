// Package limit bounds how much and how fast each session calls, and spots a session that is stuck
// in a loop.
package limit

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "limits" block. All but InFlight and InFlightMB hold for each session.
type Settings struct {
	// PerTurn is 120 where it is left out, and then does not count the calls of a script.
	PerTurn    *tool.Limit `yaml:"per_turn"`
	PerSession tool.Limit  `yaml:"per_session"`
	PerSecond  tool.Limit  `yaml:"per_second"`
	PerMinute  tool.Limit  `yaml:"per_minute"`
	Repeats    tool.Limit  `yaml:"repeats"`
	// InFlight is how many calls may run at once in the whole sidecar.
	InFlight int `yaml:"in_flight"`
	// InFlightMB is how much memory the large calls in the whole sidecar may take at once.
	InFlightMB int `yaml:"in_flight_mb"`
}

const defaultPerTurn tool.Limit = 120

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{PerSession: tool.Unlimited, PerSecond: 100, PerMinute: tool.Unlimited, Repeats: 8, InFlight: 1024, InFlightMB: 256}
}

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.InFlight < 1 || s.InFlightMB < 1 {
		return errors.New("in_flight and in_flight_mb must be more than 0")
	}
	return nil
}

// The names of a session's own budgets. A turn's name is followed by its id.
const (
	SessionBudget = "session"
	TurnBudget    = "turn:"
)

// Budgets lists what a call is charged to.
func (s Settings) Budgets(call *tool.Request) (budgets []tool.Budget) {
	if call.Budget != nil {
		return []tool.Budget{{Name: "own:" + call.Budget.Name, Calls: call.Budget.Calls}}
	}
	session := &call.Session
	if s.PerSession != tool.Unlimited {
		budgets = append(budgets, tool.Budget{Name: SessionBudget, Calls: int(s.PerSession)})
	}
	perTurn := *cmp.Or(s.PerTurn, new(defaultPerTurn))
	if perTurn != tool.Unlimited && session.Turn != "" && (s.PerTurn != nil || !call.Scripted) {
		budgets = append(budgets, tool.Budget{Name: TurnBudget + session.Turn, Calls: int(perTurn)})
	}
	return budgets
}

const (
	// A session's window, and its streak, stay in memory for at least this long after its last call.
	windowTime = time.Minute
	streakTime = 15 * time.Minute
	// maxSessions is how many do at most.
	maxSessions = 200_000
)

// Sessions holds the rate windows and loop counts of the sessions that called lately.
// The zero value is ready for concurrent use.
type Sessions struct {
	mu      sync.Mutex
	windows recent[window]
	streaks recent[streak]
}

// window holds the times of a session's latest calls, oldest first.
type window struct{ starts []time.Time }

// recent forgets what has not been used for a time, or for longest if it is full.
type recent[T any] struct {
	all *simplelru.LRU[string, *used[T]]
}

type used[T any] struct {
	value T
	at    time.Time
}

func (r *recent[T]) get(id string, now time.Time, keep time.Duration) *T {
	if r.all == nil {
		r.all, _ = simplelru.NewLRU[string, *used[T]](maxSessions, nil) // The size is positive.
	}
	for _, oldest, ok := r.all.GetOldest(); ok && now.Sub(oldest.at) > keep; _, oldest, ok = r.all.GetOldest() {
		r.all.RemoveOldest()
	}
	found, ok := r.all.Get(id)
	if !ok {
		found = new(used[T])
		r.all.Add(id, found)
	}
	if now.After(found.at) {
		found.at = now
	}
	return &found.value
}

func (r *recent[T]) len() int {
	if r.all == nil {
		return 0
	}
	return r.all.Len()
}

// Len is the number of sessions in memory.
func (s *Sessions) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.windows.len(), s.streaks.len())
}

// Excess says which rate a call would exceed, and when it no longer would.
type Excess struct {
	Limit  tool.Limit
	Per    string
	Within time.Duration
}

// CheckRate returns nil if the session may start a call now.
func (s *Sessions) CheckRate(id string, limits Settings, now time.Time) *Excess {
	return s.rate(id, limits, now, false)
}

// TakeRate is CheckRate, and counts the call if it may start.
func (s *Sessions) TakeRate(id string, limits Settings, now time.Time) *Excess {
	return s.rate(id, limits, now, true)
}

func (s *Sessions) rate(id string, limits Settings, now time.Time, take bool) (excess *Excess) {
	if limits.PerSecond == tool.Unlimited && limits.PerMinute == tool.Unlimited {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sess, longest := s.windows.get(id, now, windowTime), time.Second
	for _, w := range [...]Excess{{limits.PerSecond, "second", time.Second}, {limits.PerMinute, "minute", time.Minute}} {
		if w.Limit == tool.Unlimited {
			continue
		}
		longest = w.Within
		if len(sess.starts) < int(w.Limit) {
			continue
		}
		if w.Limit > 0 {
			w.Within -= now.Sub(sess.starts[len(sess.starts)-int(w.Limit)])
		}
		if w.Within > 0 && (excess == nil || w.Within > excess.Within) {
			excess = new(w)
		}
	}
	for len(sess.starts) > 0 && now.Sub(sess.starts[0]) >= longest {
		sess.starts = sess.starts[1:]
	}
	if excess == nil && take {
		sess.starts = append(sess.starts, now)
	}
	return excess
}

// ReturnRate takes back what TakeRate counted at that time, for a call that did not start after all.
func (s *Sessions) ReturnRate(id string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sess := s.windows.get(id, at, windowTime)
	if i := slices.IndexFunc(sess.starts, at.Equal); i >= 0 {
		sess.starts = slices.Delete(sess.starts, i, i+1)
	}
}
