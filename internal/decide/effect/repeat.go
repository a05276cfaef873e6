package effect

import "github.com/toolsidecar/toolsidecar/internal/tool"

// A Repeat is a call, and what earlier claims make of it.
type Repeat struct {
	Call Call
	Verdict
}

// MayRun reports whether no earlier call stands in its way.
func (r Repeat) MayRun() bool { return r.Action == Run || r.Action == Resume }

// Resumes names the earlier call that it is a further attempt of, or is empty.
func (r Repeat) Resumes() tool.ExecutionID {
	if r.Action != Resume {
		return ""
	}
	return r.Cause.ID
}

// WaitsForSettling reports whether the call in its way is one in doubt.
func (r Repeat) WaitsForSettling() bool {
	return !r.MayRun() && r.Cause.ID != "" && r.Cause.State.InDoubt()
}

// UnderItsKey reports whether the verdict's cause is the call itself, as it was sent before.
func (r Repeat) UnderItsKey() bool {
	return r.Call.Key.Name != "" && r.Cause.Key.Name == r.Call.Key.Name && r.Cause.Key.Position == r.Call.Key.Position
}

// TellsResult reports whether its refusal says what became of the same call.
func (r Repeat) TellsResult() bool {
	return r.Action == Overtaken || r.Action == Exists && r.Cause.Identity == r.Call.Identity
}

// EffectID gives the id that the call is sent with. It does not change when a keyed call is sent again, and the
// store's own key makes it unique among sidecars that know nothing of each other.
func (r Repeat) EffectID(n Namer, call *tool.Call) string {
	switch {
	case r.Action == Resume:
		return r.Cause.EffectID
	case call.Key.IsZero():
		return string(call.ExecutionID)
	}
	return n("effect id", call.Session.ID, call.Key.Name, call.Key.Position, r.Call.Key.Request)[:32]
}
