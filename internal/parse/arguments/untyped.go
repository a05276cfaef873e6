package arguments

import (
	"encoding/json"
	"strings"
)

// Object reads text that may be malformed as one JSON object, without a schema.
func Object(raw string) (json.RawMessage, bool) {
	r := newReading(len(raw))
	v := r.parseObject(raw, true)
	if r.fault != nil {
		return nil, false
	}
	encoded := r.encode(v, len(raw))
	return encoded, r.fault == nil
}

// Untyped gives the JSON for a parameter of a format in which 7 and "7" look alike. A nil Schema
// allows anything.
func (s *Schema) Untyped(key, text string) json.RawMessage {
	accepts := isAny
	if s != nil {
		if root, err := s.root(); err == nil {
			if names := root.keys.meant(key); len(names) == 1 {
				key = names[0]
			}
			accepts = root.memberKinds(key, map[*node]kinds{})
		}
	}
	others := accepts &^ isString
	if accepts != isAny && accepts&isString != 0 {
		others &= isNull | isArray | isObject // As a string, a number loses nothing.
	}
	if trimmed := strings.TrimSpace(text); others != 0 && trimmed != "" {
		r := newReading(len(text))
		// Templates write values as JSON or as Python does.
		v := r.parse(trimmed, accepts == isAny)
		if r.fault == nil && others&kindOf(v) != 0 {
			return appendJSON(nil, v)
		}
	}
	return appendJSON(nil, text)
}

// memberKinds is what the schema may admit as the value of a key.
func (n *node) memberKinds(key string, known map[*node]kinds) kinds {
	if accepts, ok := known[n]; ok {
		return accepts
	}
	accepts := isAny
	for child := range n.member(key) {
		accepts &= child.accepts
	}
	for _, part := range n.all {
		accepts &= part.memberKinds(key, known)
	}
	for _, union := range n.unions {
		var some kinds
		for _, branch := range union {
			if branch.keys.declares(key) {
				some |= branch.memberKinds(key, known)
			}
		}
		if some != 0 {
			accepts &= some
		}
	}
	known[n] = accepts
	return accepts
}
