package interceptor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/limit"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// admit takes a slot and a place in the rate window. Then, in one transaction, it takes the key,
// spends the budgets and a grant for one run, and records the intent.
func (c *Chain) admit(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	if !st.nested {
		defer c.inFlight.Add(-1)
		if most := st.settings.Limits.InFlight; c.inFlight.Add(1) > int64(most) {
			e := tool.Errorf(tool.ResourceExhausted, "overloaded", "%s%d calls are running, which is the sidecar's limit. Try again shortly.", denied, most)
			e.Retryable, e.RetryAfter = true, time.Second
			return tool.Refuse(e)
		}
	}
	now := c.Now()
	if excess := c.sessions.TakeRate(call.Session.ID, st.settings.Limits, now); excess != nil {
		return tool.Refuse(rateRefusal(excess))
	}
	defer func() {
		if len(call.Dispatches) == 0 {
			c.sessions.ReturnRate(call.Session.ID, now)
		}
	}()
	if refusal := c.begin(ctx, call); refusal != nil {
		return refusal
	}
	if !call.Key.IsZero() && st.detach != nil {
		st.detach()
	}
	return next(ctx, call)
}

func (c *Chain) begin(ctx context.Context, call *tool.Call) *tool.Result {
	st := stateOf(call)
	spend := &store.Spend{Session: call.Session.ID, Claim: st.claim, Budgets: budgetsOf(call)}
	if call.Grant != nil {
		spend.Grant = call.Grant.ID
	}
	if !call.MayWrite() && call.Key.IsZero() && len(spend.Budgets) == 0 && call.Grant == nil {
		return nil
	}
	if crashpoint.IntentOff() {
		st.spent = spend
		return nil
	}
	record := c.record(call, nil)
	record.Key, st.begun = call.Key, true
	crashpoint.Reach(crashpoint.BeforeIntent)
	err := c.Store.Begin(context.WithoutCancel(ctx), record, spend, call.MayWrite())
	crashpoint.Reach(crashpoint.AfterIntent)
	if err == nil {
		st.spent = spend
		return nil
	}
	// A read goes on without the journal, unless that would lift a limit which outlasts the turn.
	lasting := slices.ContainsFunc(spend.Budgets, func(b tool.Budget) bool { return !strings.HasPrefix(b.Name, limit.TurnBudget) })
	if !store.Refused(err) && !call.MayWrite() && call.Grant == nil && !lasting {
		return nil
	}
	return storeRefusal(call, err)
}

// storeRefusal is the result of a call that the store turned away, or could not record.
func storeRefusal(call *tool.Call, err error) *tool.Result {
	if errors.Is(err, store.ErrKeyTaken) || errors.Is(err, store.ErrGrantGone) {
		return again(call)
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
