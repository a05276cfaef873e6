package console

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"buf.build/go/protovalidate"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	maxPending = 1000
	// maxSifted is how many waiting calls are searched for an approver's.
	maxSifted = 10_000
)

// A fit asks whether an escalation is an approver's. A reload makes new approvers.
type fit struct {
	approver *approval.Approver
	id       string
}

// sees reports whether an escalation or an unknown call is the actor's. read refuses one that is not.
func (c *Console) sees(r *request, id string, read func() error) bool {
	if !r.actor.Approver {
		return true
	}
	key := fit{c.o.Operator.Approver(r.actor.Name), id}
	if fits, known := c.fits.Get(key); known {
		return fits
	}
	err := read()
	if err == nil || errors.Is(err, approval.ErrForbidden) && r.Context().Err() == nil {
		c.fits.Add(key, err == nil)
	}
	return err == nil
}

func (c *Console) inbox(r *request) (any, error) {
	listed, err := c.o.Store.Approvals.Pending(r.Context(), maxSifted)
	listed = slices.DeleteFunc(listed, func(id string) bool {
		return !c.sees(r, id, func() error {
			_, err := c.o.Operator.Escalation(r.Context(), r.actor, id)
			return err
		})
	})
	unresolved, unresolvedErr := c.unresolved(r)
	v := object{"unresolved": unresolved, "pending": listed[:min(len(listed), maxPending)], "more": len(listed) > maxPending, "workspace": c.o.Workspace}
	if r.actor.Approver {
		v["approver"], v["workspace"] = r.actor.Name, ""
	}
	return v, errors.Join(err, unresolvedErr)
}

func (c *Console) escalation(r *request) (any, error) {
	e, err := c.o.Operator.Escalation(r.Context(), r.actor, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	may := func(scope tool.Scope, reach tool.Reach) bool {
		return !r.actor.Approver || c.o.Operator.Approver(r.actor.Name).MayGive(scope, reach) == nil
	}
	v := object{
		"id": e.ID, "tool": text.VisibleLine(e.Tool), "session": sessionRef(e.Session.ID), "principal": text.VisibleLine(e.Session.Principal),
		"reason": e.Reason, "leavesGuard": e.LeavesGuard, "created": e.Created, "outcome": outcome(e), "fields": fields(e.Tool, e.Arguments),
		"parent": string(e.Parent), "edit": e.Patch, "preview": e.Preview, "previewIsDiff": e.Tool == "write_file" || e.Tool == "apply_patch",
		"mayAlways": may(tool.Always, tool.Reach{}), "mayWiden": may(tool.ForSession, tool.Reach{WholeTool: true}),
	}
	if e.Tool == approval.CommandTool {
		v["prefix"] = approval.SuggestPrefix(e.Arguments)
	}
	if editable := jsontext.Value(e.Arguments); len(editable) <= maxRequestBytes/4 && editable.Indent(jsontext.WithIndent("  ")) == nil {
		v["editable"] = string(editable)
	}
	return v, nil
}

func (c *Console) checkPrefix(r *request) (any, error) {
	var body struct {
		Prefix string `json:"prefix"`
	}
	if err := decode(r.Request, &body); err != nil {
		return nil, err
	}
	e, err := c.o.Operator.Escalation(r.Context(), r.actor, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return object{"warning": approval.PrefixWarning(e.Tool, e.Arguments, strings.Fields(body.Prefix))}, nil
}

var scopeWords = map[tool.Scope]string{tool.Once: "once", tool.ForSession: "for the session", tool.Always: "always"}

// outcome says how an escalation ended, or nothing while it is pending.
func outcome(e *tool.Escalation) string {
	switch by := text.VisibleLine(e.DecidedBy); e.State {
	case tool.Approved:
		if e.Patch != "" {
			return "Approved with an edit by " + by
		}
		return fmt.Sprintf("Approved %s by %s", scopeWords[e.Scope], by)
	case tool.Denied:
		return "Denied by " + by
	case tool.Expired:
		if e.End != 0 {
			return "Ended: " + approval.EndWords(e.End)
		}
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
		// Edited holds all the arguments, as the approver wants them.
		Edited *string  `json:"edited"`
		More   []string `json:"more"`
	}
	if err := decode(r.Request, &body); err != nil {
		return nil, err
	}
	// The contract's message, so that its limits hold here too.
	m := &pb.ApproveEscalationRequest{
		EscalationId: r.PathValue("id"), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE, Reason: body.Reason, MoreEscalationIds: body.More,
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
	if body.Edited != nil {
		var err error
		if m.ArgumentsPatch, err = c.patchTo(r, *body.Edited); err != nil {
			return nil, err
		}
	}
	if err := protovalidate.Validate(m); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	e, _, err := c.o.Operator.Decide(r.Context(), m.GetEscalationId(), approval.Decision{
		Approve: body.Decision != "deny", Scope: m.GetScope(), Reach: wire.FromReach(m.GetReach()), Reason: m.GetReason(),
		Patch: m.GetArgumentsPatch(), By: r.decider(), More: body.More,
	})
	if err != nil {
		return nil, err
	}
	return object{"outcome": outcome(e), "edit": e.Patch}, nil
}

// patchTo gives the patch that makes these the escalation's arguments, or nothing if they are already.
func (c *Console) patchTo(r *request, edited string) (string, error) {
	e, err := c.o.Operator.Escalation(r.Context(), r.actor, r.PathValue("id"))
	if err != nil {
		return "", err
	}
	patch, err := approval.Diff([]byte(e.Arguments), []byte(edited))
	if string(patch) == "{}" {
		return "", nil
	}
	return string(patch), err
}
