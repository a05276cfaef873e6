// Package effect decides whether a write would repeat an earlier one, and when an unknown outcome may
// be settled.
package effect

import (
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "effects" block.
type Settings struct {
	// HoldRepeats holds repeats in every session, and not only in those that ask for it.
	HoldRepeats bool `yaml:"hold_repeats" empty:"refused"`
	// Hold is how long a tool's calls with other arguments are held after an unknown outcome.
	Hold time.Duration `yaml:"hold"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{Hold: 10 * time.Minute} }

// DefaultWindow is how long an effect key holds where the operator has not said.
const DefaultWindow = 24 * time.Hour

// Unknown is an earlier call of the same session and tool that ended with its outcome unknown.
type Unknown struct {
	ID tool.ExecutionID
	// Digest identifies its tool and repaired arguments.
	Digest string
	Key    tool.Key
	Since  time.Time
	// Outcome and Settled are set once it is settled, and Told once the session has heard that it was applied.
	Outcome       tool.Outcome
	Settled, Told time.Time
}

// Action is what becomes of a write because of an earlier unknown.
type Action int

const (
	// Hold refuses the call.
	Hold Action = iota
	// Replay answers it with the earlier call's result.
	Replay
	// RedoOnce lets it run, unless the earlier call has been done again since.
	RedoOnce
	// Run leaves it alone.
	Run
)

// Judge gives the action for a write with this digest and key, and the unknown that causes it.
func (s Settings) Judge(unknowns []Unknown, digest string, key tool.Key, now time.Time) (action Action, cause Unknown) {
	action = Run
	for _, u := range unknowns {
		// The very call that was applied is answered, whatever else holds its tool.
		next := s.judge(u, digest, key, now)
		if next == Replay {
			return Replay, u
		}
		if next < action || next == Hold && u.Digest == digest {
			action, cause = next, u
		}
	}
	return action, cause
}

func (s Settings) judge(u Unknown, digest string, key tool.Key, now time.Time) Action {
	same := u.Digest == digest
	recent := func(t time.Time) bool { return now.Sub(t) < s.Hold }
	// A model that has not heard that its call took effect may still reword it.
	inDoubt := u.Outcome == tool.Unresolved || u.Outcome == tool.Applied && u.Told.IsZero()
	switch {
	case same && u.Outcome == tool.Applied && (inDoubt || recent(u.Told)):
		return Replay
	case inDoubt && (same || recent(u.Since)):
		return Hold
	case same && u.Outcome == tool.NotApplied && (recent(u.Settled) || !key.IsZero() && key == u.Key):
		return RedoOnce
	}
	return Run
}
