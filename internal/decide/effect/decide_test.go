package effect_test

import (
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

var now = time.Unix(1_000_000, 0)

const (
	run, hold, wait, replay, join = effect.Run, effect.Hold, effect.Wait, effect.Replay, effect.Join
	exists, duplicate             = effect.Exists, effect.Duplicate
)

// first is a write that came into its state a minute ago.
func first(state effect.State, caller effect.Caller, edits ...func(*effect.Claim)) effect.Claim {
	c := effect.Claim{
		ID: "first", State: state, Caller: caller, EffectID: "e", Began: now.Add(-time.Minute), Since: now.Add(-time.Minute), Window: 24 * time.Hour,
		Names: effect.Names{Session: "s", Principal: "ann", Identity: "same", Tool: "refund"},
	}
	for _, edit := range edits {
		edit(&c)
	}
	return c
}

func next(identity string, edits ...func(*effect.Call)) effect.Call {
	c := effect.Call{ID: "next", Holds: true, Named: true, Names: effect.Names{Session: "s", Principal: "ann", Identity: identity, Tool: "refund"}}
	for _, edit := range edits {
		edit(&c)
	}
	return c
}

func yielded(c *effect.Claim)   { c.Yielded = true }
func followed(c *effect.Claim)  { c.Followed = true }
func anHourAgo(c *effect.Claim) { c.Since, c.Began = now.Add(-time.Hour), now.Add(-time.Hour) }
func elsewhere(c *effect.Call)  { c.Session = "another" }
func unheld(c *effect.Call)     { c.Holds = false }

func collected(ago time.Duration) func(*effect.Claim) {
	return func(c *effect.Claim) { c.Collected = now.Add(-ago) }
}

func action(call effect.Call, earlier ...effect.Claim) effect.Action {
	return effect.Defaults().Decide(call, earlier, now).Action
}

func want(t *testing.T, what string, got, want effect.Action) {
	t.Helper()
	if got != want {
		t.Errorf("%s: the action is %d, want %d", what, got, want)
	}
}

// The rows are those of the table in docs/effects.md.
func TestTableOfVerdicts(t *testing.T) {
	for _, row := range []struct {
		earlier                 string
		claim                   effect.Claim
		same, other, sameEffect effect.Action
	}{
		{"runs, and its caller waits", first(effect.Running, effect.Waiting), wait, run, exists},
		{"runs, and its caller was told RUNNING", first(effect.Running, effect.Waiting, yielded), join, run, exists},
		{"runs at a sidecar that may have died", first(effect.Running, effect.Silent), wait, effect.Poll, exists},
		{"runs, and its caller has gone", first(effect.Running, effect.Unheard), wait, hold, exists},
		{"took effect, and nobody has heard", first(effect.TookEffect, effect.Unheard), replay, hold, exists},
		{"the same, an hour ago", first(effect.TookEffect, effect.Unheard, anHourAgo), replay, run, exists},
		{"the same, just collected", first(effect.TookEffect, effect.Unheard, collected(0)), replay, run, exists},
		{"the same, collected long ago", first(effect.TookEffect, effect.Unheard, anHourAgo, collected(10*time.Minute)), run, run, exists},
		{"took effect, and was heard", first(effect.TookEffect, effect.Heard), run, run, exists},
		{"is unknown", first(effect.Unknown, effect.Unheard), hold, hold, hold},
		{"the same, an hour ago", first(effect.Unknown, effect.Unheard, anHourAgo), hold, hold, hold},
		{"may have acted", first(effect.MayHaveActed, effect.Unheard), hold, run, hold},
		{"the same, an hour ago", first(effect.MayHaveActed, effect.Unheard, anHourAgo), run, run, hold},
		{"the same, before a success", first(effect.MayHaveActed, effect.Unheard, func(c *effect.Claim) { c.MovedOn = true }), run, run, hold},
		{"did not act", first(effect.DidNotAct, effect.Heard), run, run, run},
		{"was settled as not applied", first(effect.NotApplied, effect.Unheard), run, run, run},
		{"took effect in a script that has not finished", first(effect.TookEffect, effect.Script), replay, run, exists},
	} {
		want(t, row.earlier+", the same call", action(next("same"), row.claim), row.same)
		want(t, row.earlier+", other arguments", action(next("other"), row.claim), row.other)
		keyed := row.claim
		keyed.Effect = "order 17"
		stranger := func(c *effect.Call) { c.Effect, c.Principal = "order 17", "ben" }
		want(t, row.earlier+", the same effect key", action(next("other", stranger, elsewhere, unheld), keyed), row.sameEffect)
		want(t, row.earlier+", another effect key", action(next("other", func(c *effect.Call) { c.Effect = "order 18" }), keyed), run)
		want(t, row.earlier+", other arguments where repeats are allowed", action(next("other", unheld), row.claim), run)
	}
}

func TestHowFarAHoldReaches(t *testing.T) {
	anonymous := func(c *effect.Call) { c.Named = false }
	shared := func(c *effect.Call) { c.Shared = true }
	unknown, old := first(effect.Unknown, effect.Unheard), first(effect.Unknown, effect.Unheard, anHourAgo)
	for what, c := range map[string][2]effect.Action{
		"the same call in another session":               {action(next("same", elsewhere, anonymous), old), hold},
		"an unheard result in another session":           {action(next("same", elsewhere), first(effect.TookEffect, effect.Unheard)), exists},
		"a failed script's write, reported":              {action(next("same"), first(effect.TookEffect, effect.Reported)), replay},
		"the same write in another session":              {action(next("same", elsewhere), first(effect.TookEffect, effect.Reported)), run},
		"the same, if it was not reported":               {action(next("same", elsewhere), first(effect.TookEffect, effect.Script)), exists},
		"may have acted, in another session":             {action(next("same", elsewhere), first(effect.MayHaveActed, effect.Unheard)), run},
		"other arguments of a named principal":           {action(next("other", elsewhere), unknown), hold},
		"the same, an hour later":                        {action(next("other", elsewhere), old), run},
		"other arguments in another session of nobody's": {action(next("other", elsewhere, anonymous), unknown), run},
		"other arguments in a shared session":            {action(next("other", shared), unknown), hold},
		"the same, in an hour":                           {action(next("other", shared), old), run},
		"another target":                                 {action(next("other", func(c *effect.Call) { c.Tool = "elsewhere" }), unknown), run},
		"a tool that is safe to repeat":                  {action(next("same", func(c *effect.Call) { c.Tool = "" }), unknown), run},
		"a session that allows repeats":                  {action(next("same", unheld), unknown), run},
		"a twin that succeeded":                          {action(next("same", func(c *effect.Call) { c.Twin = true })), duplicate},
		"a twin whose caller left meanwhile":             {action(next("same", func(c *effect.Call) { c.Twin = true }), first(effect.TookEffect, effect.Unheard)), replay},
		"a result that is not in the store":              {action(next("same"), first(effect.Unsaved, effect.Waiting)), effect.Unsure},
		"an answer beside another call's hold":           {action(next("same"), first(effect.Unknown, effect.Unheard, func(c *effect.Claim) { c.Identity = "x" }), first(effect.TookEffect, effect.Unheard)), replay},
		"a service that deduplicates":                    {action(next("same", func(c *effect.Call) { c.Deduplicates = time.Hour }), unknown), effect.Resume},
		"the same, past its window":                      {action(next("same", func(c *effect.Call) { c.Deduplicates = time.Hour }), old), hold},
		"the same, with other arguments":                 {action(next("other", func(c *effect.Call) { c.Deduplicates = time.Hour }), unknown), hold},
		"not applied, followed, and verifiable":          {action(next("same", func(c *effect.Call) { c.Verifiable = true }), first(effect.NotApplied, effect.Unheard, followed)), effect.Recheck},
	} {
		want(t, what, c[0], c[1])
	}
}

func TestKeysAndMessages(t *testing.T) {
	key := effect.Key{Name: "k", Position: "#1", Request: "r", Root: "root"}
	under := func(k effect.Key) func(*effect.Claim) { return func(c *effect.Claim) { c.Key = k } }
	keyed := next("same", func(c *effect.Call) { c.Key = key })
	closed := effect.Claim{State: effect.Closed, Names: effect.Names{Key: effect.Key{Name: "k"}}}
	done := first(effect.TookEffect, effect.Heard, under(key))
	inMessage := first(effect.TookEffect, effect.Heard, func(c *effect.Claim) { c.Message, c.Slot = "m", "0" })
	at := func(slot string) func(*effect.Call) { return func(c *effect.Call) { c.Message, c.Slot = "m", slot } }
	for what, c := range map[string][2]effect.Action{
		"a key that has ended":               {action(keyed, done), replay},
		"a key that failed":                  {action(keyed, first(effect.DidNotAct, effect.Heard, under(key))), replay},
		"a key that is unknown":              {action(keyed, first(effect.Unknown, effect.Unheard, under(key))), replay},
		"a key that runs":                    {action(keyed, first(effect.Running, effect.Waiting, under(key))), wait},
		"a key of another call":              {action(keyed, first(effect.TookEffect, effect.Heard, under(effect.Key{Name: "k", Position: "#1", Request: "x", Root: "root"}))), effect.KeyReused},
		"a key of another batch":             {action(keyed, first(effect.TookEffect, effect.Heard, under(effect.Key{Name: "k", Position: "#0", Root: "x"}))), effect.KeyReused},
		"an earlier entry of the batch":      {action(keyed, first(effect.TookEffect, effect.Heard, under(effect.Key{Name: "k", Position: "#0", Root: "root"}))), run},
		"a closed key":                       {action(keyed, closed), effect.KeyClosed},
		"a closed key that has ended":        {action(keyed, closed, done), replay},
		"a key that was not applied":         {action(keyed, first(effect.NotApplied, effect.Unheard, under(key))), run},
		"the same, after a later write":      {action(keyed, first(effect.NotApplied, effect.Unheard, under(key), followed)), effect.Overtaken},
		"the same, and run again since":      {action(keyed, first(effect.NotApplied, effect.Unheard, under(key), followed), done), replay},
		"the same message":                   {action(next("same", at("0"), elsewhere, unheld), inMessage), replay},
		"a copy in the message":              {action(next("same", at("1")), inMessage), duplicate},
		"a copy where repeats are allowed":   {action(next("same", at("1"), unheld), inMessage), run},
		"a copy that its caller has spotted": {action(next("same", func(c *effect.Call) { c.Copy = true })), duplicate},
	} {
		want(t, what, c[0], c[1])
	}
}

func TestWhoHoldsRepeats(t *testing.T) {
	yes, no := new(true), new(false)
	for i, c := range []struct {
		config, session *bool
		want            bool
	}{{nil, nil, true}, {nil, no, false}, {nil, yes, true}, {yes, no, true}, {no, nil, false}, {no, yes, true}, {no, no, false}} {
		if got := (effect.Settings{HoldRepeats: c.config}).Holds(&tool.Session{HoldRepeats: c.session}); got != c.want {
			t.Errorf("case %d: held is %t", i, got)
		}
	}
}

func TestTryThatMayHaveDoneTheMostDecides(t *testing.T) {
	for i, c := range []struct {
		tries []tool.Error
		want  effect.State
	}{
		{[]tool.Error{{Delivery: tool.Declined}, {Delivery: tool.Unreached}, {Delivery: tool.Answered, Retryable: true}}, effect.DidNotAct},
		{[]tool.Error{{Delivery: tool.Answered}, {Delivery: tool.Declined}}, effect.MayHaveActed},
		{[]tool.Error{{}, {Delivery: tool.Answered}, {Delivery: tool.Declined}}, effect.Unknown},
		{[]tool.Error{{Retryable: true}}, effect.DidNotAct},
		{[]tool.Error{{}, {Delivery: tool.Acted}}, effect.TookEffect},
	} {
		if got := effect.OfTries(wire.Each(c.tries, func(e tool.Error) tool.Dispatch { return tool.Dispatch{Error: &e} })); got != c.want {
			t.Errorf("case %d: the state is %d, want %d", i, got, c.want)
		}
	}
}
