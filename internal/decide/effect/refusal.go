package effect

import (
	"errors"
	"fmt"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Refuses reports whether the verdict is one that a Refusal words.
func (v Verdict) Refuses() bool { return v.Action < Replay }

// A Refusal words a verdict for the model.
type Refusal struct {
	Repeat
	// Tool is the name of the call's tool, and Verify how that is verified, if it is.
	Tool   string
	Verify *Verify
	// Earlier is the record of the verdict's cause. It may be nil.
	Earlier *pb.Call
}

// Result gives the refusal as it stands at a time.
func (r Refusal) Result(now time.Time) *tool.Result {
	switch r.Action {
	case Unsure:
		return tool.Refuse(tool.JournalDown(errors.New("an earlier result is not written yet")))
	case KeyClosed:
		result := tool.Skip(tool.CodeInterrupted, "it was interrupted.")
		result.Error.Retryable, result.Error.Stage = false, "journal"
		return result
	case KeyReused:
		result := tool.Refuse(tool.Errorf(tool.InvalidParameters, tool.CodeIdempotencyKeyReused, "The tool did not run: %v.", ErrKeyReused))
		result.Fault, result.Error.Stage = ErrKeyReused, "journal"
		return result
	case Exists:
		return tool.Refuse(r.exists())
	case Duplicate:
		of := "an earlier call of the same message"
		if r.Call.Twin {
			of = "a call that was running when it came, and has succeeded"
		}
		return tool.Refuse(tool.Errorf(tool.PolicyViolation, tool.CodeDuplicateInMessage,
			"%s did not run, because it is the same as %s. If it is meant to happen twice, ask again in your next message.", r.Tool, of).TryLater(0))
	case Overtaken:
		return &tool.Result{Status: tool.Failed, Replayed: true, Error: tool.Errorf(tool.ExecutionError, tool.CodeNotApplied, "%s", overtaken(r.Cause.ID))}
	default:
		return tool.Refuse(r.held(now))
	}
}

func overtaken(id tool.ExecutionID) string {
	return fmt.Sprintf("the call %s changed nothing, and was not run again, since a later call of the same tool may have done its work. "+
		"Check whether that is so before you ask for it again.", id)
}

// theirs reports whether the caller may be shown the earlier call. Callers with no principal are strangers to each other's sessions.
func (r Refusal) theirs() bool {
	return r.Earlier != nil && r.Cause.Principal == r.Call.Principal && (r.Call.Named || r.Cause.Session == r.Call.Session)
}

func (r Refusal) same() bool { return r.Cause.Identity == r.Call.Identity }

func (r Refusal) exists() *tool.Error {
	var why string
	when := r.Cause.Since.UTC().Format(time.RFC3339)
	switch {
	case r.Cause.State == NotApplied:
		why = "It is from a message that was sent before: " + overtaken(r.Cause.ID)
	case r.Cause.State == Running:
		why = fmt.Sprintf("The call %s is for the same thing, and is running now. It can be done only once, so do not send it again.", r.Cause.ID)
	case !r.same():
		why = fmt.Sprintf("The call %s is for the same thing, and took effect at %s. It can be done only once, so tell the user that it is done.", r.Cause.ID, when)
	default:
		why = fmt.Sprintf("The same call, %s, took effect at %s, and its caller never got the answer. It is done, so do not send it again.", r.Cause.ID, when)
		if r.theirs() {
			why += " Its result was: " + text.Clip(wire.FromCall(r.Earlier).Text, 4<<10)
		}
	}
	return tool.Errorf(tool.PolicyViolation, tool.CodeEffectExists, "%s did not run. %s", r.Tool, why)
}

func (r Refusal) held(now time.Time) *tool.Error {
	earlier := "The earlier call " + string(r.Cause.ID)
	if r.theirs() {
		earlier += fmt.Sprintf(", %s %s,", r.Tool, text.Clip(r.Earlier.GetArguments(), 300))
	}
	var left time.Duration
	end := "that one is settled"
	if r.Cause.State == Running {
		end = "that one has ended and its result is collected"
	}
	lasts := "until " + end
	if !r.Until.IsZero() {
		left = r.Until.Sub(now)
		lasts = fmt.Sprintf("for %v more, or %s", left.Round(time.Second), lasts)
	}
	relation := "This call may be the same in other words, and is held " + lasts + "."
	if r.same() {
		relation = "This is the same call, and is held " + lasts + "."
	} else if r.Call.Effect != "" && r.Call.Effect == r.Cause.Effect {
		relation = "This call has the same effect, and is held " + lasts + "."
	}
	settler := "The operator settles it with `sidecar resolve`."
	if r.Verify != nil {
		settler = "The sidecar is finding out with " + r.Verify.Tool + "."
	}
	const collect = " If this call is meant to be the same, do not repeat it. If it is another, first send that one again unchanged: it will not run, and you get its result."
	state, next := "may have taken effect: its outcome is unknown", " "+settler+" Do not look for another way to do it; tell the user that it is being checked."
	switch r.Cause.State {
	case MayHaveActed:
		state = "failed, and may have taken effect first"
		if r.Call.Effect == "" {
			next = " " + settler + " If it failed for its arguments or for a cause that you can mend, correct that first; do not just reword it."
		}
	case Running:
		state, next = "is still running, although its caller has gone", collect
	case TookEffect:
		state, next = "did take effect, and nobody has had its result", collect
		relation = fmt.Sprintf("This call may be the same in other words, and is held for %v more, or until that result is collected.", left.Round(time.Second))
	default:
	}
	return tool.Errorf(tool.PolicyViolation, tool.CodeEarlierOutcomeUnknown, "%s did not run. %s %s. %s%s", r.Tool, earlier, state, relation, next).TryLater(left)
}

// ErrKeyReused is the programmer's mistake that KeyReused stands for.
var ErrKeyReused = errors.New("this idempotency key was used for another call in this session; use a new key for each call")

// Unchecked refuses the repeat of a call that was not applied, where a Recheck has failed.
func Unchecked(name string, earlier tool.ExecutionID, cause error) *tool.Error {
	return tool.Errorf(tool.PolicyViolation, tool.CodeEarlierOutcomeUnknown,
		"%s did not run. It repeats the call %s, whose effect a later call may have made, and that cannot be checked now (%s). Send it again later, unchanged.",
		name, earlier, text.Clip(cause.Error(), 300)).TryLater(0)
}

// Erased stands for the record of a write that has been erased, and that a call of the tool repeats.
func Erased(c Claim, name string) *pb.Call {
	result := &tool.Result{ExecutionID: c.ID, Tool: name, Status: tool.OK, Attempts: 1}
	result.Text = name + " took effect earlier, and was not run again. Its result has been erased."
	if c.State != TookEffect {
		result.Status, result.Text = tool.Failed, ""
		result.Error = tool.Errorf(tool.ResourceNotFound, tool.CodeOutputNotFound, "it did not succeed earlier, and was not run again. Its result has been erased.")
		result.Error.MayHaveActed = c.State.InDoubt()
		result.Text = result.Explain()
	}
	return &pb.Call{Result: wire.Result(result)}
}
