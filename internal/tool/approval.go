package tool

import (
	"context"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// EscalationState is where a request for approval stands.
type EscalationState = pb.EscalationState

// The states of an escalation.
const (
	Pending  = pb.EscalationState_ESCALATION_STATE_PENDING
	Approved = pb.EscalationState_ESCALATION_STATE_APPROVED
	Denied   = pb.EscalationState_ESCALATION_STATE_DENIED
	Expired  = pb.EscalationState_ESCALATION_STATE_EXPIRED
)

// End is why an escalation has expired.
type End = pb.EscalationEnd

// The ends that do not come with time. The contract describes them.
const (
	Withdrawn   = pb.EscalationEnd_ESCALATION_END_WITHDRAWN
	NotNeeded   = pb.EscalationEnd_ESCALATION_END_NOT_NEEDED
	Replaced    = pb.EscalationEnd_ESCALATION_END_REPLACED
	Interrupted = pb.EscalationEnd_ESCALATION_END_INTERRUPTED
	Lifted      = pb.EscalationEnd_ESCALATION_END_LIFTED
)

// MaxPreviewBytes bounds the text of a Preview.
const MaxPreviewBytes = 32 << 10

// A Previewer is a Tool that can tell an approver what a call will change.
type Previewer interface {
	// Preview runs only for a call that needs approval, and changes nothing.
	Preview(context.Context, *Call) Preview
}

// Preview is what a call would do to the world as it is now.
type Preview struct {
	// Text words it, with secrets redacted. It is called only if somebody is asked, and may be nil.
	Text func() string
	// State identifies what Text was made from. A grant for the exact call does not outlast a change in it.
	State string
	// NoChange says that the call would leave all as it is, so that any State will do.
	NoChange bool
}

// Scope is how long an approval lasts.
type Scope = pb.GrantScope

// The scopes of a grant.
const (
	Once       = pb.GrantScope_GRANT_SCOPE_ONCE
	ForSession = pb.GrantScope_GRANT_SCOPE_SESSION
	Always     = pb.GrantScope_GRANT_SCOPE_ALWAYS
)

// Escalation is a call that waits, or waited, for the operator. The contract describes its fields.
type Escalation struct {
	ID                 string
	Session            Session
	CallID             CallID
	Tool               string
	Arguments          string
	ArgumentsTruncated bool
	Reason             string
	LeavesGuard        bool
	State              EscalationState
	Created, Expires   time.Time
	Decided            time.Time
	DecidedBy          string
	DecisionReason     string
	Scope              Scope
	Preview            string
	Patch              string
	End                End
	Replaces           string
	Parent             ExecutionID
}

// Grant is an operator's approval.
type Grant struct {
	ID           string
	EscalationID string
	Scope        Scope
	// Session and Principal are those that asked. They do not bind a grant with the scope Always.
	Session, Principal string
	Tool               string
	// Definition and Behaviour are those of the tool's Spec when the grant was given.
	Definition, Behaviour string
	// Digest identifies the exact call that was approved.
	Digest string
	// Seen identifies the State of the Preview that the approver was shown, if there was one.
	Seen  string
	Reach Reach
	// Patch is the approver's edit of the arguments, a JSON merge patch.
	Patch string
	// Approver is empty for a grant of the operator's.
	Approver string
	// Expires is zero for a standing grant.
	Created, Expires time.Time
	DecidedBy        string
}

// Reach is how far a standing grant goes beyond the exact call.
type Reach struct {
	WholeTool bool
	// CommandPrefix covers lines in which every simple command starts with these words.
	CommandPrefix []string
	// LeaveGuard lets the widened grant cover calls that leave a guard.
	LeaveGuard bool
}

// Widened reports whether the grant goes beyond the exact call.
func (r Reach) Widened() bool { return r.WholeTool || len(r.CommandPrefix) > 0 }
