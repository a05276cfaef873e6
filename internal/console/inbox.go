package console

import (
	"errors"
	"fmt"
	"strings"

	"buf.build/go/protovalidate"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

const (
	maxPending = 100
	maxGrants  = 500
)

func (c *Console) inbox(r *request) (any, error) {
	listed, err := c.o.Store.Approvals.Pending(r.Context(), maxPending+1)
	var ids []string
	for _, l := range listed {
		if _, err := c.o.Chain.Escalation(r.Context(), r.actor, l.ID); err == nil {
			ids = append(ids, l.ID)
		}
	}
	unresolved, unresolvedErr := c.unresolved(r)
	return object{"unresolved": unresolved, "pending": ids[:min(len(ids), maxPending)], "more": len(ids) > maxPending, "workspace": c.o.Workspace}, errors.Join(err, unresolvedErr)
}

func (c *Console) escalation(r *request) (any, error) {
	e, err := c.o.Chain.Escalation(r.Context(), r.actor, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return object{
		"id": e.ID, "tool": text.VisibleLine(e.Tool), "session": sessionRef(e.Session.ID), "principal": text.VisibleLine(e.Session.Principal),
		"reason": e.Reason, "leavesGuard": e.LeavesGuard, "created": e.Created, "outcome": outcome(e),
		"fields": fields(e.Tool, e.Arguments), "takesPrefix": e.Tool == "exec_command",
	}, nil
}

var scopeWords = map[tool.Scope]string{tool.Once: "once", tool.ForSession: "for the session", tool.Always: "always"}

// outcome says how an escalation ended, or nothing while it is pending.
func outcome(e *tool.Escalation) string {
	switch by := text.VisibleLine(e.DecidedBy); e.State {
	case tool.Approved:
		return fmt.Sprintf("Approved %s by %s", scopeWords[e.Scope], by)
	case tool.Denied:
		return "Denied by " + by
	case tool.Expired:
		return "Expired"
	default:
		return ""
	}
}

func (c *Console) decide(r *request) (any, error) {
	var body struct {
		// Decision is "once", "session", "always" or "deny".
		Decision   string  `json:"decision"`
		Reason     string  `json:"reason"`
		WholeTool  bool    `json:"wholeTool"`
		Prefix     *string `json:"prefix"`
		LeaveGuard bool    `json:"leaveGuard"`
	}
	if err := decode(r.Request, &body); err != nil {
		return nil, err
	}
	// The contract's message, so that its limits hold here too.
	m := &pb.ApproveEscalationRequest{
		EscalationId: r.PathValue("id"), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE, Reason: body.Reason,
		Scope: map[string]tool.Scope{"once": tool.Once, "session": tool.ForSession, "always": tool.Always}[body.Decision],
		Reach: &pb.GrantReach{WholeTool: body.WholeTool, LeaveGuard: body.LeaveGuard},
	}
	if m.GetScope() == 0 && body.Decision != "deny" {
		return nil, fmt.Errorf("%w: want once, session, always or deny, not %q", errBadRequest, body.Decision)
	}
	if body.Prefix != nil {
		if m.Reach.CommandPrefix = strings.Fields(*body.Prefix); len(m.GetReach().GetCommandPrefix()) == 0 {
			return nil, fmt.Errorf("%w: type the words that the commands start with", errBadRequest)
		}
	}
	if err := protovalidate.Validate(m); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	e, _, err := c.o.Chain.Decide(r.Context(), m.GetEscalationId(), approval.Decision{
		Approve: body.Decision != "deny", Scope: m.GetScope(), Reach: wire.FromReach(m.GetReach()), Reason: m.GetReason(),
		By: r.decider(),
	})
	if err != nil {
		return nil, err
	}
	return object{"outcome": outcome(e)}, nil
}

func (c *Console) grants(r *request) (any, error) {
	var all []object
	err := c.o.Store.Approvals.Grants(r.Context(), "", 0, maxGrants+1, func(_ int64, g *tool.Grant) bool {
		all = append(all, object{
			"id": g.ID, "escalation": g.EscalationID, "tool": text.VisibleLine(g.Tool), "scope": scopeWords[g.Scope], "session": sessionRef(g.Session),
			"wholeTool": g.Reach.WholeTool, "prefix": strings.Join(g.Reach.CommandPrefix, " "), "leaveGuard": g.Reach.LeaveGuard,
			"by": text.VisibleLine(g.DecidedBy), "created": g.Created,
		})
		return true
	})
	return object{"grants": all[:min(len(all), maxGrants)], "more": len(all) > maxGrants}, err
}

func (c *Console) revoke(r *request) (any, error) {
	err := c.o.Store.Approvals.Revoke(r.Context(), r.PathValue("id"))
	if err == nil {
		c.o.Log.InfoContext(r.Context(), "grant revoked", "grant", r.PathValue("id"), "by", r.actor.String())
	}
	return object{}, err
}
