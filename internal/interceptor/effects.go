package interceptor

import (
	"cmp"
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A repeat is what the stage effects has found: what the call claims, and what earlier claims make of it.
type repeat struct {
	call effect.Call
	effect.Verdict
}

func (r repeat) mayRun() bool { return r.Action == effect.Run || r.Action == effect.Resume }

// underItsKey reports whether the verdict's cause is the call itself, as it was sent before.
func (r repeat) underItsKey() bool {
	return r.call.Key.Name != "" && r.Cause.Key.Name == r.call.Key.Name && r.Cause.Key.Position == r.call.Key.Position
}

// effects keeps a call from repeating an earlier one.
func (d *decider) effects(ctx context.Context, r *run, read *reading) (repeat, *tool.Result) {
	call, refusal := d.claimsOf(r, read)
	if refusal != nil {
		return repeat{}, refusedBy("effects", refusal)
	}
	found, result := d.meet(ctx, call, read)
	guarded := call.Key.Name != "" || call.Effect != "" || call.Holds
	if result == nil && found.mayRun() && read.MayWrite() && guarded && d.store.Damaged() {
		result = refusedBy("effects", journal.Damaged())
	}
	return found, result
}

// byKey returns the plan that the call's idempotency key makes, or nil if that is free.
func (d *decider) byKey(ctx context.Context, r *run, read *reading) *plan {
	if r.call.Key.IsZero() {
		return nil
	}
	p := d.newPlan(r, read, nil)
	p.repeat, p.refusal = d.meet(ctx, effect.Call{ID: r.call.ExecutionID, Names: effect.Names{Key: r.key}}, read)
	switch {
	case p.repeat.mayRun(), p.repeat.Action == effect.KeyClosed && r.envelope != nil: // Each child is then replayed or skipped.
		return nil
	case p.refusal == nil:
		p.step = followEarlier
	}
	return p
}

// claimsOf names what a call claims.
func (d *decider) claimsOf(r *run, read *reading) (effect.Call, *tool.Error) {
	call := effect.Call{ID: read.ExecutionID, Names: effect.Names{Key: r.key}, Arrived: r.start, MayYield: r.yield != nil, Yielded: r.intent.Yielded()}
	if !read.MayWrite() && !call.MayYield {
		return call, nil
	}
	names, session, settings := d.store.Digester, &read.Session, &read.entry.Settings
	call.Session, call.Principal = claims.SessionName(names, session.ID), claims.PrincipalName(names, session.Principal)
	call.Identity = claims.IdentityName(names, session.Principal, read.Spec.Name, read.identity())
	if !read.MayWrite() {
		return call, nil
	}
	call.Holds, call.Named, call.Shared = d.settings.Effects.Holds(session), session.Principal != "", session.Shared()
	call.Twin, call.Verifiable, call.Deduplicates = r.twin, settings.Verify != nil && !r.effectAbsent, read.Deduplicates()
	if !read.SafeToRepeat() {
		call.Tool = claims.ToolName(names, read.Spec.Name, read.Traits.Target)
	}
	for above := r.above; above != nil; above = above.above {
		call.Above = append(call.Above, above.call.ExecutionID)
	}
	if read.edit != nil {
		call.Asked = read.edit.Asked
	}
	if m := read.Message; !read.Traits.Poll && (!read.Scripted || call.Tool != "") {
		call.Copy, call.Message = read.Duplicate, claims.MessageName(names, session.ID, m, cmp.Or(call.Asked, call.Identity))
		if call.Message != "" && m.Slot != "" {
			call.Slot = names.Digest("slot", m.Slot)
		}
	}
	var value string
	if settings.EffectKey != nil {
		var refusal *tool.Error
		if value, refusal = effect.KeyOf(settings.EffectKey, read.policyInput()); refusal != nil {
			return call, refusal
		}
		call.Effect = claims.EffectName(names, read.Spec.Name, value)
	}
	call.Old = d.store.Claims.OldNames(&read.Call, read.oldIdentities, value)
	return call, nil
}

// meet reads the claims that a call meets, and gives the verdict. One that refuses comes with its result.
func (d *decider) meet(ctx context.Context, call effect.Call, read *reading) (repeat, *tool.Result) {
	ctx = context.WithoutCancel(ctx) // An end of it must not keep a batch's entry from its recorded result.
	earlier, err := d.store.Claims.Met(ctx, call, d.settings.Effects.Hold)
	found := repeat{call, d.settings.Effects.Decide(call, earlier, d.now())}
	if err != nil && call.Identity != "" && read.MayWrite() {
		return found, refusedBy("effects", journal.Down(err)) // For any other call, admit decides.
	}
	switch found.Action {
	case effect.Unsure:
		return found, refusedBy("effects", journal.Down(errors.New("an earlier result is not written yet")))
	case effect.KeyReused, effect.KeyClosed:
		return found, from("journal", effect.KeyRefusal(found.Action))
	case effect.Hold, effect.Exists, effect.Duplicate, effect.Overtaken:
		refusal := effect.Refusal{Verdict: found.Verdict, Call: call, Tool: read.Name}
		if read.entry != nil {
			refusal.Tool, refusal.Verify = read.Spec.Name, read.entry.Settings.Verify
		}
		if found.Cause.ID != "" {
			refusal.Earlier, _ = d.store.Journal.Call(ctx, found.Cause.ID) // The refusal stands without its words.
		}
		return found, from("effects", refusal.Result(d.now()))
	default:
		return found, nil
	}
}

// markCopies finds the calls of a message that are the same write as an earlier one. It looks before any runs,
// so that the same one is the copy however they race, and when the batch is sent again.
func (d *decider) markCopies(ctx context.Context, runs []*run) {
	if len(runs) < 2 {
		return
	}
	seen := map[[2]string]bool{}
	for _, r := range runs {
		if read, refusal := d.read(ctx, r); refusal == nil && read.entry != nil && (read.MayWrite() || read.Spec.Script) {
			same := [2]string{read.Spec.Name, read.identity()}
			r.call.Duplicate, seen[same] = r.call.Duplicate || seen[same], true
		}
	}
}

// wish is what the plan's call is to claim. It stands for as long as the verdict is the same.
func (p *plan) wish() *claims.Wish {
	settings, found := p.decider.settings.Effects, p.repeat
	w := &claims.Wish{Call: found.call, Hold: settings.Hold, Caller: effect.Heard, EffectID: p.EffectID}
	w.Stands = func(earlier []effect.Claim) bool {
		return settings.Decide(found.call, earlier, p.decider.now()).Action == found.Action
	}
	if p.MayWrite() || found.call.Yielded {
		w.Caller = effect.Waiting
	}
	if p.Scripted && found.call.Held() {
		w.Caller = effect.Script
	}
	if found.call.Effect != "" {
		w.Window = cmp.Or(p.entry.Settings.EffectWindow, effect.DefaultWindow)
	}
	if found.Action == effect.Resume {
		w.Began = found.Cause.Began
	}
	return w
}

// effectID does not change when a keyed call is sent again. The store's own key makes it unique
// among sidecars that know nothing of each other.
func (p *plan) effectID() string {
	switch {
	case p.repeat.Action == effect.Resume:
		return p.repeat.Cause.EffectID
	case p.Key.IsZero():
		return string(p.ExecutionID)
	}
	return p.decider.store.Digest("effect id", p.Session.ID, p.Key.Name, p.Key.Position, p.run.key.Request)[:32]
}
