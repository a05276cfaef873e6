package interceptor

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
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
	// Copy says that it is the same write as an earlier call of its message.
	Copy, ReadOnly bool
}

// Check says what Run would resolve, repair and decide. It changes nothing.
func (c *Chain) Check(ctx context.Context, request tool.Request) Checked {
	return c.Review(ctx, []tool.Request{request})[0]
}

// Review is Check for the calls of one message, among which it finds the copies.
func (c *Chain) Review(ctx context.Context, requests []tool.Request) []Checked {
	release, ok := c.Intake.RoomToParse(ctx, wire.Each(requests, func(r tool.Request) string { return r.RawArguments })...)
	if !ok {
		result := refusedBy("admit", c.Settings().Limits.NoMemory())
		result.Text = result.Explain()
		return slices.Repeat([]Checked{{Result: result}}, len(requests))
	}
	defer release()
	runs := wire.Each(requests, func(request tool.Request) *run {
		r := c.newRun(request, nil)
		r.envelope = c.decider().open(&request)
		return r
	})
	c.decider().markCopies(ctx, runs)
	return wire.Each(runs, func(r *run) Checked {
		o := c.foresee(ctx, r)
		shown := &pb.Call{Arguments: string(o.Arguments)}
		o.findings.Describe(&o.Candidate, shown)
		shown = secret.Message(r.secrets, shown).Value()
		return Checked{o.result, shown.GetArguments(), shown.GetGatedBy(), shown.GetShadowDecisions(), o.Duplicate, !o.MayWrite()}
	})
}

// foresee uses up a run to put its plan into words.
func (c *Chain) foresee(ctx context.Context, r *run) *outcome {
	r.call.ExecutionID, ctx = "", r.secrets.ForLogs(ctx)
	o := c.newOutcome(r)
	says := func(words string) *tool.Result {
		return &tool.Result{Status: tool.OK, Output: tool.Output{Text: words}}
	}
	o.survive(ctx, func() {
		o.plan = c.decider().decide(ctx, r)
		switch action := o.repeat.Action; {
		case o.step == refuse:
			o.result = o.refusal
		case o.step == ask:
			o.result = from("gate", approval.Required(o.Spec.Name, o.findings.Reason(&o.Candidate), o.findings.Pending))
		case o.step == open:
			children := c.entryRuns(r.call.Request, r.envelope.Children, r)
			c.decider().markCopies(ctx, children)
			o.result = envelope.Join(wire.Each(children, func(child *run) *tool.Result { return c.foresee(ctx, child).result }))
		case o.step == followEarlier && action == effect.Replay:
			o.result = says("The call would not run: it would get the result of " + string(o.repeat.Cause.ID) + ".")
			o.result.Replayed = true
		case o.step == followEarlier && action != effect.Recheck:
			o.result = says("The call would wait for the same call, which is running now.")
		default:
			o.result = says("The call would run.")
			o.result.Escalation = o.decider.gate.Decision(ctx, &o.Candidate, &o.findings)
		}
	})
	o.present(c.Now())
	return o
}

// Assume records that a call has run with this output, so that later checks remember it. No tool
// runs, and whatever the gate would have asked counts as approved. It is for a sidecar that only
// tries a policy, and fails for a call that the gate would refuse.
func (c *Chain) Assume(ctx context.Context, request tool.Request, output tool.Output) *tool.Result {
	r := c.newRun(request, nil)
	r.receipt = c.Store.Claims.Receipt(ctx)
	defer r.receipt.Close()
	return c.around(ctx, r, func(ctx context.Context, o *outcome) {
		o.plan = c.decider().decide(ctx, r)
		o.result = cmp.Or(o.refusal, &tool.Result{Status: tool.OK, Output: output})
		if o.step != ask && o.step != proceed {
			return
		}
		if err := c.admit(ctx, o); err != nil {
			o.result = refusedBy("admit", tool.JournalDown(err))
			return
		}
		o.Attempt, o.dispatches = 1, []tool.Dispatch{{Start: c.Now()}}
		if o.MayWrite() {
			o.state = effect.TookEffect
		}
		c.Sessions.TakeRate(o.Session.ID, o.decider.settings.Limits, c.Now()) // The gate has found room.
	})
}

// Reread finds out again what a stored call means, with no repair. It refuses one that cannot be read
// now, as when its tool is away.
func (c *Chain) Reread(ctx context.Context, name, arguments string, session tool.Session) (policy.Input, *tool.Error) {
	d, exact := *c.decider(), *c.Settings()
	exact.Repair, d.settings = false, &exact
	read, refusal := d.read(ctx, c.newRun(tool.Request{Name: name, RawArguments: arguments, Session: session}, nil))
	if refusal != nil {
		refusal.Error.Message = read.clean(refusal.Error.Message)
		return policy.Input{}, refusal.Error
	}
	return read.Input(), nil
}
