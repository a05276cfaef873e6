package effect_test

import (
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// spelled shows what goes into each digest. Since those are stored, a change here needs a migration.
var spelled = effect.Namer(func(parts ...string) string { return "(" + strings.Join(parts, ",") + ")" })

func TestWhatACallClaims(t *testing.T) {
	const identity, ofTool = "(write,ann,pay,{})", "(tool,pay,)"
	inMessage := func(c *tool.Call) { c.Message = tool.Message{ID: "m", Slot: "1"} }
	for name, c := range map[string]struct {
		call    func(*tool.Call)
		meaning effect.Meaning
		want    effect.Names
	}{
		"a write":             {call: func(*tool.Call) {}, want: effect.Names{Tool: ofTool}},
		"a read in a message": {call: func(c *tool.Call) { inMessage(c); c.Spec.ReadOnly = true }},
		"an idempotent write": {call: func(c *tool.Call) { c.Spec.Idempotent = true }},
		"a write at a target": {call: func(c *tool.Call) { c.Traits.Target = "host/path" }, want: effect.Names{Tool: "(tool,pay,host/path)"}},
		"an effect key":       {call: func(*tool.Call) {}, meaning: effect.Meaning{EffectKey: "7"}, want: effect.Names{Tool: ofTool, Effect: "(effect key,pay,7)"}},
		"a poll in a message": {call: func(c *tool.Call) { inMessage(c); c.Traits.Poll = true }, want: effect.Names{Tool: ofTool}},
		"a message":           {call: inMessage, want: effect.Names{Tool: ofTool, Message: "(message,s,m," + identity + ")", Slot: "(slot,1)"}},
		"a message with a unique id, which is the same in every session": {
			call: func(c *tool.Call) { c.Message = tool.Message{ID: "m", Unique: true} }, want: effect.Names{Tool: ofTool, Message: "(message,,m," + identity + ")"},
		},
		"an edited call, which stands in its message as the model sent it": {
			call: inMessage, meaning: effect.Meaning{Asked: "sent"}, want: effect.Names{Tool: ofTool, Asked: "sent", Message: "(message,s,m,sent)", Slot: "(slot,1)"},
		},
		"a script's idempotent write, which may be made twice": {call: func(c *tool.Call) { inMessage(c); c.Scripted, c.Spec.Idempotent = true, true }},
	} {
		call := &tool.Call{Spec: &tool.Spec{Name: "pay"}, Request: tool.Request{Session: tool.Session{ID: "s", Principal: "ann"}}}
		c.call(call)
		c.meaning.Identity = "{}"
		c.want.Session, c.want.Principal, c.want.Identity = "(session,s)", "(principal,ann)", identity
		if got := spelled.Claims(call, c.meaning); got != c.want {
			t.Errorf("%s claims %+v, want %+v", name, got, c.want)
		}
	}
}

func TestKeyIsOfOneSessionAndWhatWasSentOfOnePrincipal(t *testing.T) {
	request := &tool.Request{Name: "Pay", Key: tool.Key{Name: "k", Position: "#0"}, Session: tool.Session{ID: "s", Principal: "ann"}}
	want := effect.Key{Name: "(key name,s,k)", Position: "#0", Request: "(key,ann,Pay,{})", Root: "(key,ann,Pay,{})"}
	if got := spelled.Keyed(request, "{}"); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
