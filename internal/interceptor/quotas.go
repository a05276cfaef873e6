package interceptor

import (
	"context"
	"fmt"
	"math/big"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// checkQuotas refuses, or asks about, a call that a quota has no room for.
func (c *Chain) checkQuotas(ctx context.Context, p *pass) *tool.Error {
	var uses []quotas.Use
	for i := range p.settings.Quotas {
		q := &p.settings.Quotas[i]
		if !q.Names(p.Spec.Name) || q.When != nil && !q.When.Applies(p.policyInput()) {
			continue
		}
		use, verdict, why := c.weigh(ctx, p, q)
		switch {
		case verdict == tool.Allow:
		case q.Shadow:
			p.shadows = append(p.shadows, policy.Shadow{Name: q.Name, Verdict: verdict, Reason: why.Message})
		case verdict == tool.Ask:
			p.ask(q.Name, why.Message)
			p.guarded, p.overQuotas = true, p.overQuotas+"\x00"+q.Name
		default:
			p.gatedBy, why.Message = []string{q.Name}, denied+why.Message
			return why
		}
		if verdict == tool.Allow && !q.Shadow {
			use.Max = q.Max.Rat()
		}
		if verdict != tool.Deny && use.Amount.Sign() > 0 {
			uses = append(uses, use)
		}
	}
	if len(uses) > 0 {
		p.spend.Charges = append(p.spend.Charges, c.Store.Quotas.Take(uses, p.ExecutionID))
	}
	return nil
}

// weigh gives one quota's verdict on a call, and unless that is Allow, the reason.
func (c *Chain) weigh(ctx context.Context, p *pass, q *limit.Quota) (quotas.Use, tool.Verdict, *tool.Error) {
	per, amount, err := q.Demand(p.policyInput())
	if err != nil {
		return quotas.Use{}, tool.Deny, tool.Errorf(tool.InvalidParameters, tool.CodeQuotaAmountInvalid,
			"The quota %q cannot count this call of %s: %v.", q.Name, p.Spec.Name, err)
	}
	pool := quotas.Pool{ID: c.Store.Digest("quota", q.Name, per), Name: q.Name, Per: secret.Text(p.secrets, per), Window: q.Window}
	use := quotas.Use{Pool: pool, Amount: amount}
	used, err := c.Store.Quotas.Used(ctx, pool)
	if err != nil {
		return use, tool.Deny, journalDown(err)
	}
	left := new(big.Rat).Sub(q.Max.Rat(), used)
	short := new(big.Rat).Sub(amount, left)
	if short.Sign() <= 0 || amount.Sign() == 0 {
		return use, tool.Allow, nil
	}
	if left.Sign() < 0 {
		left.SetInt64(0)
	}
	e := tool.Errorf(tool.ResourceExhausted, tool.CodeQuotaExceeded, "The quota %q allows %s in %s. This call needs %s, and %s is left.",
		q.Name, limit.Format(q.Max.Rat()), text.Duration(q.Window), text.Clip(limit.Format(amount), 100), limit.Format(left))
	if amount.Cmp(q.Max.Rat()) > 0 {
		e.Message += " It is more than the whole quota, so waiting does not help."
	} else if freed, at, err := c.Store.Quotas.Freeing(ctx, pool, short); err == nil {
		e.Retryable, e.RetryAfter = true, at.Sub(c.Now())
		e.Message += fmt.Sprintf(" %s more comes free in %s.", limit.Format(freed), text.Duration((e.RetryAfter + time.Second - 1).Truncate(time.Second)))
	}
	return use, q.Over, e
}

// maxListedPools is how many pools of one quota are listed.
const maxListedPools = 1000

// Quotas lists what the pools of each configured quota have used.
func (c *Chain) Quotas(ctx context.Context) (*pb.ListQuotasResponse, error) {
	list := &pb.ListQuotasResponse{}
	for _, q := range c.settings.Load().Quotas {
		usages, err := c.Store.Quotas.Usages(ctx, q.Name, q.Window, maxListedPools+1)
		if err != nil {
			return nil, err
		}
		if len(usages) > maxListedPools {
			usages, list.Truncated = usages[:maxListedPools], true
		}
		if len(usages) == 0 {
			usages = []quotas.Usage{{Used: new(big.Rat)}}
		}
		for _, u := range usages {
			list.Uses = append(list.Uses, &pb.QuotaUse{
				Name: q.Name, Per: u.Per, Used: limit.Format(u.Used), Max: limit.Format(q.Max.Rat()), Window: durationpb.New(q.Window), Shadow: q.Shadow,
			})
		}
	}
	return list, nil
}
