package approval

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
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

// Diff gives the merge patch that turns one JSON object into another. It refuses with ErrInvalid.
func Diff(from, to []byte) ([]byte, error) {
	if !isObject(to) {
		return nil, fmt.Errorf("%w: the arguments must be one JSON object, with no key twice", ErrInvalid)
	}
	patch := diff(from, to)
	if !sameValue(Merge(from, patch), to) {
		return nil, fmt.Errorf("%w: an edit cannot set an argument to null; leave it out instead", ErrInvalid)
	}
	return patch, nil
}

func sameValue(a, b []byte) bool {
	return arguments.Canonical(`{"v":`+string(a)+`}`) == arguments.Canonical(`{"v":`+string(b)+`}`)
}

func diff(from, to jsontext.Value) jsontext.Value {
	if from.Kind() != '{' || to.Kind() != '{' {
		return to
	}
	old, patch := map[string]jsontext.Value{}, map[string]jsontext.Value{}
	for _, m := range members(from) {
		old[m.name], patch[m.name] = m.value, jsontext.Value("null")
	}
	for _, m := range members(to) {
		if before := old[m.name]; before != nil && sameValue(before, m.value) {
			delete(patch, m.name)
		} else {
			patch[m.name] = diff(before, m.value)
		}
	}
	encoded, _ := json.Marshal(patch, json.Deterministic(true)) // Each value is valid.
	return encoded
}
