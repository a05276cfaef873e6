package interceptor

import (
	"context"
	"fmt"
	"hash/maphash"
	"strconv"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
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

// loop stops a call, or a cycle of calls, with unchanged outcomes from repeating for ever.
func (c *Chain) loop(ctx context.Context, p *pass, next handler) *tool.Result {
	lane, same := p.Session.ID, hash(p.Name, p.canonical(), strconv.FormatBool(p.CutOff))
	if p.nested() {
		lane += "\x00" + string(p.madeBy) // Or a tool's calls would break its own streak.
	}
	if loop := c.sessions.Looping(lane, same, p.settings.Limits.Repeats, c.Now()); loop != nil && ctx.Err() == nil {
		return tool.Refuse(loopRefusal(loop))
	}
	result := next(ctx, p)
	if p.dry || p.outdated || p.answeredBy != nil || p.envelope != nil && p.envelope.Fault == nil || p.Traits.Poll || result.Status == tool.ApprovalRequired || result.Status == tool.Skipped {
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
		for _, part := range result.Content {
			outcome = outcome*31 + maphash.Bytes(seed, part.Data) + hash(part.Text, part.URI)
		}
	}
	var own *tool.Limit
	if p.Spec != nil {
		own = p.Spec.Repeats
	}
	read := len(p.dispatches) > 0 && !p.MayWrite()
	c.sessions.Observe(lane, limit.Outcome{Call: same, Result: outcome, Limit: own, Read: read}, p.settings.Limits.Repeats, c.Now())
	return result
}

func loopRefusal(loop *limit.Loop) *tool.Error {
	how, wait := "in a row", ""
	if loop.Cycle {
		how = "in a cycle of calls that brings nothing new"
	}
	if loop.Read {
		wait = fmt.Sprintf(" If you expect the answer to change, wait at least %v between calls.", limit.PollInterval)
	}
	return tool.Errorf(tool.ResourceExhausted, tool.CodeLoopDetected,
		"%sThis same call has had the same outcome %d times %s, which is the limit. Change course: use other arguments or another tool, or tell the user what is in the way.%s",
		denied, loop.Repeats, how, wait)
}
