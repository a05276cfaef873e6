package interceptor

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// admit takes the key and records the intent, in one transaction.
func (c *Chain) admit(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	spend := &store.Spend{Session: call.Session.ID, Claim: st.claim}
	if (call.MayWrite() || !call.Key.IsZero()) && !crashpoint.IntentOff() {
		record := c.record(call, nil)
		record.Key, st.begun = call.Key, true
		err := c.Store.Begin(ctx, record, spend, call.MayWrite())
		if refusal := keyRefusal(err); refusal != nil {
			return refusal
		}
		if err != nil {
			st.lostKey = errors.Is(err, store.ErrKeyTaken)
			return tool.Refuse(journalDown(err))
		}
		st.spent = spend
	}
	if !call.Key.IsZero() && st.detach != nil {
		st.detach()
	}
	return next(ctx, call)
}
