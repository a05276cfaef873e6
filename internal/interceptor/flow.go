package interceptor

import (
	"context"
	"fmt"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (read *reading) flowCall() flow.Call {
	irreversible := read.entry.Settings.Irreversible
	return flow.Call{MayWrite: read.MayWrite(), Sandboxed: read.Confined() || read.Spec.Relays, Destinations: read.Spec.Destinations, Irreversible: irreversible != nil && *irreversible}
}

// checkFlow asks about a sink in an exposed session, unless all that it sends to is vouched for.
func (d *decider) checkFlow(ctx context.Context, read *reading, f *findings) *tool.Error {
	settings, call := &d.settings.Flow, read.flowCall()
	if !settings.On() {
		return nil
	}
	if call = call.Given(read.Arguments); !call.IsSink() || !d.store.Exposures.Exposed(ctx, read.Session.ID) {
		return nil
	}
	call.Parameters = read.entry.Schema.Parameters()
	reason, values := settings.Judge(ctx, call, read.Arguments, read.clean, func(doubts *flow.Doubts) {
		// What cannot be read from the store vouches for nothing.
		_ = d.store.Exposures.Vouchers(ctx, &read.Session, doubts.HearVoucher)
		if doubts.Remain() {
			_ = d.store.Journal.Vouching(ctx, read.Session.ID, func(call *pb.Call, whole string) bool {
				doubts.HearRead(call, whole, read.Session.Principal)
				return doubts.Remain()
			})
		}
	})
	switch {
	case reason == "":
	case settings.Shadow:
		f.shadows = append(f.shadows, policy.Shadow{Name: "flow", Verdict: tool.Ask, Reason: reason})
	default:
		f.ask("flow", reason)
		f.flow, f.unvouched = true, values
	}
	return nil
}

// expose notes that the session is about to be given the words of a tool, which is nil if it is gone.
func (c *Chain) expose(ctx context.Context, o *outcome, from *catalog.Entry) {
	if !o.decider.settings.Flow.On() || o.run.own || from.Trusted() || from != nil && from.Spec.Relays {
		return
	}
	if err := c.Store.Exposures.Expose(ctx, o.Session.ID); err != nil {
		c.Log.WarnContext(ctx, "a session's exposure is not in the store yet", "session", o.Session.ID, "error", err)
	}
}

// vouches reports whether the values in the result may be sent to: those of a trusted read that made no other call.
func (o *outcome) vouches() bool {
	return o.decider.settings.Flow.On() && o.result.Status == tool.OK && o.entry.Trusted() && !o.MayWrite() && !o.Spec.Relays && o.run.children.Load() == 0
}

// origins tells an approver in whose output the values that flow asks about first stood.
func (p *plan) origins(ctx context.Context) (words string) {
	if len(p.findings.unvouched) == 0 {
		return ""
	}
	first, _ := p.decider.store.Journal.FirstOutputs(ctx, p.Session.ID, p.findings.unvouched) // The question stands without them.
	for _, value := range p.findings.unvouched {
		if r := first[value]; r != nil {
			words += fmt.Sprintf(" %s first appeared in the output of %s (%s).", flow.Quote(p.clean(value)), r.GetTool(), r.GetExecutionId())
		}
	}
	return words
}

// approvedValues gives the values that an approver's yes vouches for from now on. A widened grant was not given
// in view of them. A call that is admitted although its plan is to ask is assumed to be approved.
func (o *outcome) approvedValues() []secret.Redacted[string] {
	seen := o.step == ask || o.Grant != nil && !o.Grant.Reach.Widened() && o.Grant.Session == o.Session.ID
	if !seen || o.decider.settings.Flow.Mode != flow.Ask || !o.flowCall().IsSink() {
		return nil
	}
	return wire.Each(flow.Values(o.Arguments, o.Spec.Destinations), func(value string) secret.Redacted[string] { return secret.Text(o.secrets, value) })
}
