// Package effect decides whether a call would repeat an earlier one, what a failure says of a write's
// effect, and when an outcome that is in doubt may be settled.
package effect

import (
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "effects" block.
type Settings struct {
	// HoldRepeats, if true, holds repeats in every session. If false, it holds them only in those that ask for
	// it. Left out, it holds them unless the session says false.
	HoldRepeats *bool `yaml:"hold_repeats" empty:"refused"`
	// Hold is how long those holds last that do not wait for somebody to settle a call.
	Hold time.Duration `yaml:"hold"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{Hold: 10 * time.Minute} }

// Holds reports whether repeats are held in a session.
func (s Settings) Holds(session *tool.Session) bool {
	switch {
	case s.HoldRepeats != nil && *s.HoldRepeats:
		return true
	case session.HoldRepeats != nil:
		return *session.HoldRepeats
	}
	return s.HoldRepeats == nil
}

// DefaultWindow is how long an effect key holds where the operator has not said.
const DefaultWindow = 24 * time.Hour

// Names are what a call lays claim to. All but a key's Position are keyed digests, and one that
// is empty claims nothing.
type Names struct {
	Session, Principal string
	Key                Key
	// Message stands for the identity within one model message, and Slot for the call's place there.
	Message, Slot string
	// Identity stands for the principal, the tool and the meaning of the arguments.
	Identity string
	// Asked is the identity that the model sent, where an approver has edited the call.
	Asked string
	// Tool stands for the tool and its target. A write that is safe to repeat has none.
	Tool string
	// Effect stands for the tool and the value of its effect key.
	Effect string
}

// Key is a claim on an idempotency key.
type Key struct {
	// Name stands for the session and the key that the caller sent, and Position is the place under that.
	Name, Position string
	// Request stands for the call as it was sent, and Root for the batch or parent that was sent under Name.
	Request, Root string
}

// State is what is known of a call that holds claims. The store keeps these numbers.
type State int

// The states. The zero value holds the most.
const (
	// Unknown lost its answer.
	Unknown State = iota
	// MayHaveActed failed in a way that does not say.
	MayHaveActed
	Running
	TookEffect
	// DidNotAct is also the end of every read.
	DidNotAct
	// NotApplied was in doubt, and has been settled as having changed nothing.
	NotApplied
	// Closed is no call, but a key that an interrupt has closed.
	Closed
	// Asking was answered RUNNING before it began.
	Asking
	// Unsaved has ended, and its result is only in memory.
	Unsaved
)

// InDoubt reports whether the call waits to be settled.
func (s State) InDoubt() bool { return s == Unknown || s == MayHaveActed }

// Caller says where a call's result stands with whoever made the call. The store keeps these numbers.
type Caller int

const (
	// Unheard has gone, or was given a result that does not say that the call took effect.
	Unheard Caller = iota
	// Waiting is still connected, and has not been sent the result.
	Waiting
	// Script is a script that has not finished.
	Script
	// Heard was sent the result while it was connected.
	Heard
	// Reported is a script that has failed, and whose own caller has heard what it did.
	Reported
	// Silent was Waiting at another sidecar, which has given no sign of life since the new call arrived. It is never stored.
	Silent
)

// IsScript reports whether the call's session gets its result again, until a script with that call has finished.
func (c Caller) IsScript() bool { return c == Script || c == Reported }

// A Claim is an earlier call, as the ledger has it.
type Claim struct {
	ID tool.ExecutionID
	Names
	State  State
	Caller Caller
	// EffectID is the one that it was sent with, first at Began.
	EffectID string
	Began    time.Time
	// Since is when it came into its state, and Window how long its effect key holds from then.
	Since  time.Time
	Window time.Duration
	// Collected is when somebody first got a result that its own caller had not heard.
	Collected time.Time
	// Lingers is the time until which its function is known to have run on after the call had ended.
	Lingers time.Time
	// Yielded says that its caller was told RUNNING.
	Yielded bool
	// Listed says that it is shown to the operator as waiting to be settled.
	Listed bool
	// Followed says that its session has made a later write of its tool. MovedOn says that the session has
	// since succeeded with a write that could be held.
	Followed, MovedOn bool
}

// Call is a new call, as far as it can repeat another.
type Call struct {
	ID tool.ExecutionID
	Names
	Arrived time.Time
	// Above holds the calls whose tools made this one. It is their work, and no repeat of them.
	Above []tool.ExecutionID
	// Old holds the names under which earlier releases would have stored it.
	Old []Names
	// Holds says that its session holds repeats.
	Holds bool
	// Named says that it has a principal, and Shared that strangers may meet in its session.
	Named, Shared bool
	// Copy says that an earlier call of its message is known to be the same.
	Copy bool
	// Twin says that it has waited for the same call, which succeeded.
	Twin bool
	// MayYield says that it can be answered RUNNING, and Yielded that it has been.
	MayYield, Yielded bool
	// Verifiable says that its tool has a "verify".
	Verifiable bool
	// Deduplicates is how long its service remembers an effect id, and Window how long its effect key holds.
	Deduplicates, Window time.Duration
	// Writes says that it may change something, and Scripted that a script makes it.
	Writes, Scripted bool
}

// Describe fills in what follows from a write's own request and tool.
func (s Settings) Describe(c *Call, write *tool.Call) {
	c.Holds, c.Named, c.Shared = s.Holds(&write.Session), write.Session.Principal != "", write.Session.Shared()
	c.Copy, c.Scripted, c.Deduplicates = write.Duplicate && canBeCopy(write), write.Scripted, write.Deduplicates()
}

// Caller is where the call's result stands while it runs. Nobody need hear of a read, unless that was told to wait for it.
func (c Call) Caller() Caller {
	switch {
	case c.Scripted && c.Held():
		return Script
	case c.Writes || c.Yielded:
		return Waiting
	}
	return Heard
}

// Held reports whether the call is held where it may repeat an earlier one.
func (c Call) Held() bool { return c.Holds && c.Tool != "" }

// OfTries gives the state of a write whose tries have all failed. The try that may have done the most decides.
func OfTries(tries []tool.Dispatch) State {
	state := DidNotAct
	for _, try := range tries {
		switch e := try.Error; {
		case e.Retryable:
		case e.Delivery == tool.Acted:
			return TookEffect
		case e.Delivery == tool.Lost:
			state = Unknown
		case e.Delivery == tool.Answered:
			state = min(state, MayHaveActed)
		}
	}
	return state
}
