package approval

import (
	"cmp"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Question is a call, as far as the operator can have said anything of it.
type Question struct {
	Session, Principal, Tool string
	// Definition and Behaviour are those of its tool.
	Definition, Behaviour string
	// Call identifies the call, and Digest the call together with what the gate has found out about it.
	Call, Digest Digests
	// Seen identifies the state that a preview would show now. With NoChange it does not matter.
	Seen        string
	NoChange    bool
	LeavesGuard bool
	Line        policy.Line
	// Key is the name of its idempotency key.
	Key string
	// Usable, if set, has the last word on a grant that covers the call. Any goroutine may call it.
	Usable func(*tool.Grant) bool
}

// Digests is a digest, and the one under which an earlier release would have stored the same.
type Digests struct{ Now, Old string }

func (d Digests) match(stored string) bool {
	return stored != "" && (stored == d.Now || stored == d.Old)
}

// CoveredBy reports whether a grant that is still live lets the call run.
func (q *Question) CoveredBy(g *tool.Grant) bool {
	return q.reachedBy(g) && (q.Usable == nil || q.Usable(g))
}

func (q *Question) reachedBy(g *tool.Grant) bool {
	switch {
	case g.Tool != q.Tool, g.Definition != q.Definition && (g.Scope != tool.Once || !q.behavesAs(g.Behaviour)):
		return false
	case g.Scope != tool.Always && (g.Session != q.Session || g.Principal != q.Principal):
		return false
	case !g.Reach.Widened():
		return q.Digest.match(g.Digest) && (g.Seen == "" || g.Seen == q.Seen || q.NoChange)
	case q.LeavesGuard && !g.Reach.LeaveGuard:
		return false
	case len(g.Reach.CommandPrefix) > 0:
		// A variable or a redirection can make any command do anything.
		return q.Line.StartsWith(g.Reach.CommandPrefix) && q.Line.Plain
	}
	return g.Reach.WholeTool
}

func (q *Question) behavesAs(stored string) bool { return stored != "" && stored == q.Behaviour }

// Asked is an escalation, with the digests of the question that it was opened for.
type Asked struct {
	*tool.Escalation
	Call, Digest, Definition, Behaviour, Seen string
}

// sameTool reports whether the tool still does what it did when it was asked about.
func (q *Question) sameTool(a Asked) bool {
	return a.Definition == q.Definition || q.behavesAs(a.Behaviour)
}

// WhyAgain says why a call must be asked about although last has asked, or returns "" if that one is simply used up.
// granted says that its grant is still live.
func (q *Question) WhyAgain(last Asked, granted bool) string {
	switch {
	case last.Definition != q.Definition:
		return "The tool's definition has changed"
	case last.State != tool.Pending && !granted:
		return ""
	case last.Seen != q.Seen:
		return "A file has changed"
	}
	return "What the call needs has changed"
}

// Standing is the answer to a Question: a grant, a denied or pending escalation, or neither.
type Standing struct {
	Grant      *tool.Grant
	Escalation *tool.Escalation
}

// Denied reports whether the operator has denied the call.
func (s Standing) Denied() bool { return s.Escalation != nil && s.Escalation.State == tool.Denied }

// Standing picks the answer from the escalations of the call's session and principal that have not expired, and
// from live grants, oldest first.
//
// A denial comes first, whatever the tool has since said of itself. Then comes an edit, since its approver did
// not want the call as it is; and then the grant that lasts longest, so that one for a single run is not spent needlessly.
func (q *Question) Standing(asked []Asked, grants []*tool.Grant) (found Standing) {
	for _, a := range asked {
		switch {
		case a.State == tool.Denied && (q.Call.match(a.Call) || q.Digest.match(a.Digest)):
			return Standing{Escalation: a.Escalation}
		case a.State == tool.Pending && q.Digest.match(a.Digest) && q.sameTool(a) && (a.Seen == "" || a.Seen == q.Seen):
			found.Escalation = a.Escalation
		}
	}
	covering := slices.DeleteFunc(slices.Clone(grants), func(g *tool.Grant) bool { return !q.CoveredBy(g) })
	if len(covering) == 0 {
		return found
	}
	if i := slices.IndexFunc(covering, func(g *tool.Grant) bool { return g.Patch != "" }); i >= 0 {
		return Standing{Grant: covering[i]}
	}
	return Standing{Grant: slices.MaxFunc(covering, func(a, b *tool.Grant) int { return cmp.Compare(a.Scope, b.Scope) })}
}

// Refusal is the result of a call that the operator has denied.
func Refusal(e *tool.Escalation) *tool.Result {
	result := tool.Refuse(tool.Deniedf(tool.PolicyViolation, tool.CodeApprovalDenied, "The operator denied this call of %s. %s",
		e.Tool, cmp.Or(e.DecisionReason, "No reason was given.")))
	result.Escalation = e
	return result
}

// Required is the result of a call of the tool that is left waiting. Its escalation is nil if it was only checked.
func Required(name, reason string, e *tool.Escalation) *tool.Result {
	return &tool.Result{Status: tool.ApprovalRequired, Escalation: e, Error: tool.Deniedf(tool.PolicyViolation, tool.CodeApprovalRequired,
		"%s needs an enforced operator approval decision, and has not run. %s Send the same call again once the operator has approved it.", name, reason).TryLater(0)}
}

// CheckRoom refuses an escalation with arguments of this size, where its session has so many pending outside the
// escalation's group, and so many bytes in all.
func (s Settings) CheckRoom(size, pending int, held int64) *tool.Error {
	switch {
	case pending >= s.MaxPending:
		return tool.Deniedf(tool.ResourceExhausted, tool.CodeTooManyEscalations,
			"This session already has %d calls waiting for approval, which is the limit. Wait for the operator to decide those.", s.MaxPending).TryLater(0)
	case held+int64(size) > s.MaxPendingMB<<20:
		return tool.Deniedf(tool.ResourceExhausted, tool.CodeTooManyEscalations,
			"The calls of one session that wait for approval may hold %d MiB of arguments, and this one of %d bytes would go over that. "+
				"Wait for the operator to decide those, or send less.", s.MaxPendingMB, size).TryLater(0)
	}
	return nil
}

// Unwanted is the result of a call that waited for an escalation which has been withdrawn.
func Unwanted(e *tool.Escalation) *tool.Result {
	result := tool.Skip(tool.CodeApprovalWithdrawn, "its request for approval was withdrawn, so it is no longer wanted.")
	result.Error.Retryable, result.Escalation = false, e
	return result
}
