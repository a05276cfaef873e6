package arguments

import (
	"encoding/json"
	"slices"
)

// maxDefaultDepth is how many defaults deep WithDefaults goes, since a recursive schema has no last one.
const maxDefaultDepth = 4

// WithDefaults decodes arguments, with json.Number for numbers, and gives each missing key the
// schema's default for it, also in nested objects and in the items of arrays. An object that is
// missing and has no default stays missing. The result is the caller's own, and is never nil.
func (s *Schema) WithDefaults(args json.RawMessage) map[string]any {
	return plain(s.filled(args), new(int)).(map[string]any)
}

// filled gives an empty object for arguments that cannot be read.
func (s *Schema) filled(args json.RawMessage) object {
	r := newReading(len(args))
	v, ok := r.parse(string(args), true).(object)
	if !ok || r.fault != nil {
		return object{}
	}
	if root, err := s.root(); err == nil {
		r.guard(func() { v = r.fill(root, v, 0).(object) })
	}
	return v
}

// fill changes v in place. depth counts the defaults that v lies in.
func (r *reading) fill(n *node, v any, depth int) any {
	if n == nil || kindOf(v)&n.accepts&(isArray|isObject) == 0 || !r.spend(1) {
		return v
	}
	// What applies is decided on what was sent, before a default can tip it.
	parts := append(slices.Clip(n.all), r.consequence(n, v))
	for _, union := range n.unions {
		takers := slices.DeleteFunc(slices.Clone(union), func(b *node) bool { return b.accepts&kindOf(v) == 0 })
		if i := slices.IndexFunc(takers, func(b *node) bool { return len(takers) == 1 || r.fits(b, v) }); i >= 0 {
			parts = append(parts, takers[i])
		}
	}
	switch value := v.(type) {
	case []any:
		for i, item := range value {
			value[i] = r.fill(n.item(i), item, depth)
		}
	case object:
		sent := make(map[string]bool, len(value))
		for i, m := range value {
			sent[m.key] = true
			for child := range n.member(m.key) {
				value[i].value = r.fill(child, value[i].value, depth)
			}
		}
		for key, property := range n.properties {
			if fallback := property.fallback(); fallback != nil && depth < maxDefaultDepth && !sent[key] {
				value = append(value, member{key, r.fill(property, ordered(*fallback), depth+1)})
			}
		}
		v = value
	}
	for _, part := range parts {
		v = r.fill(part, v, depth)
	}
	return v
}

// fallback returns the default of n or of a schema that it refers to, or nil.
func (n *node) fallback() *any {
	if n.schema.Default != nil {
		return n.schema.Default
	}
	for _, part := range n.all {
		if fallback := part.fallback(); fallback != nil {
			return fallback
		}
	}
	return nil
}
