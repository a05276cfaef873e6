package interceptor

import (
	"context"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Checked is what would become of a call.
type Checked struct {
	*tool.Result
	// Arguments are the redacted arguments that the tool would get, if they could be read.
	Arguments string
	// GatedBy names what would ask or refuse.
	GatedBy []string
	Shadows []*pb.ShadowDecision
}

// Check says what Run would resolve, repair and decide. It changes nothing.
func (c *Chain) Check(ctx context.Context, request tool.Request) Checked {
	release, ok := c.roomToParse(ctx, limit.ValuesCost(request.RawArguments))
	if !ok {
		result := c.noMemory(ctx, nil)
		result.Text = result.Explain()
		return Checked{Result: result}
	}
	defer release()
	r := c.newRun(request, nil)
	r.envelope = c.open(&request)
	result := c.dryRun(ctx, r)
	p := r.latest
	shown := secret.Message(r.secrets, &pb.Call{Arguments: string(p.Arguments), ShadowDecisions: wire.Each(p.shadows, shadowDecision)}).Value()
	return Checked{result, shown.GetArguments(), p.gatedBy, shown.GetShadowDecisions()}
}

func shadowDecision(s policy.Shadow) *pb.ShadowDecision {
	return &pb.ShadowDecision{Name: s.Name, Decision: s.Verdict.String(), Reason: text.Clip(s.Reason, maxMessage)}
}

// dryRun uses up a run to say what would become of it.
func (c *Chain) dryRun(ctx context.Context, r *run) *tool.Result {
	r.call.ExecutionID, r.call.ApprovalWait, r.dry = "", 0, true
	p, ctx := c.newPass(r), r.secrets.ForLogs(ctx)
	if r.envelope != nil {
		return c.dress(p, c.checkEnvelope(ctx, p))
	}
	return c.dress(p, c.forDryRun(ctx, p))
}

// Assume records that a call has run with this output, so that later checks remember it. No tool
// runs, and whatever the gate would have asked counts as approved. It is for a sidecar that only
// tries a policy, and fails for a call that the gate would refuse.
func (c *Chain) Assume(ctx context.Context, request tool.Request, output tool.Output) *tool.Result {
	approved := func(ctx context.Context, p *pass, next handler) *tool.Result {
		if refusal := c.judge(ctx, p); refusal != nil {
			return tool.Refuse(refusal)
		}
		p.assumedApproved = len(p.reasons) > 0
		return next(ctx, p)
	}
	stages := slices.Concat(c.around(), c.reading(), []stage{{"effects", c.effects}, {"gate", approved}, {"admit", c.admit}})
	ran := func(_ context.Context, p *pass) *tool.Result {
		p.Attempt, p.dispatches = 1, []tool.Dispatch{{Start: c.Now()}}
		return &tool.Result{Status: tool.OK, Output: output}
	}
	return c.link(stages, ran)(ctx, c.newPass(c.newRun(request, nil)))
}
