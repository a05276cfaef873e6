package approval

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

func isObject(v jsontext.Value) bool { return v.Kind() == '{' && v.IsValid() }

type member struct {
	name  string
	value jsontext.Value
}

// members gives an object's members in order, and none for any other value.
func members(v jsontext.Value) (all []member) {
	dec := jsontext.NewDecoder(bytes.NewReader(v), jsontext.AllowInvalidUTF8(true))
	if open, err := dec.ReadToken(); err != nil || open.Kind() != '{' {
		return nil
	}
	for dec.PeekKind() == '"' {
		token, _ := dec.ReadToken() // ReadValue fails after any fault.
		name := token.String()
		value, err := dec.ReadValue()
		if err != nil {
			break
		}
		all = append(all, member{name, value.Clone()})
	}
	return all
}

// Merge applies a JSON merge patch (RFC 7396). Both are valid JSON. Numbers keep their digits, and keys their order.
func Merge(target, patch []byte) []byte {
	if jsontext.Value(patch).Kind() != '{' {
		return patch
	}
	changes := members(patch)
	unused := map[string]jsontext.Value{}
	for _, m := range changes {
		unused[m.name] = m.value
	}
	out := []byte{'{'}
	add := func(name string, value []byte) {
		if len(out) > 1 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, name) // A decoded name is valid UTF-8.
		out = append(append(out, ':'), value...)
	}
	for _, m := range members(target) {
		change, changed := unused[m.name]
		delete(unused, m.name)
		if !changed {
			add(m.name, m.value)
		} else if change.Kind() != 'n' {
			add(m.name, Merge(m.value, change))
		}
	}
	for _, m := range changes {
		if unused[m.name] != nil && m.value.Kind() != 'n' {
			add(m.name, Merge(nil, m.value))
		}
	}
	return append(out, '}')
}
