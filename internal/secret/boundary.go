package secret

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/toolsidecar/toolsidecar/internal/text"
)

// Redacted is a value that has been through a Scope. The store and the traces take nothing else.
type Redacted[T any] struct{ value T }

// Value returns the value, which must not be changed.
func (r Redacted[T]) Value() T { return r.value }

// Text redacts a text.
func Text(s *Scope, plain string) Redacted[string] {
	return Redacted[string]{text.Valid(s.Redact(plain))}
}

// Message redacts every string and all bytes of a message, in place, and mends invalid UTF-8. A field
// that the contract gains is covered with no change here.
func Message[M proto.Message](s *Scope, message M) Redacted[M] {
	s.walk(message.ProtoReflect())
	return Redacted[M]{message}
}

// redactField redacts the text of a field with this name.
func (s *Scope) redactField(name protoreflect.Name, value string) string {
	switch name {
	case "id", "execution_id", "parent_execution_id", "escalation_id", "grant_id", "replaces", "approver", "effect_id", "session_id", "principal", "idempotency_key", "tool":
		return value // The store finds records by these. No model or tool writes them.
	case "call_id", "turn_id", "labels", "tool_host_id", "decided_by", "gated_by", "name", "decision", "decision_reason":
		return s.set.Redact(value) // A model must not be able to hide these by calling them a password.
	case "arguments", "arguments_patch":
		return s.RedactArguments(value)
	case "raw_arguments":
		return s.Guessing(value).RedactArguments(value)
	case "output_json":
		return s.RedactJSON(value)
	}
	return s.Redact(value)
}

func (s *Scope) walk(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			s.walkMap(field, value.Map())
		case field.IsList():
			for i := range value.List().Len() {
				if masked, changed := s.redactValue(field.Name(), field.Kind(), value.List().Get(i)); changed {
					value.List().Set(i, masked)
				}
			}
		default:
			if masked, changed := s.redactValue(field.Name(), field.Kind(), value); changed {
				m.Set(field, masked)
			}
		}
		return true
	})
}

func (s *Scope) walkMap(field protoreflect.FieldDescriptor, m protoreflect.Map) {
	var keys []protoreflect.MapKey
	m.Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
		keys = append(keys, key)
		return true
	})
	for _, key := range keys {
		value, _ := s.redactValue(field.Name(), field.MapValue().Kind(), m.Get(key))
		masked, _ := s.redactValue(field.Name(), field.MapKey().Kind(), key.Value())
		m.Clear(key)
		m.Set(masked.MapKey(), value)
	}
}

func (s *Scope) redactValue(name protoreflect.Name, kind protoreflect.Kind, value protoreflect.Value) (_ protoreflect.Value, changed bool) {
	switch kind {
	case protoreflect.StringKind:
		masked := text.Valid(s.redactField(name, value.String()))
		return protoreflect.ValueOfString(masked), masked != value.String()
	case protoreflect.BytesKind:
		plain := string(value.Bytes())
		if masked := s.Redact(plain); masked != plain {
			return protoreflect.ValueOfBytes([]byte(masked)), true
		}
	case protoreflect.MessageKind:
		if value.Message().Descriptor().ParentFile().Package() != "google.protobuf" { // Only times.
			s.walk(value.Message())
		}
	default:
	}
	return value, false
}
