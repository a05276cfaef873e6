package tool

import (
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
}

// Grant is an operator's approval.
type Grant struct {
	ID           string
	EscalationID string
	Scope        Scope
	// Session and Principal are those that asked. They do not bind a grant with the scope Always.
	Session, Principal string
	Tool               string
	// Definition is the tool's Spec.Definition when the grant was given.
	Definition string
	// Digest identifies the exact call that was approved.
	Digest string
	Reach  Reach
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
