package interceptor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxNamedValues is how many values a reason names.
const maxNamedValues = 5

// RecordContext tells the gate of text that a session's model is given and that no tool wrote.
func (c *Chain) RecordContext(ctx context.Context, session *tool.Session, text string, fromUser bool) error {
	switch settings := &c.settings.Load().Flow; {
	case !settings.On():
		return nil
	case !fromUser:
		return c.Store.Exposures.Expose(ctx, session.ID)
	case settings.TrustUserText && settings.Mode == flow.Ask:
		return c.Store.Exposures.AddUserText(ctx, session, secret.Text(c.Secrets.Scope(), text))
	}
	return nil
}

func trusted(e *catalog.Entry) bool {
	return e != nil && e.Settings.Output != nil && bool(*e.Settings.Output)
}

// expose notes that the session is about to be given the words of a tool, which is nil if it is gone.
func (c *Chain) expose(ctx context.Context, p *pass, from *catalog.Entry) {
	if !p.settings.Flow.On() || p.unseen || trusted(from) || from != nil && from.Spec.Relays {
		return
	}
	if err := c.Store.Exposures.Expose(ctx, p.Session.ID); err != nil {
		c.Log.WarnContext(ctx, "a session's exposure is not in the store yet", "session", p.Session.ID, "error", err)
	}
}

// vouches reports whether the values in a result may be sent to: those of a trusted read that made no other call.
func (p *pass) vouches(result *tool.Result) bool {
	return p.settings.Flow.On() && result.Status == tool.OK && trusted(p.entry) && !p.MayWrite() && !p.Spec.Relays && p.children.Load() == 0
}

func (p *pass) flowCall() flow.Call {
	irreversible := p.entry.Settings.Irreversible
	return flow.Call{MayWrite: p.MayWrite(), Sandboxed: p.sandboxed(), Destinations: p.Spec.Destinations, Irreversible: irreversible != nil && *irreversible}
}

// checkFlow asks about a sink in an exposed session, unless all that it sends to is vouched for.
func (c *Chain) checkFlow(ctx context.Context, p *pass) *tool.Error {
	settings := &p.settings.Flow
	if !settings.On() || !p.flowCall().IsSink() || !c.Store.Exposures.Exposed(ctx, p.Session.ID) {
		return nil
	}
	values, call := flow.Values(p.Arguments, p.Spec.Destinations), p.flowCall()
	call.Parameters = p.entry.Schema.Parameters()
	why := settings.AlwaysAsks(call)
	if why == "" && len(values) > flow.MaxValues {
		why = fmt.Sprintf("the call has more than %d destinations and links", flow.MaxValues)
	}
	if why == "" {
		if values = c.unvouched(ctx, p, settings.Untrusted(values)); len(values) == 0 {
			return nil
		}
		why = "nothing trusted vouches for " + p.quoteValues(values)
	}
	reason := "This session has read untrusted text, and " + why + "."
	if settings.Shadow {
		p.shadows = append(p.shadows, policy.Shadow{Name: "flow", Verdict: tool.Ask, Reason: reason})
		return nil
	}
	p.ask("flow", reason)
	p.guarded, p.unvouched = true, values[:min(len(values), maxNamedValues)]
	return nil
}

func (p *pass) quoteValues(values []string) string {
	named := wire.Each(values[:min(len(values), maxNamedValues)], func(value string) string { return strconv.Quote(text.Clip(p.clean(value), 200)) })
	if more := len(values) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, ", ")
}

// unvouched returns the values that neither the user, an approval nor a trusted read vouches for. What
// cannot be read from the store vouches for nothing.
func (c *Chain) unvouched(ctx context.Context, p *pass, values []string) []string {
	if len(values) == 0 {
		return nil
	}
	_ = c.Store.Exposures.Vouchers(ctx, &p.Session, func(text string, approved bool) {
		if approved {
			values = slices.DeleteFunc(values, func(value string) bool { return flow.Same(value, text) })
		} else if p.settings.Flow.TrustUserText {
			values = slices.DeleteFunc(values, flow.UserText(text).Vouches)
		}
	})
	if len(values) == 0 {
		return nil
	}
	_ = c.Store.Journal.Vouching(ctx, p.Session.ID, func(call *pb.Call, whole string) bool {
		r := call.GetResult()
		// Where a text is cut, a part of an address could pass for a whole one. Arguments that are masked
		// may have been echoed.
		texts := []string{r.GetOutputJson(), whole}
		if !r.GetTruncated() {
			texts[1] = r.GetText()
		}
		if call.GetPrincipal() == p.Session.Principal && !call.GetAbridged() && !strings.Contains(call.GetArguments(), secret.Mask) {
			values = slices.DeleteFunc(values, flow.Output(call.GetArguments(), texts...).Vouches)
		}
		return len(values) > 0
	})
	return values
}

// origins tells an approver in whose output the values that flow asks about first stood.
func (c *Chain) origins(ctx context.Context, p *pass) (words string) {
	if len(p.unvouched) == 0 {
		return ""
	}
	first, _ := c.Store.Journal.FirstOutputs(ctx, p.Session.ID, p.unvouched) // The question stands without them.
	for _, value := range p.unvouched {
		if r := first[value]; r != nil {
			words += fmt.Sprintf(" %s first appeared in the output of %s (%s).", p.quoteValues([]string{value}), r.GetTool(), r.GetExecutionId())
		}
	}
	return words
}

// approvedValues returns the charge that makes an approver's yes vouch for the call's values from now
// on, or nil. A widened grant was not given in view of them.
func (c *Chain) approvedValues(p *pass) func(sqldb.Conn) error {
	seen := p.assumedApproved || p.Grant != nil && !p.Grant.Reach.Widened() && p.Grant.Session == p.Session.ID
	if !seen || p.settings.Flow.Mode != flow.Ask || !p.flowCall().IsSink() {
		return nil
	}
	values := flow.Values(p.Arguments, p.Spec.Destinations)
	return c.Store.Exposures.Approve(&p.Session, wire.Each(values, func(value string) secret.Redacted[string] { return secret.Text(p.secrets, value) }))
}
