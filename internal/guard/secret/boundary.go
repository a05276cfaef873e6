package secret

import (
	"reflect"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Redacted is a value that has been through a Masker. The store and the traces take nothing else.
type Redacted[T any] struct{ value T }

// Value returns the value, which must not be changed.
func (r Redacted[T]) Value() T { return r.value }

// Text redacts a text.
func Text(s *Masker, plain string) Redacted[string] {
	return Redacted[string]{text.Valid(s.Redact(plain))}
}

// Message redacts every string and all bytes of a message, in place, and mends invalid UTF-8. A field
// that the contract gains is covered with no change here.
func Message[M proto.Message](s *Masker, message M) Redacted[M] {
	s.walk("", reflect.ValueOf(message))
	return Redacted[M]{message}
}

// redactField redacts the text of a field with this name.
func (s *Masker) redactField(name, value string) string {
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

// walk redacts what a field of this name holds. It reads the generated structs, since protoreflect takes
// several times as long.
func (s *Masker) walk(name string, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if plain := v.String(); plain != "" {
			if masked := text.Valid(s.redactField(name, plain)); masked != plain {
				v.SetString(masked)
			}
		}
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			s.walk(name, v.Elem())
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[pb.Escalation]() {
			s = &Masker{set: s.set, needles: s.literals(), forApprover: true}
		}
		for _, f := range fieldsOf(v.Type()) {
			s.walk(f.name, v.Field(f.index))
		}
	case reflect.Slice:
		s.walkSlice(name, v)
	case reflect.Map:
		s.walkMap(name, v)
	default:
	}
}

func (s *Masker) walkSlice(name string, v reflect.Value) {
	if v.Len() > 0 && v.Type().Elem().Kind() == reflect.Uint8 {
		plain := string(v.Bytes())
		if masked := s.Redact(plain); masked != plain {
			v.SetBytes([]byte(masked))
		}
		return
	}
	for i := range v.Len() {
		s.walk(name, v.Index(i))
	}
}

func (s *Masker) walkMap(name string, m reflect.Value) {
	redacted := func(plain reflect.Value) reflect.Value {
		v := reflect.New(plain.Type()).Elem()
		v.Set(plain)
		s.walk(name, v)
		return v
	}
	for _, key := range m.MapKeys() {
		value := redacted(m.MapIndex(key))
		m.SetMapIndex(key, reflect.Value{})
		m.SetMapIndex(redacted(key), value)
	}
}

// A field is one of a generated struct, with its name in the contract.
type field struct {
	index int
	name  string
}

var fieldsByType sync.Map

func fieldsOf(t reflect.Type) []field {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	for f := range t.Fields() {
		if isScalar := f.Type.Kind() <= reflect.Float64; f.IsExported() && !isScalar {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			fields = append(fields, field{f.Index[0], name})
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}
