package limit

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxCycle is the most different calls in a cycle that is detected.
	maxCycle = 32
	// PollInterval is how long after its last answer a read-only call is a poll and no repeat.
	PollInterval = 2 * time.Second
)

// An Outcome is what became of a call.
type Outcome struct {
	// Call and Result are digests.
	Call, Result uint64
	// Limit is the tool's own limit, if it has one.
	Limit *tool.Limit
	// Read says that the call ran, and only read.
	Read bool
}

// A streak holds a session's latest different calls, oldest first. It ignores their order, which
// varies between the rounds of a batch that runs at once.
type streak struct{ repeats []repeat }

type repeat struct {
	Outcome
	last time.Time
	// count is how often the call was made since the session last learned anything new.
	count int
}

func (s *streak) index(call uint64) int {
	return slices.IndexFunc(s.repeats, func(r repeat) bool { return r.Call == call })
}

func (r *repeat) isPoll(now time.Time) bool { return r.Read && now.Sub(r.last) >= PollInterval }

func (r *repeat) spent(limit tool.Limit) bool {
	if r.Limit != nil {
		limit = *r.Limit
	}
	return limit != tool.Unlimited && r.count > 0 && r.count >= int(limit)
}

// A Loop is why a call may not be repeated.
type Loop struct {
	Repeats int
	// Cycle says that other calls came in between, and Read that waiting would help.
	Cycle, Read bool
}

// Looping returns nil unless the call has had the same outcome as often as is allowed, with nothing
// new in between.
func (s *Sessions) Looping(id string, call uint64, limit tool.Limit, now time.Time) *Loop {
	s.mu.Lock()
	defer s.mu.Unlock()
	run := s.streaks.get(id, now, streakTime)
	i := run.index(call)
	if i < 0 || !run.repeats[i].spent(limit) || run.repeats[i].isPoll(now) {
		return nil
	}
	cycle := slices.ContainsFunc(run.repeats, func(r repeat) bool { return r.Call != call && r.count > 1 })
	return &Loop{Repeats: run.repeats[i].count, Cycle: cycle, Read: run.repeats[i].Read}
}

// Observe counts an outcome. One that is new starts every count again, as does a call from outside a
// loop that was stopped.
func (s *Sessions) Observe(id string, o Outcome, limit tool.Limit, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	run := s.streaks.get(id, now, streakTime)
	var before repeat
	i := run.index(o.Call)
	if i >= 0 {
		before = run.repeats[i]
		run.repeats = slices.Delete(run.repeats, i, i+1)
	} else if len(run.repeats) == maxCycle {
		run.repeats = slices.Delete(run.repeats, 0, 1)
	}
	changedCourse := before.count == 0 && slices.ContainsFunc(run.repeats, func(r repeat) bool { return r.count > 1 && r.spent(limit) })
	if i < 0 || before.Result != o.Result || changedCourse {
		before.count = 0
		for j := range run.repeats {
			run.repeats[j].count = 0
		}
	}
	if before.isPoll(now) {
		before.count = 0
	}
	run.repeats = append(run.repeats, repeat{o, now, before.count + 1})
}

var seed = maphash.MakeSeed()

// Hash digests the parts for an Outcome. It holds only within one process.
func Hash(parts ...string) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, part := range parts {
		h.WriteString(part)
		h.WriteByte(0)
	}
	return h.Sum64()
}

// HashResult digests a result for an Outcome. It reports false for one that does not count towards a loop, since
// the model was told to wait or to try again.
func HashResult(r *tool.Result) (uint64, bool) {
	switch e := r.Error; {
	case r.Status == tool.ApprovalRequired, r.Status == tool.Skipped, r.Status == tool.Running, r.Status == tool.Refused && e.Retryable:
		return 0, false
	case r.Gist != "":
		return Hash(r.Gist), true
	case e != nil:
		return Hash(e.Code, e.Message, r.Text, string(r.JSON)), true
	}
	sum := Hash(r.Text, string(r.JSON))
	for _, part := range r.Content {
		sum = sum*31 + maphash.Bytes(seed, part.Data) + Hash(part.Text, part.URI)
	}
	return sum, true
}
