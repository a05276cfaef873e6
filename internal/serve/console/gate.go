package console

import (
	"errors"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const maxShadowed = 200

// gate shows what the quotas have used, and what shadow mode would have decided lately.
func (c *Console) gate(r *request) (any, error) {
	quotas, quotasErr := c.o.Operator.Quotas(r.Context())
	calls, callsErr := c.o.Store.Journal.RecentShadowed(r.Context(), maxShadowed)
	var shadows []object
	for _, call := range calls {
		name := call.GetResult().GetTool()
		for _, s := range call.GetShadowDecisions() {
			shadows = append(shadows, object{
				"name": text.VisibleLine(s.GetName()), "decision": s.GetDecision(), "reason": s.GetReason(), "tool": text.VisibleLine(name),
				"gist": gist(name, call.GetArguments()), "session": sessionRef(call.GetSessionId()), "created": call.GetCreateTime().AsTime(),
			})
		}
	}
	return object{"shadows": shadows, "limit": maxShadowed, "more": quotas.GetTruncated(), "quotas": wire.Each(quotas.GetUses(), func(u *pb.QuotaUse) object {
		return object{
			"name": text.VisibleLine(u.GetName()), "per": text.VisibleLine(u.GetPer()), "used": u.GetUsed(), "max": u.GetMax(),
			"window": text.Duration(u.GetWindow().AsDuration()), "shadow": u.GetShadow(),
		}
	})}, errors.Join(quotasErr, callsErr)
}
