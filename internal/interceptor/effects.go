package interceptor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// effects keeps a write from repeating an earlier one. It refuses the call, answers it with the
// earlier result, or notes what admit must take for it.
func (c *Chain) effects(ctx context.Context, p *pass, next handler) *tool.Result {
	if !p.MayWrite() {
		return next(ctx, p)
	}
	p.spend.Digest = c.writeDigest(p)
	named := p.entry.Settings.EffectKey != nil
	if c.Store.Damaged() && (!p.Key.IsZero() || named || p.holdsRepeats()) {
		return tool.Refuse(journalDamaged())
	}
	if p.Duplicate && p.holdsRepeats() && !p.Traits.Poll {
		return tool.Refuse(duplicate(p, "an earlier call of the same message"))
	}
	if named {
		if result := c.checkEffectKey(ctx, p); result != nil {
			return result
		}
	}
	if p.holdsRepeats() && !p.safeToRepeat() {
		if result := c.checkHold(ctx, p); result != nil {
			return result
		}
	}
	return next(ctx, p)
}

func (p *pass) holdsRepeats() bool { return p.Session.HoldRepeats || p.settings.Effects.HoldRepeats }

// safeToRepeat reports whether a second run does no more than the first, or the model can look first.
func (p *pass) safeToRepeat() bool {
	return p.Spec.Idempotent || p.Traits.Idempotent || p.sandboxed()
}

func (p *pass) sandboxed() bool { return p.Spec.Sandboxed && p.Traits.LeavesGuard == "" }

// writeDigest is the same for two calls that do the same for one principal, however they were spelled.
func (c *Chain) writeDigest(p *pass) string {
	return c.Store.Digest("write", p.Session.Principal, p.Spec.Name, arguments.TrimZeros(p.identityOf(p.spelledOut())))
}

// spelledOut gives the arguments with the schema's defaults. A sandboxed tool is never held, and is
// spared the work, since its arguments may be a whole file.
func (p *pass) spelledOut() json.RawMessage {
	if p.Spec.Sandboxed || !bytes.Contains(p.Spec.Schema, []byte(`"default"`)) {
		return p.Arguments
	}
	fields := p.entry.Schema.WithDefaults(p.Arguments)
	filled, err := json.Marshal(fields)
	if err != nil || len(fields) == 0 {
		return p.Arguments
	}
	return filled
}

// identity gives the repaired arguments in canonical form, without those that change nothing.
func (p *pass) identity() string { return p.identityOf(p.Arguments) }

func (p *pass) identityOf(args json.RawMessage) string {
	identity := string(args)
	var fields map[string]json.RawMessage
	if len(p.Spec.Cosmetic) > 0 && json.Unmarshal(args, &fields) == nil {
		for _, name := range p.Spec.Cosmetic {
			delete(fields, name)
		}
		if rest, err := json.Marshal(fields); err == nil {
			identity = string(rest)
		}
	}
	return arguments.Canonical(identity)
}

// effectID does not change when a keyed call is sent again. The store's own key makes it unique
// among sidecars that know nothing of each other.
func (c *Chain) effectID(p *pass) string {
	if p.Key.IsZero() {
		return string(p.ExecutionID)
	}
	return c.Store.Digest("effect id", p.Session.ID, p.Key.Name, p.Key.Position, p.claim.Digest)[:32]
}

// markDuplicates finds the calls of a message that are the same write as an earlier one. It looks
// before any runs, so that the answer is the same when the batch is sent again.
func (c *Chain) markDuplicates(ctx context.Context, runs []*run) {
	if len(runs) < 2 || !runs[0].call.Session.HoldRepeats && !c.settings.Load().Effects.HoldRepeats {
		return
	}
	seen := map[string]bool{}
	for _, r := range runs {
		p := c.newPass(c.newRun(r.call.Request, nil))
		if r.envelope == nil && c.forReading(ctx, p).Status == tool.OK && p.MayWrite() {
			digest := c.writeDigest(p)
			r.call.Duplicate = r.call.Duplicate || seen[digest]
			seen[digest] = true
		}
	}
}

// checkEffectKey returns nil if the call's effect is free.
func (c *Chain) checkEffectKey(ctx context.Context, p *pass) *tool.Result {
	value, err := p.entry.Settings.EffectKey.Name(policy.Facts{Input: p.policyInput()})
	if err == nil && value == "" {
		err = errors.New("it gives an empty text")
	}
	if err != nil {
		return tool.Refuse(tool.Errorf(tool.InvalidParameters, tool.CodeEffectKeyFailed,
			"%s did not run, because its arguments do not say which effect it has (its effect_key: %v). Give the arguments that identify it.", p.Spec.Name, err))
	}
	name := c.Store.Digest("effect", p.Session.Principal, p.Spec.Name, value)
	holder, err := c.Store.Effects.Holder(ctx, name)
	switch {
	case err != nil:
		return tool.Refuse(journalDown(err))
	case holder == nil:
		p.spend.KeepUntil = c.Now().Add(cmp.Or(p.entry.Settings.EffectWindow, effect.DefaultWindow))
		p.spend.Charges = append(p.spend.Charges, c.Store.Effects.Take(name, p.ExecutionID, p.spend.KeepUntil))
		return nil
	case holder.Running && holder.Digest == p.spend.Digest:
		return c.afterEarlier(ctx, p, holder.ID, func(*pb.Call) *tool.Result { return p.again() })
	case holder.Running:
		return tool.Refuse(effectExists(p, holder.ID, "is running now"))
	}
	return c.afterEarlier(ctx, p, holder.ID, func(first *pb.Call) *tool.Result {
		switch {
		case isUnresolved(first) && c.verifyNow(ctx, p, first):
			return p.again()
		case isUnresolved(first):
			return tool.Refuse(heldRefusal(p, first, "This call has the same effect, and is held until that one is settled."))
		case wire.FromCall(first).Status != tool.OK:
			return p.again() // It was found not to be applied just now.
		case holder.Digest != p.spend.Digest:
			return tool.Refuse(effectExists(p, holder.ID, "has taken effect"))
		}
		return p.answer(first)
	})
}

// afterEarlier waits for an earlier call to end, and gives its record to then.
func (c *Chain) afterEarlier(ctx context.Context, p *pass, id tool.ExecutionID, then func(*pb.Call) *tool.Result) *tool.Result {
	read := c.Store.Journal.Await
	if p.dry {
		read = c.Store.Journal.Call
	}
	earlier, err := read(ctx, id)
	switch {
	case ctx.Err() != nil:
		return skipped(ctx)
	case err != nil:
		return tool.Refuse(journalDown(err))
	case earlier.GetResult().GetStatus() == tool.Open:
		return &tool.Result{Status: tool.OK, Output: tool.Output{Text: "The call would wait for the same call, which is running now."}}
	case slices.Contains(earlier.GetResult().GetWarnings(), tool.UnsavedWarning):
		return tool.Refuse(journalDown(errors.New("an earlier result is not written yet")))
	}
	return then(earlier)
}

// answer gives the call the result of an earlier one.
func (p *pass) answer(earlier *pb.Call) *tool.Result {
	p.answeredBy = earlier
	return &tool.Result{Status: tool.OK, Replayed: true, Output: tool.Output{Text: "The call would not run: it would get the result of " + string(idOf(earlier)) + "."}}
}

func isUnresolved(call *pb.Call) bool {
	return call.GetResult().GetStatus() == tool.OutcomeUnknown && call.GetResolution() == nil
}

// notNow makes the refusal of a call that may work later, and so is no loop when it comes again.
func notNow(category tool.Category, code, format string, args ...any) *tool.Error {
	e := tool.Errorf(category, code, format, args...)
	e.Retryable = true
	return e
}

func duplicate(p *pass, of string) *tool.Error {
	return notNow(tool.PolicyViolation, tool.CodeDuplicateInMessage,
		"%s did not run, because it is the same as %s. If it is meant to happen twice, ask again in your next message.", p.Spec.Name, of)
}

func effectExists(p *pass, first tool.ExecutionID, state string) *tool.Error {
	return tool.Errorf(tool.PolicyViolation, tool.CodeEffectExists,
		"%s did not run. The call %s is for the same thing, with other arguments, and %s. It can be done only once.", p.Spec.Name, first, state)
}

func journalDamaged() *tool.Error {
	return notNow(tool.Unavailable, tool.CodeJournalDamaged,
		"The tool did not run, because the sidecar's journal has lost records and cannot tell whether this call has run before. "+
			"The operator must check what was done, and then run `sidecar accept-loss`.")
}
