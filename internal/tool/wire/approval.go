package wire

import (
	"maps"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Escalation writes an escalation, which may be nil.
func Escalation(e *tool.Escalation) *pb.Escalation {
	if e == nil {
		return nil
	}
	return &pb.Escalation{
		Id: e.ID,
		Session: &pb.Session{
			Id: e.Session.ID, TurnId: e.Session.Turn, Planning: e.Session.Planning,
			Principal: e.Session.Principal, Labels: maps.Clone(e.Session.Labels), ToolHostId: e.Session.ToolHost,
		},
		CallId:             string(e.CallID),
		Tool:               e.Tool,
		Arguments:          e.Arguments,
		ArgumentsTruncated: e.ArgumentsTruncated,
		Reason:             e.Reason,
		LeavesGuard:        e.LeavesGuard,
		State:              e.State,
		CreateTime:         Time(e.Created),
		ExpireTime:         Time(e.Expires),
		DecideTime:         Time(e.Decided),
		DecidedBy:          e.DecidedBy,
		DecisionReason:     e.DecisionReason,
		Scope:              e.Scope,
		Preview:            e.Preview,
		ArgumentsPatch:     e.Patch,
		End:                e.End,
		Replaces:           e.Replaces,
		ParentExecutionId:  string(e.Parent),
	}
}

// FromEscalation reads an escalation, which may be nil.
func FromEscalation(e *pb.Escalation) *tool.Escalation {
	if e == nil {
		return nil
	}
	return &tool.Escalation{
		ID:                 e.GetId(),
		Session:            FromSession(e.GetSession()),
		CallID:             tool.CallID(e.GetCallId()),
		Tool:               e.GetTool(),
		Arguments:          e.GetArguments(),
		ArgumentsTruncated: e.GetArgumentsTruncated(),
		Reason:             e.GetReason(),
		LeavesGuard:        e.GetLeavesGuard(),
		State:              e.GetState(),
		Created:            FromTime(e.GetCreateTime()),
		Expires:            FromTime(e.GetExpireTime()),
		Decided:            FromTime(e.GetDecideTime()),
		DecidedBy:          e.GetDecidedBy(),
		DecisionReason:     e.GetDecisionReason(),
		Scope:              e.GetScope(),
		Preview:            e.GetPreview(),
		Patch:              e.GetArgumentsPatch(),
		End:                e.GetEnd(),
		Replaces:           e.GetReplaces(),
		Parent:             tool.ExecutionID(e.GetParentExecutionId()),
	}
}

// Grant writes a grant, which may be nil. The identity of its call stays with the store.
func Grant(g *tool.Grant) *pb.Grant {
	if g == nil {
		return nil
	}
	out := &pb.Grant{
		Id: g.ID, EscalationId: g.EscalationID, Scope: g.Scope, SessionId: g.Session, Principal: g.Principal, Tool: g.Tool,
		CreateTime: Time(g.Created), ExpireTime: Time(g.Expires), DecidedBy: g.DecidedBy, ArgumentsPatch: g.Patch, Approver: g.Approver,
	}
	if g.Reach.Widened() {
		out.Reach = &pb.GrantReach{WholeTool: g.Reach.WholeTool, CommandPrefix: slices.Clone(g.Reach.CommandPrefix), LeaveGuard: g.Reach.LeaveGuard}
	}
	return out
}

// FromGrant reads a grant.
func FromGrant(g *pb.Grant) *tool.Grant {
	return &tool.Grant{
		ID: g.GetId(), EscalationID: g.GetEscalationId(), Scope: g.GetScope(), Session: g.GetSessionId(), Principal: g.GetPrincipal(),
		Tool: g.GetTool(), Reach: FromReach(g.GetReach()), Created: FromTime(g.GetCreateTime()), Expires: FromTime(g.GetExpireTime()),
		DecidedBy: g.GetDecidedBy(), Patch: g.GetArgumentsPatch(), Approver: g.GetApprover(),
	}
}

// FromReach reads a grant's reach, which may be nil.
func FromReach(r *pb.GrantReach) tool.Reach {
	return tool.Reach{WholeTool: r.GetWholeTool(), CommandPrefix: r.GetCommandPrefix(), LeaveGuard: r.GetLeaveGuard()}
}
