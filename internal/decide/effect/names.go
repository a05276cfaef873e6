package effect

import (
	"cmp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Namer is a keyed hash. The names in a claim are its digests, so that they can outlast the erasing of what they
// stand for. They are stored, so none of them may change.
type Namer func(parts ...string) string

// Session names a session.
func (n Namer) Session(session string) string { return n("session", session) }

// Principal names a principal, who may be empty.
func (n Namer) Principal(principal string) string { return n("principal", principal) }

// Key names an idempotency key.
func (n Namer) Key(session, key string) string { return n("key name", session, key) }

// Identity names a principal's call of a tool, by the identity of its arguments.
func (n Namer) Identity(principal, name, identity string) string {
	return n("write", principal, name, identity)
}

// Tool names a tool at a target.
func (n Namer) Tool(name, target string) string { return n("tool", name, target) }

// Keyed gives a call's claim on its idempotency key. The principal is a part of what was sent, so that one customer is
// never replayed another's result.
func (n Namer) Keyed(call *tool.Request, canonicalArguments string) Key {
	sent := n("key", call.Session.Principal, call.Name, canonicalArguments)
	return Key{Name: n.Key(call.Session.ID, call.Key.Name), Position: call.Key.Position, Request: sent, Root: sent}
}

// Meaning is what has been worked out of a call's arguments.
type Meaning struct {
	// Identity is the same for every spelling of them.
	Identity string
	// Asked is as in Names.
	Asked string
	// EffectKey is the value of the tool's effect key, if that has one.
	EffectKey string
}

// Claims gives all that a call lays claim to, but for its key. A read claims only its identity.
func (n Namer) Claims(call *tool.Call, m Meaning) Names {
	session, name := &call.Session, call.Spec.Name
	names := Names{Session: n.Session(session.ID), Principal: n.Principal(session.Principal), Identity: n.Identity(session.Principal, name, m.Identity)}
	if !call.MayWrite() {
		return names
	}
	names.Asked = m.Asked
	if !call.SafeToRepeat() {
		names.Tool = n.Tool(name, call.Traits.Target)
	}
	if m.EffectKey != "" {
		names.Effect = n("effect key", name, m.EffectKey)
	}
	if message := call.Message; message.ID != "" && canBeCopy(call) {
		within := session.ID
		if message.Unique {
			within = ""
		}
		names.Message = n("message", within, message.ID, cmp.Or(m.Asked, names.Identity))
		if message.Slot != "" {
			names.Slot = n("slot", message.Slot)
		}
	}
	return names
}

// canBeCopy reports whether a second write like this one in the same message is a mistake. A poll is meant to be
// repeated, and so is a script's write that is safe to repeat.
func canBeCopy(call *tool.Call) bool {
	return !call.Traits.Poll && (!call.Scripted || !call.SafeToRepeat())
}
