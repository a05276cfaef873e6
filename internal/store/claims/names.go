package claims

import (
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The names in a claim are keyed digests, so that they can outlast the erasing of what they stand for. They are
// stored, so none of these may change.

// SessionName names a session.
func SessionName(d *sqldb.Digester, session string) string { return d.Digest("session", session) }

// PrincipalName names a principal, who may be empty.
func PrincipalName(d *sqldb.Digester, principal string) string {
	return d.Digest("principal", principal)
}

// KeyName names an idempotency key.
func KeyName(d *sqldb.Digester, session, key string) string {
	return d.Digest("key name", session, key)
}

// RequestName names what was sent under a key. The principal is a part of it, so that one customer is never
// replayed another's result.
func RequestName(d *sqldb.Digester, principal, name, canonicalArguments string) string {
	return d.Digest("key", principal, name, canonicalArguments)
}

// IdentityName names a principal's call of a tool, by the identity of its arguments.
func IdentityName(d *sqldb.Digester, principal, name, identity string) string {
	return d.Digest("write", principal, name, identity)
}

// MessageName names a call in a message of a session. It is empty if the message has no id.
func MessageName(d *sqldb.Digester, session string, m tool.Message, identityName string) string {
	switch {
	case m.ID == "":
		return ""
	case m.Unique:
		session = ""
	}
	return d.Digest("message", session, m.ID, identityName)
}

// ToolName names a tool at a target.
func ToolName(d *sqldb.Digester, name, target string) string { return d.Digest("tool", name, target) }

// EffectName names the value of a tool's effect key.
func EffectName(d *sqldb.Digester, name, value string) string {
	return d.Digest("effect key", name, value)
}
