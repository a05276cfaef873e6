package approval

import (
	"fmt"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var endWords = map[tool.End]string{
	0:                "nobody decided in time, or its session was closed",
	tool.Withdrawn:   "the agent withdrew it",
	tool.NotNeeded:   "its call was let through without it",
	tool.Replaced:    "a newer escalation stands for its call",
	tool.Interrupted: "its call was interrupted",
	tool.Lifted:      "its denial was lifted",
}

// EndWords says why an escalation has expired.
func EndWords(end tool.End) string { return endWords[end] }

// Withdraw ends a pending escalation for the agent. One that has expired stays as it is.
func Withdraw(e *tool.Escalation, now time.Time) error {
	switch e.State {
	case tool.Pending:
		e.State, e.End, e.Expires = tool.Expired, tool.Withdrawn, now
	case tool.Approved, tool.Denied:
		return fmt.Errorf("%w: %s has decided %s", ErrDecided, e.DecidedBy, e.ID)
	default:
	}
	return nil
}

// Lift ends a denial. A second time changes nothing.
func Lift(e *tool.Escalation, now time.Time) error {
	switch {
	case e.End == tool.Lifted:
	case e.State == tool.Denied:
		e.State, e.End, e.Expires = tool.Expired, tool.Lifted, now
	default:
		return fmt.Errorf("%w: `sidecar denials` lists those that are, and %s is not among them", ErrNotDenied, e.ID)
	}
	return nil
}
