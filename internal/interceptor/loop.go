package interceptor

import (
	"context"
	"hash/maphash"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var seed = maphash.MakeSeed()

func hash(parts ...string) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, part := range parts {
		h.WriteString(part)
		h.WriteByte(0)
	}
	return h.Sum64()
}

// loop stops the same call with the same outcome from repeating for ever.
func (c *Chain) loop(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	st := stateOf(call)
	// The calls that a tool makes are counted apart, or they would break their parent's streak.
	lane, same := call.Session.ID+st.lane, hash(call.Name, canonical(call))
	if n, looping := c.sessions.Looping(lane, same, st.settings.Limits.Repeats, c.Now()); looping && ctx.Err() == nil {
		return tool.Refuse(loopRefusal(n))
	}
	result := next(ctx, call)
	if st.checking || st.again || st.expanded || call.Traits.Poll || result.Status == tool.ApprovalRequired || result.Status == tool.Skipped {
		return result
	}
	outcome := hash(result.Gist)
	switch e := result.Error; {
	case e != nil && result.Status == tool.Refused && e.Retryable:
		return result // It was told to wait and try again, as by a rate limit.
	case result.Gist != "":
	case e != nil:
		outcome = hash(e.Code, e.Message, result.Text, string(result.JSON))
	default:
		outcome = hash(result.Text, string(result.JSON))
		for _, p := range result.Content {
			outcome = outcome*31 + maphash.Bytes(seed, p.Data) + hash(p.Text, p.URI)
		}
	}
	var own *tool.Limit
	if call.Spec != nil {
		own = call.Spec.Repeats
	}
	c.sessions.Observe(lane, same, outcome, own, c.Now())
	return result
}

func loopRefusal(n int) *tool.Error {
	return tool.Errorf(tool.ResourceExhausted, "loop_detected",
		"%sThis same call has had the same outcome %d times in a row, which is the limit. Change course: use other arguments or another tool, or tell the user what is in the way.",
		denied, n)
}
