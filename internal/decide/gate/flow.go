package gate

import (
	"context"
	"fmt"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (c *Candidate) flowCall() flow.Call {
	return flow.Call{MayWrite: c.MayWrite(), Sandboxed: c.Confined() || c.Spec.Relays, Destinations: c.Spec.Destinations, Irreversible: c.Irreversible}
}

// checkFlow asks about a sink in an exposed session, unless all that it sends to is vouched for.
func (g *Gate) checkFlow(ctx context.Context, c *Candidate, f *Findings) *tool.Error {
	settings, call := &g.Flow, c.flowCall()
	if !settings.On() {
		return nil
	}
	if call = call.Given(c.Arguments); !call.IsSink() || !g.Exposures.Exposed(ctx, c.Session.ID) {
		return nil
	}
	call.Parameters = c.Schema.Parameters()
	reason, values := settings.Judge(ctx, call, c.Arguments, c.redact, func(doubts *flow.Doubts) {
		// What cannot be read from the store vouches for nothing.
		_ = g.Exposures.Vouchers(ctx, &c.Session, doubts.HearVoucher)
		if doubts.Remain() {
			_ = g.Journal.Vouching(ctx, c.Session.ID, func(call *pb.Call, whole string) bool {
				doubts.HearRead(call, whole, c.Session.Principal)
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

// origins tells an approver in whose output the values that flow asks about first stood.
func (g *Gate) origins(ctx context.Context, c *Candidate, f *Findings) (words string) {
	if len(f.unvouched) == 0 {
		return ""
	}
	first, _ := g.Journal.FirstOutputs(ctx, c.Session.ID, f.unvouched) // The question stands without them.
	for _, value := range f.unvouched {
		if r := first[value]; r != nil {
			words += fmt.Sprintf(" %s first appeared in the output of %s (%s).", flow.Quote(c.redact(value)), r.GetTool(), r.GetExecutionId())
		}
	}
	return words
}

// ApprovedValues gives the values that an approver's yes vouches for from now on. A widened grant was not given
// in view of them. A call that runs although it must ask is assumed to be approved.
func (g *Gate) ApprovedValues(c *Candidate, f *Findings) []secret.Redacted[string] {
	seen := f.MustAsk() || f.Grant != nil && !f.Grant.Reach.Widened() && f.Grant.Session == c.Session.ID
	if !seen || g.Flow.Mode != flow.Ask || !c.flowCall().IsSink() {
		return nil
	}
	return wire.Each(flow.Values(c.Arguments, c.Spec.Destinations), func(value string) secret.Redacted[string] { return secret.Text(c.Masker, value) })
}
