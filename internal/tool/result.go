package tool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// Status is how a call ended.
type Status = pb.CallStatus

// The statuses. The contract describes them.
const (
	Open             = pb.CallStatus_CALL_STATUS_UNSPECIFIED
	OK               = pb.CallStatus_CALL_STATUS_OK
	Failed           = pb.CallStatus_CALL_STATUS_FAILED
	Refused          = pb.CallStatus_CALL_STATUS_REFUSED
	ApprovalRequired = pb.CallStatus_CALL_STATUS_APPROVAL_REQUIRED
	Skipped          = pb.CallStatus_CALL_STATUS_SKIPPED
	OutcomeUnknown   = pb.CallStatus_CALL_STATUS_OUTCOME_UNKNOWN
	Running          = pb.CallStatus_CALL_STATUS_RUNNING
)

// Outcome is what became of a call that ended as OutcomeUnknown.
type Outcome = pb.CallOutcome

// The outcomes.
const (
	Unresolved = pb.CallOutcome_CALL_OUTCOME_UNSPECIFIED
	Applied    = pb.CallOutcome_CALL_OUTCOME_APPLIED
	NotApplied = pb.CallOutcome_CALL_OUTCOME_NOT_APPLIED
)

// Result is the one result of a call. The contract's ToolResult describes its fields.
type Result struct {
	ExecutionID ExecutionID
	Parent      ExecutionID
	CallID      CallID
	Requested   string
	Tool        string
	Status      Status
	Output
	Error        *Error
	Attempts     int
	LastCategory Category
	Repairs      []Repair
	Escalation   *Escalation
	Escalations  []*Escalation
	Replayed     bool
	Truncated    bool
	// JSONLeftOut says that there is structured output, which only the journal has.
	JSONLeftOut bool
	Duration    time.Duration
	Warnings    []string
	// Fault is set for a programmer's mistake, which an RPC reports as a gRPC status.
	Fault error
}

// Halts reports whether a script must end at this result of one of its calls. A script that caught it and finished
// would pass for done, although that call, or one that it repeats, is still open.
func (r *Result) Halts() bool {
	switch r.Status {
	case OK, Failed:
		return false
	case Refused:
		return slices.Contains([]string{CodeEarlierOutcomeUnknown, CodeIdempotencyKeyReused, CodeJournalUnavailable, CodeJournalDamaged}, r.Error.Code)
	}
	return true
}

// Asks gives the escalations at which results have stopped, each once.
func Asks(results []*Result) (all []*Escalation) {
	seen := map[string]bool{}
	for _, r := range results {
		if r.Status != ApprovalRequired || r.Escalation == nil {
			continue
		}
		for _, e := range append([]*Escalation{r.Escalation}, r.Escalations...) {
			if !seen[e.ID] {
				all, seen[e.ID] = append(all, e), true
			}
		}
	}
	return all
}

// Refuse is the result of a call that never ran.
func Refuse(err *Error) *Result {
	return &Result{Status: Refused, Error: err}
}

// Skip is the result of a call that was set aside. why completes "The call was skipped: ".
func Skip(code, why string) *Result {
	return &Result{Status: Skipped, Error: &Error{
		Category: Cancelled, Code: code, Message: "The call was skipped: " + why, Retryable: true, Recoverable: true,
	}}
}

// StillRunning is the result of a call that goes on. progress is its latest news, if it has any.
func StillRunning(id ExecutionID, name, progress string) *Result {
	words := fmt.Sprintf("%s has not finished yet, and goes on. To get its result, call %s {\"execution_id\": %q}.", name, WaitCall, id)
	if progress != "" {
		words += "\nIts latest progress: " + progress
	}
	return &Result{ExecutionID: id, Tool: name, Status: Running, Attempts: 1, Output: Output{Text: words}}
}

// InDoubt reports whether a recorded call may have taken effect, and nobody has settled that.
func InDoubt(call *pb.Call) bool { return call.GetResolution() == nil && CanBeSettled(call) }

// CanBeSettled reports whether a recorded call ended in a way that leaves open whether it took effect.
func CanBeSettled(call *pb.Call) bool {
	return call.GetResult().GetStatus() == OutcomeUnknown || call.GetResult().GetError().GetMayHaveActed()
}

// IDOf is the id of a recorded call.
func IDOf(call *pb.Call) ExecutionID { return ExecutionID(call.GetResult().GetExecutionId()) }

// What the journal says of its own limits.
const (
	// UnsavedWarning goes with a result that is only in memory.
	UnsavedWarning = "This result is not in the journal yet, and a crash would lose it."
	// AbridgedNote ends a text that was cut to save space.
	AbridgedNote = "\n[The rest of this output was dropped to keep the journal within store.max_mb.]"
)

// Orphan ends the open result of a call whose sidecar died.
func (r *Result) Orphan(mayHaveWritten bool) {
	switch {
	case mayHaveWritten:
		r.Status, r.Error = OutcomeUnknown, Errorf(Unavailable, CodeSidecarCrashed, "the sidecar stopped while the call was running.")
	case r.Tool == RunScript:
		r.Status, r.Error = Skipped, Skip(CodeSidecarCrashed, "the sidecar stopped before the script ended. Send it again, and it goes on after the calls that are done.").Error
	default:
		r.Status, r.Error = Skipped, Skip(CodeSidecarCrashed, "the sidecar stopped before it ended. It changed nothing; send it again.").Error
	}
	r.Error.Stage, r.LastCategory, r.Attempts = "journal", r.Error.Category, 1
	r.Text = r.Explain()
}

// Resolve turns an unknown outcome into the result that it has been settled as.
func (r *Result) Resolve(outcome Outcome, text string) {
	switch outcome {
	case Applied:
		words := r.Tool + " took effect. Its answer was lost, so there is no output."
		if r.Status == Failed {
			words = r.Tool + " took effect, although it reported an error: " + r.Error.Message
		}
		r.Status, r.Error, r.Output = OK, nil, Output{Text: cmp.Or(text, words)}
	case NotApplied:
		r.Status, r.Output = Skipped, Output{}
		r.Error = Skip(CodeNotApplied, "it did not end well, and has since been found to have changed nothing. Send it again if it is still wanted.").Error
		r.Error.Stage = "journal"
		r.Text = r.Explain()
	case Unresolved:
	}
}

// Explain words the result for the model: the output, after what went wrong if anything did.
func (r *Result) Explain() string {
	output := cmp.Or(r.Text, string(r.JSON))
	var problem string
	switch r.Status {
	case OK, Running:
		return cmp.Or(output, fmt.Sprintf("%s succeeded with no text output.", r.Tool))
	case Failed:
		problem = fmt.Sprintf("%s failed: %s", r.Tool, r.Error.Message)
		if r.Attempts > 1 {
			problem = fmt.Sprintf("%s failed after %d attempts: %s", r.Tool, r.Attempts, r.Error.Message)
		}
		if r.Error.MayHaveActed {
			problem += "\nIt may have taken effect before it failed. Check whether it did before you try again."
		}
	case OutcomeUnknown:
		problem = fmt.Sprintf("The outcome of %s is unknown: %s\nIt may have taken effect. Check whether it did before you repeat the call.",
			r.Tool, r.Error.Message)
	default:
		problem = r.Error.Message
	}
	if output == "" {
		return problem
	}
	return problem + "\n\n" + output
}
