package gate

import (
	"context"
	"math/big"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// checkQuotas refuses, or asks about, a call that a quota has no room for.
func (g *Gate) checkQuotas(ctx context.Context, c *Candidate, f *Findings) *tool.Error {
	for i := range g.Quotas {
		q := &g.Quotas[i]
		if !q.Names(c.Spec.Name) || q.When != nil && !q.When.Applies(c.Input()) {
			continue
		}
		use, verdict, why := g.weigh(ctx, c, q)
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
			f.Uses = append(f.Uses, use)
		}
	}
	return nil
}

// weigh gives one quota's verdict on a call, and unless that is Allow, the reason.
func (g *Gate) weigh(ctx context.Context, c *Candidate, q *limit.Quota) (limit.Use, tool.Verdict, *tool.Error) {
	per, amount, err := q.Demand(c.Input())
	if err != nil {
		return limit.Use{}, tool.Deny, tool.Errorf(tool.InvalidParameters, tool.CodeQuotaAmountInvalid,
			"The quota %q cannot count this call of %s: %v.", q.Name, c.Spec.Name, err)
	}
	pool := limit.Pool{ID: g.Digest("quota", q.Name, per), Name: q.Name, Per: secret.Text(c.Masker, per), Window: q.Window}
	use := limit.Use{Pool: pool, Amount: amount}
	used, err := g.Pools.Used(ctx, pool)
	if err != nil {
		return use, tool.Deny, tool.JournalDown(err)
	}
	short := q.Short(used, amount)
	if short == nil {
		return use, tool.Allow, nil
	}
	freed, at, err := g.Pools.Freeing(ctx, pool, short)
	if err != nil {
		freed = nil
	}
	return use, q.Over, q.Excess(used, amount, freed, at.Sub(g.Now()))
}
