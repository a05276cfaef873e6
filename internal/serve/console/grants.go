package console

import (
	"errors"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const maxGrants = 500

func (c *Console) grants(r *request) (any, error) {
	var all []object
	query := strings.ToLower(r.URL.Query().Get("q"))
	has := func(words ...string) bool { return strings.Contains(strings.ToLower(strings.Join(words, "\n")), query) }
	fits := func(g *tool.Grant) bool {
		if has(g.ID, g.Tool, g.Session, g.Principal, g.DecidedBy, scopeWords[g.Scope], strings.Join(g.Reach.CommandPrefix, " ")) {
			return true
		}
		e, err := c.o.Store.Approvals.Escalation(r.Context(), g.EscalationID, false)
		return err == nil && has(e.Arguments)
	}
	read := func(after int64, limit int, yield func(int64, *tool.Grant) bool) error {
		return c.o.Store.Approvals.Grants(r.Context(), "", after, limit, yield)
	}
	err := sqldb.Filter(0, maxGrants+1, fits, func(_ int64, g *tool.Grant) bool {
		all = append(all, object{
			"id": g.ID, "escalation": g.EscalationID, "tool": text.VisibleLine(g.Tool), "scope": scopeWords[g.Scope], "session": sessionRef(g.Session),
			"wholeTool": g.Reach.WholeTool, "prefix": strings.Join(g.Reach.CommandPrefix, " "), "leaveGuard": g.Reach.LeaveGuard,
			"by": text.VisibleLine(g.DecidedBy), "created": g.Created, "expires": g.Expires, "principal": text.VisibleLine(g.Principal),
			"approver": text.VisibleLine(g.Approver), "patch": text.Clip(g.Patch, 16<<10), "boundToFiles": g.Seen != "",
		})
		return true
	}, read)
	var denials []object
	denialsErr := c.o.Store.Approvals.Denials(r.Context(), maxSifted, func(_ int64, e *tool.Escalation) bool {
		if !has(e.ID, e.Tool, e.Session.ID, e.Session.Principal, e.DecidedBy, e.DecisionReason, e.Arguments) {
			return true
		}
		denials = append(denials, object{
			"id": e.ID, "tool": text.VisibleLine(e.Tool), "session": sessionRef(e.Session.ID), "by": text.VisibleLine(e.DecidedBy),
			"created": e.Decided, "expires": e.Expires, "reason": e.DecisionReason,
		})
		return len(denials) <= maxGrants
	})
	return object{
		"grants": all[:min(len(all), maxGrants)], "denials": denials[:min(len(denials), maxGrants)], "more": max(len(all), len(denials)) > maxGrants,
	}, errors.Join(err, denialsErr)
}

func (c *Console) revoke(r *request) (any, error) {
	err := c.o.Store.Approvals.Revoke(r.Context(), r.PathValue("id"))
	if err == nil {
		c.o.Log.InfoContext(r.Context(), "grant revoked", "grant", r.PathValue("id"), "by", r.actor.String())
	}
	return object{}, err
}

func (c *Console) lift(r *request) (any, error) {
	_, err := c.o.Operator.LiftDenial(r.Context(), r.PathValue("id"))
	return object{}, err
}
