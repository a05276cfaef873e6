package interceptor

import (
	"cmp"
	"context"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// effects keeps a call from repeating an earlier one.
func (d *decider) effects(ctx context.Context, r *run, read *reading) (effect.Repeat, *tool.Result) {
	call, refusal := d.claimsOf(r, read)
	if refusal != nil {
		return effect.Repeat{}, refusedBy("effects", refusal)
	}
	found, result := d.meet(ctx, call, read)
	guarded := call.Key.Name != "" || call.Effect != "" || call.Holds
	if result == nil && found.MayRun() && read.MayWrite() && guarded && d.store.Damaged() {
		result = refusedBy("effects", tool.JournalDamaged())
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
	case p.repeat.MayRun(), p.repeat.Action == effect.KeyClosed && r.envelope != nil: // Each child is then replayed or skipped.
		return nil
	case p.refusal == nil:
		p.step = followEarlier
	}
	return p
}

// claimsOf says what a call claims, and how far it can repeat another.
func (d *decider) claimsOf(r *run, read *reading) (effect.Call, *tool.Error) {
	call := effect.Call{ID: read.ExecutionID, Arrived: r.start, MayYield: r.yield != nil, Yielded: r.intent.Yielded(), Writes: read.MayWrite()}
	var meaning effect.Meaning
	if settings := &read.entry.Settings; call.Writes {
		if settings.EffectKey != nil {
			value, refusal := effect.KeyOf(settings.EffectKey, read.Input())
			if refusal != nil {
				return call, refusal
			}
			meaning.EffectKey, call.Window = value, cmp.Or(settings.EffectWindow, effect.DefaultWindow)
		}
		if read.Edit != nil {
			meaning.Asked = read.Edit.Asked
		}
		d.settings.Effects.Describe(&call, &read.Call)
		call.Twin, call.Verifiable, call.Above = r.twin, settings.Verify != nil && !r.effectAbsent, r.ancestors()
		call.Old = d.store.Claims.OldNames(&read.Call, read.OldIdentities, meaning.EffectKey)
	}
	if call.Writes || call.MayYield {
		meaning.Identity = read.Identity()
		call.Names = d.store.Names.Claims(&read.Call, meaning)
	}
	call.Key = r.key
	return call, nil
}

// meet reads the claims that a call meets, and gives the verdict. One that refuses comes with its result.
func (d *decider) meet(ctx context.Context, call effect.Call, read *reading) (effect.Repeat, *tool.Result) {
	ctx = context.WithoutCancel(ctx) // An end of it must not keep a batch's entry from its recorded result.
	earlier, err := d.store.Claims.Met(ctx, call, d.settings.Effects.Hold)
	found := effect.Repeat{Call: call, Verdict: d.settings.Effects.Decide(call, earlier, d.now())}
	if err != nil && call.Writes {
		return found, refusedBy("effects", tool.JournalDown(err)) // For any other call, admit decides.
	}
	if !found.Refuses() {
		return found, nil
	}
	refusal := effect.Refusal{Repeat: found, Tool: read.Name}
	if read.entry != nil {
		refusal.Tool, refusal.Verify = read.Spec.Name, read.entry.Settings.Verify
	}
	if found.Cause.ID != "" {
		refusal.Earlier, _ = d.store.Journal.Call(ctx, found.Cause.ID) // The refusal stands without its words.
	}
	return found, from("effects", refusal.Result(d.now()))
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
			same := [2]string{read.Spec.Name, read.Identity()}
			r.call.Duplicate, seen[same] = r.call.Duplicate || seen[same], true
		}
	}
}
