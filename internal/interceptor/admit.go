package interceptor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// act is the stages of a call that is going to run. admit comes after every refusal, so only a dispatch spends
// anything. retry is innermost, so a call spends once. It returns nil if the call is to be decided again.
func (c *Chain) act(ctx context.Context, o *outcome) *tool.Result {
	if o.Traits.Awaits != "" {
		return c.waitFor(ctx, o)
	}
	r, limits, now := o.run, o.decider.settings.Limits, c.Now()
	if !r.nested() {
		defer c.running.Add(-1)
		if c.running.Add(1) > int64(limits.InFlight) {
			return refusedBy("admit", limits.TooManyRunning())
		}
	}
	if !r.own {
		if excess := c.Sessions.TakeRate(o.Session.ID, limits, now); excess != nil && o.Scripted {
			c.sleep(ctx, excess.Within)
			return nil
		} else if excess != nil {
			return refusedBy("admit", excess.Refusal())
		}
		defer func() {
			if len(o.dispatches) == 0 {
				c.Sessions.ReturnRate(o.Session.ID, now)
			}
		}()
	}
	if err := c.admit(ctx, o); err != nil {
		return from("admit", store.Refusal(err))
	}
	if !o.Key.IsZero() && r.detach != nil {
		r.detach()
	}
	if o.Spec.Script {
		o.Script = &script{chain: c, run: r, names: o.repeat.Call.Names, kept: map[tool.ExecutionID]bool{}}
	}
	defer c.yieldWhenDue(ctx, o)()
	result := from("retry", c.retry(ctx, o))
	result.Escalation = cmp.Or(result.Escalation, o.decider.gate.Decision(ctx, &o.Candidate, &o.findings))
	return result
}

// admit takes, in one transaction, the call's claims, budgets, quotas and a grant for one run, and records its intent.
func (c *Chain) admit(ctx context.Context, o *outcome) error {
	ctx, r, g := context.WithoutCancel(ctx), o.run, o.findings.Grant
	o.Grant, o.Previewed = g, o.findings.Previewed(&o.Candidate)
	o.EffectID, o.NewEffect = o.repeat.EffectID(c.view.Names, &o.Call), o.repeat.Resumes() == ""
	// What is pending after a grant for one run is a twin's, which this run does not make needless.
	if q := o.findings.Question; q != nil && (g == nil || g.Scope != tool.Once) {
		if err := c.Store.Approvals.NotNeeded(ctx, q); errors.Is(err, approvals.ErrDeniedMeanwhile) {
			return err // Any other fault is met again below.
		}
	}
	spend := journal.Spend{MayWrite: o.MayWrite(), Harmless: !o.MayWrite() && !o.Spec.Script && r.yield == nil, Budgets: o.findings.Budgets}
	if o.MayWrite() || !o.Key.IsZero() {
		spend.Claims = c.Store.Claims.Wish(o.repeat, o.decider.settings.Effects, o.EffectID)
	}
	if len(o.findings.Uses) > 0 {
		spend.Charges = append(spend.Charges, c.Store.Quotas.Take(o.findings.Uses, o.ExecutionID))
	}
	for _, g := range o.Edit.With(g) {
		spend.Charges = append(spend.Charges, c.Store.Approvals.Use(g.ID, o.ExecutionID))
	}
	if values := o.decider.gate.ApprovedValues(&o.Candidate, &o.findings); values != nil {
		spend.Charges = append(spend.Charges, c.Store.Exposures.Approve(&o.Session, values))
	}
	err := r.intent.Begin(ctx, spend, func() journal.Record { return o.record(nil) })
	if err == nil && o.MayWrite() && spend.Claims.Caller() == effect.Waiting && !r.intent.Yielded() {
		r.receipt.Add(spend.Claims.Session, o.ExecutionID, spend.Claims.Bare())
	}
	// A read goes on without the journal, unless that would lift a limit which outlasts the turn.
	lasting := slices.ContainsFunc(spend.Budgets, func(b tool.Budget) bool { return !strings.HasPrefix(b.Name, limit.TurnBudget) })
	if errors.Is(err, sqldb.ErrUnavailable) && !o.MayWrite() && len(spend.Charges) == 0 && !lasting {
		return nil
	}
	return err
}
