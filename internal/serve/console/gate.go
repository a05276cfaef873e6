package console

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const maxShadowed = 200

// share is how full a pool is, up to 1.
func share(u *pb.QuotaUse) float64 {
	used, _ := strconv.ParseFloat(u.GetUsed(), 64) // The sidecar wrote both.
	most, _ := strconv.ParseFloat(u.GetMax(), 64)
	if used >= most {
		return 1
	}
	return used / most
}

// gate shows what the quotas have used, the fullest first, and what shadow mode would have decided, the latest first.
func (c *Console) gate(r *request) (any, error) {
	quotas, quotasErr := c.o.Operator.Quotas(r.Context())
	calls, callsErr := c.o.Store.Journal.RecentShadowed(r.Context(), maxShadowed)
	slices.SortStableFunc(calls, func(a, b *pb.Call) int { return b.GetCreateTime().AsTime().Compare(a.GetCreateTime().AsTime()) })
	slices.SortFunc(quotas.GetUses(), func(a, b *pb.QuotaUse) int {
		return cmp.Or(cmp.Compare(share(b), share(a)), cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetPer(), b.GetPer()))
	})
	var shadows []object
	for _, call := range calls {
		name := call.GetResult().GetTool()
		for _, s := range call.GetShadowDecisions() {
			shadows = append(shadows, object{
				"name": text.VisibleLine(s.GetName()), "decision": s.GetDecision(), "reason": s.GetReason(), "tool": text.VisibleLine(name),
				"gist": gist(name, call.GetArguments()), "session": sessionRef(call.GetSessionId()), "created": call.GetCreateTime().AsTime(),
				"id": call.GetResult().GetExecutionId(),
			})
		}
	}
	return object{"shadows": shadows, "limit": maxShadowed, "more": quotas.GetTruncated(), "quotas": wire.Each(quotas.GetUses(), func(u *pb.QuotaUse) object {
		return object{
			"name": text.VisibleLine(u.GetName()), "per": text.VisibleLine(u.GetPer()), "used": u.GetUsed(), "max": u.GetMax(),
			"window": text.Duration(u.GetWindow().AsDuration()), "shadow": u.GetShadow(), "share": share(u),
		}
	})}, errors.Join(quotasErr, callsErr)
}
