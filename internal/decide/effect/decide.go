package effect

import (
	"slices"
	"time"
)

// Action is what becomes of a call because of an earlier one.
type Action int

// The actions. Those before Replay refuse, and so does the zero value.
const (
	// Hold refuses the call, since the earlier one may have done its work.
	Hold Action = iota
	// Exists refuses it, since the earlier one has its effect.
	Exists
	// Duplicate refuses it as a copy.
	Duplicate
	// Unsure refuses it, since the store does not yet have the earlier one's result.
	Unsure
	// KeyReused and KeyClosed refuse it for its idempotency key.
	KeyReused
	KeyClosed
	// Overtaken fails it: it was not applied, and a later write may have done its work.
	Overtaken
	// Replay answers it with the earlier result.
	Replay
	// Join answers it with the earlier result, once there is one.
	Join
	// Wait decides again once the earlier call has ended.
	Wait
	// Poll decides again in a moment, since it is not yet known whether the earlier call's caller is still there.
	Poll
	// Resume runs it under the earlier call's effect id, which its service has not forgotten.
	Resume
	// Recheck runs it only if its effect is not found.
	Recheck
	// Run leaves it alone.
	Run
)

// precedence says which action wins where a call meets several claims. The very call that took effect is
// answered, whatever else holds its tool.
var precedence = []Action{Replay, Join, Duplicate, Exists, Unsure, Wait, Poll, Resume, Hold, Recheck, Run}

// A Verdict is an action and its reason.
type Verdict struct {
	Action Action
	// Cause is the earlier call, if there is one.
	Cause Claim
	// Until is when a Hold ends by itself, or zero.
	Until time.Time
}

// deliveryTime is how long a result may be on its way to a caller that waits, before it counts as unheard.
const deliveryTime = 5 * time.Second

// Decide gives the verdict on a call, from the claims that it meets.
func (s Settings) Decide(call Call, earlier []Claim, now time.Time) Verdict {
	v := byKey(call, earlier)
	switch {
	case v.Action == Replay && call.resumes(v.Cause, now):
		// It goes on, since another call may have resumed it already.
	case v.Action != Run:
		return v
	case call.Copy && call.Holds:
		return Verdict{Action: Duplicate}
	}
	best := Verdict{Action: Run}
	if v.Action == Replay {
		best = Verdict{Action: Resume, Cause: v.Cause}
	}
	for _, c := range earlier {
		if c.ID == call.ID || c.State == Closed || slices.Contains(call.Above, c.ID) {
			continue
		}
		for _, next := range [...]Verdict{byMessage(call, c), byEffect(call, c, now), s.byIdentity(call, c, now), s.byTool(call, c, now)} {
			if next.Action == Hold && c.Identity == call.Identity && call.resumes(c, now) {
				next.Action = Resume
			}
			if next.beats(best) {
				best, best.Cause = next, c
			}
		}
	}
	if best.Action == Run && call.Twin {
		best.Action = Duplicate
	}
	return best
}

func (v Verdict) beats(other Verdict) bool {
	if v.Action == Hold && other.Action == Hold {
		return !other.Until.IsZero() && (v.Until.IsZero() || v.Until.After(other.Until))
	}
	return slices.Index(precedence, v.Action) < slices.Index(precedence, other.Action)
}

func (c Call) resumes(earlier Claim, now time.Time) bool {
	return earlier.State == Unknown && earlier.EffectID != "" && now.Sub(earlier.Began) < c.Deduplicates
}

var (
	run  = Verdict{Action: Run}
	wait = Verdict{Action: Wait}
	hold = Verdict{Action: Hold}
)

func holdUntil(until, now time.Time) Verdict {
	if now.Before(until) {
		return Verdict{Action: Hold, Until: until}
	}
	return run
}

func byKey(call Call, earlier []Claim) Verdict {
	v := run
	for _, c := range earlier {
		here := c.Key.Position == call.Key.Position
		same := c.Key.Root == call.Key.Root && (!here || c.Key.Request == call.Key.Request)
		switch {
		case c.Key.Name != call.Key.Name || c.Key.Name == "" || c.ID == call.ID:
		case c.State == Closed:
			if v.Action == Run {
				v = Verdict{Action: KeyClosed}
			}
		case c.State == NotApplied:
			// It has given its key back. A release that forgot what was sent under the key left no Request.
			if here && (same || c.Key.Request == "") && c.Followed && v.Action == Run {
				v = Verdict{Action: Overtaken, Cause: c}
			}
		case !same:
			return Verdict{Action: KeyReused}
		case !here || v.Action == Wait:
		case c.State == Running:
			v = Verdict{Action: Wait, Cause: c}
		case v.Action != Replay || v.Cause.State.InDoubt(): // A call that was resumed has two results under its key.
			v = Verdict{Action: Replay, Cause: c}
		}
	}
	return v
}

func byMessage(call Call, c Claim) Verdict {
	switch resent := c.Slot == call.Slot && c.Slot != ""; {
	case c.Message != call.Message || c.Message == "" || c.State == DidNotAct:
		return run
	case c.State == NotApplied && resent && c.Followed:
		return Verdict{Action: Exists}
	case c.State == NotApplied, !resent && !call.Holds:
		return run
	case c.State == Running:
		return wait
	case c.State == Unknown:
		return hold
	case resent:
		return Verdict{Action: Replay}
	}
	return Verdict{Action: Duplicate}
}

func byEffect(call Call, c Claim, now time.Time) Verdict {
	same := c.Identity == call.Identity
	switch {
	case c.Effect != call.Effect || c.Effect == "":
		return run
	case c.State.InDoubt():
		return hold
	case c.State == Unsaved:
		return Verdict{Action: Unsure}
	case c.State == Running && same:
		return wait
	case c.State == Running:
		return Verdict{Action: Exists}
	case c.State != TookEffect || now.Sub(c.Since) >= c.Window:
		return run
	case !same:
		return Verdict{Action: Exists}
	case c.Message != "" && c.Message == call.Message && c.Slot != call.Slot && call.Holds:
		return Verdict{Action: Duplicate}
	}
	return Verdict{Action: Replay}
}

// byIdentity is the column of the same call.
func (s Settings) byIdentity(call Call, c Claim, now time.Time) Verdict {
	here := c.Session == call.Session
	switch {
	case c.Identity != call.Identity || c.Identity == "":
		return run
	case here && c.Yielded && (c.State == Running || c.State == Asking && !call.Yielded):
		return Verdict{Action: Join}
	case !call.Held():
		if here && c.Yielded && c.State != Asking && c.Collected.IsZero() && now.Sub(c.Since) < s.Hold {
			return Verdict{Action: Replay}
		}
		return run
	case here && c.Caller.IsScript() && c.State == TookEffect:
		return Verdict{Action: Replay}
	}
	switch c.State {
	case Unknown:
		return hold
	case MayHaveActed:
		if here && !c.MovedOn {
			return holdUntil(c.Since.Add(s.Hold), now)
		}
	case Unsaved:
		return Verdict{Action: Unsure}
	case Running:
		return wait
	case TookEffect:
		return s.afterEffect(call, c, now)
	case NotApplied:
		// A run that was saved before the later write knows nothing of it.
		if here && c.Followed && call.Verifiable && call.Effect == "" && (now.Sub(c.Since) < s.Hold || now.Sub(c.Collected) < s.Hold) {
			return Verdict{Action: Recheck}
		}
	case DidNotAct, Closed, Asking:
	}
	return run
}

func (s Settings) afterEffect(call Call, c Claim, now time.Time) Verdict {
	switch {
	case c.Caller == Heard, c.Caller == Reported, c.Caller == Waiting && call.Twin, !c.Collected.IsZero() && now.Sub(c.Collected) >= s.Hold:
		return run
	case c.Caller == Waiting && now.Sub(c.Since) < deliveryTime:
		return Verdict{Action: Poll}
	case c.Session == call.Session:
		return Verdict{Action: Replay}
	}
	return Verdict{Action: Exists}
}

// byTool is the column of the same tool with other arguments.
func (s Settings) byTool(call Call, c Claim, now time.Time) Verdict {
	here := c.Session == call.Session
	switch {
	case !call.Held() || call.Effect != "" || c.Tool != call.Tool || c.Identity == call.Identity:
		return run
	case !here && (!call.Named || c.Principal != call.Principal):
		return run
	case c.Caller == Silent:
		return Verdict{Action: Poll}
	case c.Caller != Unheard:
		return run
	case c.State == TookEffect && c.Collected.IsZero():
		return holdUntil(c.Since.Add(s.Hold), now)
	case c.State != Unknown && c.State != Running && c.State != Unsaved:
		return run
	case here && !call.Shared:
		return hold
	}
	return holdUntil(c.Since.Add(s.Hold), now)
}
