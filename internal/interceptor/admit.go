package interceptor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/effects"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// admit takes a slot and a place in the rate window. Then, in one transaction, it takes the key,
// spends the budgets and a grant for one run, and records the intent.
func (c *Chain) admit(ctx context.Context, p *pass, next handler) *tool.Result {
	if !p.nested() {
		defer c.inFlight.Add(-1)
		if most := p.settings.Limits.InFlight; c.inFlight.Add(1) > int64(most) {
			e := tool.Errorf(tool.ResourceExhausted, tool.CodeOverloaded, "%s%d calls are running, which is the sidecar's limit. Try again shortly.", denied, most)
			e.Retryable, e.RetryAfter = true, time.Second
			return tool.Refuse(e)
		}
	}
	now := c.Now()
	if excess := c.sessions.TakeRate(p.Session.ID, p.settings.Limits, now); excess != nil {
		return tool.Refuse(rateRefusal(excess))
	}
	defer func() {
		if len(p.dispatches) == 0 {
			c.sessions.ReturnRate(p.Session.ID, now)
		}
	}()
	if refusal := c.begin(ctx, p); refusal != nil {
		return refusal
	}
	if !p.Key.IsZero() && p.detach != nil {
		p.detach()
	}
	return next(ctx, p)
}

func (c *Chain) begin(ctx context.Context, p *pass) *tool.Result {
	spend := p.spend
	spend.MayWrite, spend.Claim, spend.Budgets = p.MayWrite(), p.claim, budgetsOf(p)
	p.EffectID = c.effectID(p)
	for _, g := range p.grants() {
		spend.Charges = append(spend.Charges, c.Store.Approvals.Use(g.ID, p.ExecutionID))
	}
	if approved := c.approvedValues(p); approved != nil {
		spend.Charges = append(spend.Charges, approved)
	}
	var err error
	p.intent, err = c.Store.Journal.Begin(context.WithoutCancel(ctx), p.intent, spend, func() journal.Record { return p.record(nil) })
	if err == nil {
		return nil
	}
	// A read goes on without the journal, unless that would lift a limit which outlasts the turn.
	lasting := slices.ContainsFunc(spend.Budgets, func(b tool.Budget) bool { return !strings.HasPrefix(b.Name, limit.TurnBudget) })
	if errors.Is(err, sqldb.ErrUnavailable) && !p.MayWrite() && len(spend.Charges) == 0 && !lasting {
		return nil
	}
	return storeRefusal(p, err)
}

// lostRaces are the store's refusals of a call that another overtook after decide had looked. The next
// pass sees why.
var lostRaces = []error{journal.ErrKeyTaken, journal.ErrRepeat, effects.ErrTaken, quotas.ErrOver, approvals.ErrGrantGone, approvals.ErrDeniedMeanwhile}

// storeRefusal is the result of a call that the store turned away, or could not record.
func storeRefusal(p *pass, err error) *tool.Result {
	if slices.ContainsFunc(lostRaces, func(race error) bool { return errors.Is(err, race) }) {
		return p.again()
	}
	if errors.Is(err, sqldb.ErrDamaged) {
		return tool.Refuse(journalDamaged())
	}
	if result := keyRefusal(err); result != nil {
		return result
	}
	if refusal := budgetRefusal(err); refusal != nil {
		refusal.Stage = "gate" // The call lost a race that the gate would have told it of a moment later.
		return tool.Refuse(refusal)
	}
	return tool.Refuse(journalDown(err))
}
