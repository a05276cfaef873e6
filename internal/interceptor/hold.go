package interceptor

import (
	"context"
	"fmt"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// checkHold returns nil unless the call may repeat one whose outcome the model does not know.
func (c *Chain) checkHold(ctx context.Context, p *pass) *tool.Result {
	write, now := journal.Write{Session: p.Session.ID, Tool: p.Spec.Name, Digest: p.spend.Digest}, c.Now()
	since := now.Add(-p.settings.Effects.Hold)
	earlier, err := c.Store.Journal.Earlier(ctx, write, since)
	if err != nil {
		return tool.Refuse(journalDown(err))
	}
	if earlier.Running != "" {
		return c.afterEarlier(ctx, p, earlier.Running, func(first *pb.Call) *tool.Result {
			if first.GetResult().GetStatus() != tool.OK {
				return p.again()
			}
			return tool.Refuse(duplicate(p, "the call "+string(earlier.Running)+", which was running when it came and has succeeded"))
		})
	}
	action, cause := p.settings.Effects.Judge(earlier.Unknowns, write.Digest, p.Key, now)
	var redone tool.ExecutionID
	switch action {
	case effect.Hold:
		return c.afterEarlier(ctx, p, cause.ID, func(first *pb.Call) *tool.Result { return c.hold(ctx, p, cause, first) })
	case effect.Replay:
		return c.afterEarlier(ctx, p, cause.ID, p.answer)
	case effect.RedoOnce:
		if by, err := c.Store.Journal.RedoneBy(ctx, write, cause.ID); err != nil {
			return tool.Refuse(journalDown(err))
		} else if by != "" {
			return c.afterEarlier(ctx, p, by, p.answer)
		}
		if result := c.checkOvertaken(ctx, p, write, cause.ID); result != nil {
			return result
		}
		redone = cause.ID
	case effect.Run:
	}
	p.spend.Charges = append(p.spend.Charges, journal.Unchanged(write, since, earlier, redone))
	return nil
}

// checkOvertaken returns nil if a call that was not applied may be done again. A later call may have
// made its effect in other words, of which a run that is resumed from before knows nothing. So the
// verifying tool is asked once more.
func (c *Chain) checkOvertaken(ctx context.Context, p *pass, write journal.Write, id tool.ExecutionID) *tool.Result {
	verify := p.entry.Settings.Verify
	if verify == nil || p.dry {
		return nil
	}
	if wrote, err := c.Store.Journal.WroteSince(ctx, write, id); err != nil {
		return tool.Refuse(journalDown(err))
	} else if !wrote {
		return nil
	}
	return c.afterEarlier(ctx, p, id, func(first *pb.Call) *tool.Result {
		ctx, cancel := p.verifyContext(ctx)
		defer cancel()
		exists, err := c.askVerifier(ctx, verify, first, p.verifySession(first))
		switch {
		case err != nil:
			return tool.Refuse(notNow(tool.PolicyViolation, tool.CodeEarlierOutcomeUnknown,
				"%s did not run. It repeats the call %s, whose effect a later call may have made, and %s cannot tell now (%s). Send it again later, unchanged.",
				p.Spec.Name, id, verify.Tool, text.Clip(err.Error(), 300)))
		case !exists:
			return nil
		}
		// The record stays as it is, since that call did not act.
		first.Resolution = &pb.Resolution{Outcome: tool.Applied, Text: p.Spec.Name + " took effect through a later call, so it was not run again."}
		return p.answer(first)
	})
}

func (c *Chain) hold(ctx context.Context, p *pass, cause effect.Unknown, first *pb.Call) *tool.Result {
	if cause.Outcome == tool.Unresolved && (!isUnresolved(first) || c.verifyNow(ctx, p, first)) {
		return p.again()
	}
	left := cause.Since.Add(p.settings.Effects.Hold).Sub(c.Now())
	next := fmt.Sprintf("This call may be the same in other words, so calls of %s are held for %v more, or until that one is settled.", p.Spec.Name, left.Round(time.Second))
	switch {
	case cause.Digest == p.spend.Digest:
		next, left = "This is the same call, and is held until that one is settled.", 0
	case cause.Outcome == tool.Applied:
		next = "If this call is meant to be the same, you are done. If it is another, first send that one again unchanged: it will not run, and you get its result."
	}
	refusal := heldRefusal(p, first, next)
	refusal.RetryAfter = left
	return tool.Refuse(refusal)
}

func heldRefusal(p *pass, first *pb.Call, next string) *tool.Error {
	earlier := fmt.Sprintf("The earlier call %s, %s %s,", idOf(first), p.Spec.Name, text.Clip(first.GetArguments(), 300))
	if !isUnresolved(first) {
		return notNow(tool.PolicyViolation, tool.CodeEarlierOutcomeUnknown, "%s did not run. %s lost its answer, but did take effect. %s", p.Spec.Name, earlier, next)
	}
	settler := "The operator settles it with `sidecar resolve`"
	if verify := p.entry.Settings.Verify; verify != nil {
		settler = "The sidecar is finding out with " + verify.Tool
	}
	return notNow(tool.PolicyViolation, tool.CodeEarlierOutcomeUnknown,
		"%s did not run. %s may have taken effect: its outcome is unknown. %s %s. Do not look for another way to do it; tell the user that it is being checked.",
		p.Spec.Name, earlier, next, settler)
}
