package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// summary is a call's row in a timeline.
func (c *Console) summary(r *request, call *pb.Call) object {
	result, start := call.GetResult(), call.GetCreateTime().AsTime()
	edited := slices.ContainsFunc(result.GetRepairs(), func(r *pb.Repair) bool { return r.GetKind() == "approver_edit" })
	v := object{
		"id": result.GetExecutionId(), "callId": result.GetCallId(), "parent": result.GetParentExecutionId(), "batch": call.GetBatchId(), "start": start,
		"session": sessionRef(call.GetSessionId()), "principal": text.VisibleLine(call.GetPrincipal()), "changed": wire.Each(call.GetChangedPaths(), text.VisibleLine),
		"tool": text.VisibleLine(cmp.Or(result.GetTool(), result.GetRequestedTool())), "gist": gist(result.GetTool(), call.GetArguments()),
		"attempts": result.GetAttempts(), "repaired": len(result.GetRepairs()) > 0 && !edited, "edited": edited,
		"ms": millis(result.GetDuration().AsDuration()), "waitMs": 0.0, "resolution": settled(call),
		"paths": wire.Each(call.GetPaths(), text.VisibleLine), "wrote": result.GetStatus() == tool.OK && !call.GetReadOnly(),
		"unconfined": call.GetUnconfined() && (len(call.GetDispatches()) > 0 || result.GetStatus() == tool.Open), "shadowed": len(call.GetShadowDecisions()) > 0,
		"why": firstLine(strings.TrimPrefix(result.GetError().GetMessage(), "Safety gateway denied execution: ")),
	}
	v["status"] = c.statusOf(call)
	e := result.GetEscalation()
	switch dispatches := call.GetDispatches(); {
	case result.GetStatus() == tool.Open:
		v["ms"] = millis(c.o.Now().Sub(start))
	case len(dispatches) > 0 && call.GetGrantId() != "" && e.GetDecideTime().AsTime().After(start):
		wait := dispatches[0].GetStartTime().AsTime().Sub(start)
		v["waitMs"], v["ms"] = millis(wait), millis(result.GetDuration().AsDuration()-wait)
	case len(dispatches) == 0 && e != nil && !e.GetDecideTime().AsTime().Before(start):
		v["waitMs"], v["ms"] = v["ms"], 0.0
	}
	if result.GetStatus() == tool.ApprovalRequired && e != nil {
		v["escalation"], v["why"], v["waitMs"], v["ms"] = e.GetId(), firstLine(e.GetReason()), millis(result.GetDuration().AsDuration()), 0.0
		if now, err := c.o.Store.Approvals.Escalation(r.Context(), e.GetId(), false); err == nil {
			v["status"] = laterWords[now.State]
			if now.State != tool.Pending {
				v["why"] = decision(now)
			}
		}
	}
	if call.GetGrantId() != "" && v["why"] == "" {
		v["why"] = c.approvalWords(r, call)
	}
	return v
}

func firstLine(s string) string {
	line, _, _ := strings.Cut(s, "\n")
	return text.VisibleLine(text.Clip(line, 300))
}

// laterWords is the status of a call that asked for approval, by what has become of its escalation.
var laterWords = map[tool.EscalationState]string{tool.Pending: "waiting", tool.Approved: "approved later", tool.Denied: "denied later", tool.Expired: "never decided"}

func decision(e *tool.Escalation) string {
	return text.VisibleLine(strings.TrimSuffix(outcome(e)+": "+text.Clip(e.DecisionReason, 300), ": "))
}

func (c *Console) statusOf(call *pb.Call) string {
	result := call.GetResult()
	switch command := wire.CommandOf(result); {
	case result.GetStatus() == tool.Open:
		return "running"
	case call.GetResolution() != nil:
		return word(call.GetResolution().GetOutcome(), "CALL_OUTCOME_")
	case result.GetStatus() != tool.OK:
		return word(result.GetStatus(), "CALL_STATUS_")
	case command.Failed():
		return fmt.Sprint("exit ", *command.ExitCode)
	case command.Process == 0:
		return "ok"
	case c.o.Commands.Runs(call.GetSessionId(), command.Process):
		return "still running"
	}
	return "ended later"
}

// approvalWords says who let a call run and on which grant, or who denied it.
func (c *Console) approvalWords(r *request, call *pb.Call) string {
	id, e := call.GetGrantId(), wire.FromEscalation(call.GetResult().GetEscalation())
	if id == "" {
		if e == nil {
			return ""
		}
		return decision(e)
	}
	g, err := c.o.Store.Approvals.Grant(r.Context(), id)
	switch {
	case err == nil && g.Patch == "":
		return fmt.Sprintf("Approved %s by %s (%s)", scopeWords[g.Scope], text.VisibleLine(g.DecidedBy), id)
	case e != nil:
		return outcome(e) + " (" + id + ")"
	}
	return "Ran on " + id
}
