package interceptor

import (
	"context"
	"math/big"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// checkQuotas refuses, or asks about, a call that a quota has no room for.
func (d *decider) checkQuotas(ctx context.Context, read *reading, f *findings) *tool.Error {
	for i := range d.settings.Quotas {
		q := &d.settings.Quotas[i]
		if !q.Names(read.Spec.Name) || q.When != nil && !q.When.Applies(read.policyInput()) {
			continue
		}
		use, verdict, why := d.weigh(ctx, read, q)
		switch {
		case verdict == tool.Allow && !q.Shadow:
			use.Fits = func(used *big.Rat) bool { return q.Short(used, use.Amount) == nil }
		case verdict == tool.Allow:
		case q.Shadow:
			f.shadows = append(f.shadows, policy.Shadow{Name: q.Name, Verdict: verdict, Reason: why.Message})
		case verdict == tool.Ask:
			f.ask(q.Name, why.Message)
			f.overQuotas = append(f.overQuotas, q.Name)
		default:
			f.gatedBy, why.Message = []string{q.Name}, tool.Deniedf(why.Category, why.Code, "%s", why.Message).Message
			return why
		}
		if verdict != tool.Deny && use.Amount.Sign() > 0 {
			f.uses = append(f.uses, use)
		}
	}
	return nil
}

// weigh gives one quota's verdict on a call, and unless that is Allow, the reason.
func (d *decider) weigh(ctx context.Context, read *reading, q *limit.Quota) (quotas.Use, tool.Verdict, *tool.Error) {
	per, amount, err := q.Demand(read.policyInput())
	if err != nil {
		return quotas.Use{}, tool.Deny, tool.Errorf(tool.InvalidParameters, tool.CodeQuotaAmountInvalid,
			"The quota %q cannot count this call of %s: %v.", q.Name, read.Spec.Name, err)
	}
	pool := quotas.Pool{ID: d.store.Digest("quota", q.Name, per), Name: q.Name, Per: secret.Text(read.secrets, per), Window: q.Window}
	use := quotas.Use{Pool: pool, Amount: amount}
	used, err := d.store.Quotas.Used(ctx, pool)
	if err != nil {
		return use, tool.Deny, journal.Down(err)
	}
	short := q.Short(used, amount)
	if short == nil {
		return use, tool.Allow, nil
	}
	freed, at, err := d.store.Quotas.Freeing(ctx, pool, short)
	if err != nil {
		freed = nil
	}
	return use, q.Over, q.Excess(used, amount, freed, at.Sub(d.now()))
}
