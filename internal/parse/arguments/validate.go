package arguments

import "errors"

var errTooComplex = errors.New("the value is too complex to check against the schema")

// validate returns errTooComplex, a *jsonschema.ValidationError or nil.
func (r *reading) validate(n *node, v any) error {
	// The validator cannot be stopped, so its work is counted before it starts.
	if r.count(n, v, len(r.path)); r.steps < 0 {
		return errTooComplex
	}
	size := 0
	err := n.schema.Validate(plain(v, &size))
	r.steps = max(r.steps-size, 0)
	return err
}

func (r *reading) fits(n *node, v any) bool { return r.validate(n, v) == nil }

// count spends a step for each pair of a schema and a value that the validator may visit. Deep ones
// cost more, because each failure holds a copy of its path.
func (r *reading) count(n *node, v any, depth int) {
	if n == nil || !r.spend(1+depth/4) || n.own&kindOf(v) == 0 {
		return
	}
	switch v := v.(type) {
	case string:
		r.spend(len(v) / 32)
	case object:
		r.spend(len(v) / 4)
		for _, m := range v {
			for child := range n.member(m.key) {
				r.count(child, m.value, depth+1)
			}
			for _, child := range n.everyChild {
				r.count(child, m.value, depth+1)
			}
			r.count(n.dependent[m.key], v, depth)
		}
	case []any:
		for i, item := range v {
			r.count(n.item(i), item, depth+1)
			for _, child := range n.everyChild {
				r.count(child, item, depth+1)
			}
		}
	}
	for _, part := range n.all {
		r.count(part, v, depth)
	}
	for _, union := range n.unions {
		for _, branch := range union {
			r.count(branch, v, depth)
		}
	}
	for _, other := range [...]*node{n.when, n.then, n.unless, n.not} {
		r.count(other, v, depth)
	}
}

// guard runs f, and ends the reading if a pattern takes too long in it.
func (r *reading) guard(f func()) {
	defer func() {
		if p := recover(); p == (slowPattern{}) {
			r.steps = -1
		} else if p != nil {
			panic(p)
		}
	}()
	f()
}
