package console

import (
	"fmt"
	"slices"

	"buf.build/go/protovalidate"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// unresolved lists the oldest calls whose outcome is unknown and unsettled.
func (c *Console) unresolved(r *request) (ids []string, err error) {
	err = c.o.Store.Journal.Unresolved(r.Context(), func(id tool.ExecutionID, _ string) bool {
		ids = append(ids, string(id))
		return len(ids) < maxSifted
	})
	if r.actor.Approver {
		ids = slices.DeleteFunc(ids, func(id string) bool {
			return !c.sees(r, id, func() error {
				_, err := c.o.Operator.Call(r.Context(), r.actor, tool.ExecutionID(id))
				return err
			})
		})
	}
	return ids[:min(len(ids), maxPending)], err
}

func (c *Console) unknown(r *request) (any, error) {
	call, err := c.o.Operator.Call(r.Context(), r.actor, tool.ExecutionID(r.PathValue("id")))
	if err != nil {
		return nil, err
	}
	result := call.GetResult()
	return object{
		"id": result.GetExecutionId(), "tool": text.VisibleLine(result.GetTool()), "session": sessionRef(call.GetSessionId()),
		"principal": text.VisibleLine(call.GetPrincipal()), "created": call.GetCreateTime().AsTime(), "why": result.GetError().GetMessage(),
		"effectId": call.GetEffectId(), "fields": fields(result.GetTool(), call.GetArguments()), "outcome": settled(call),
		"edit": result.GetEscalation().GetArgumentsPatch(), "editor": text.VisibleLine(result.GetEscalation().GetDecidedBy()),
	}, nil
}

// settled says how an unknown outcome was settled, or nothing.
func settled(call *pb.Call) string {
	r := call.GetResolution()
	if r == nil {
		return ""
	}
	return fmt.Sprintf("Settled as %s by %s", word(r.GetOutcome(), "CALL_OUTCOME_"), text.VisibleLine(r.GetDecidedBy()))
}

func (c *Console) resolve(r *request) (any, error) {
	var body struct {
		// Outcome is "applied" or "not applied".
		Outcome string `json:"outcome"`
		Text    string `json:"text"`
		Reason  string `json:"reason"`
	}
	if err := decode(r.Request, &body); err != nil {
		return nil, err
	}
	// The contract's message, so that its limits hold here too.
	m := &pb.ResolveCallRequest{
		ExecutionId: r.PathValue("id"), Text: body.Text, Reason: body.Reason,
		Outcome: map[string]tool.Outcome{"applied": tool.Applied, "not applied": tool.NotApplied}[body.Outcome],
	}
	if err := protovalidate.Validate(m); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	call, err := c.o.Operator.Settle(r.Context(), r.decider(), tool.ExecutionID(m.GetExecutionId()), &pb.Resolution{
		Outcome: m.GetOutcome(), Text: m.GetText(), Reason: m.GetReason(),
	})
	return object{"outcome": settled(call)}, err
}
