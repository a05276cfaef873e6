package arguments

import (
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
)

// mend returns v with the repairs that the schema calls for. What it cannot repair it leaves for
// validation to name. It allocates nothing for a value that needs no repair.
func (r *reading) mend(n *node, v any) any {
	if n.accepts&kindOf(v) == 0 {
		v = r.convert(n.accepts, v)
	}
	// Keys are settled once, by all that describes the object, so that no part of a schema takes
	// another part's key for a misspelling.
	if o, ok := v.(object); ok && n.accepts&isObject != 0 {
		v = r.mendKeys(n, o, v)
	}
	return r.apply(n, v)
}

func (r *reading) apply(n *node, v any) any {
	if n == nil || !r.spend(1) || n.accepts&kindOf(v) == 0 {
		return v
	}
	switch value := v.(type) {
	case object:
		if o, changed := r.mendMembers(n, value); changed {
			v = o
		}
	case []any:
		if items, changed := r.mendItems(n, value); changed {
			v = items
		}
	default:
		v = r.mendScalar(n, v)
	}
	for _, part := range n.all {
		v = r.apply(part, v)
	}
	for _, union := range n.unions {
		v = r.choose(union, v)
	}
	for key, dependent := range n.dependent {
		if o, ok := v.(object); ok && o.index(key) >= 0 {
			v = r.apply(dependent, v)
		}
	}
	return r.apply(r.consequence(n, v), v)
}

// consequence returns the one of "then" and "else" that holds for v, or nil.
func (r *reading) consequence(n *node, v any) *node {
	switch {
	case n.when == nil:
		return nil
	case r.fits(n.when, v):
		return n.then
	}
	return n.unless
}

func (r *reading) mendMembers(n *node, o object) (out object, changed bool) {
	r.spend(len(o) / 4)
	for i, m := range o {
		before := r.changes
		r.enterKey(m.key)
		property := n.properties[m.key]
		optional := func() bool { return property != nil && !slices.Contains(n.schema.Required, m.key) }
		drop := m.value == nil && optional() && property.accepts&isNull == 0
		if drop {
			r.note("null_optional", "left out an optional field that was null")
		} else if !r.mayDecideWrite(m) {
			for child := range n.member(m.key) {
				m.value = r.mend(child, m.value)
			}
		}
		switch s, isText := m.value.(string); {
		case !isText || property == nil || s != "" && !isNullWord(s) || r.fits(property, s):
		case r.mayDecideWrite(m):
		case s == "":
			drop = r.ReadOnly && optional()
			if drop {
				r.note("empty_optional", "left out an optional field that was empty")
			}
		case !r.ReadOnly && r.takesText(property): // The word may be a value that breaks a pattern.
		case property.accepts&isNull != 0:
			r.note("null_as_string", "read a string as null")
			m.value = nil
		case optional():
			r.note("null_as_string", "left out an optional field that was the word for null")
			drop = true
		}
		r.leave()
		if !changed && r.changes > before {
			out, changed = append(make(object, 0, len(o)), o[:i]...), true
		}
		if changed && !drop {
			out = append(out, m)
		}
	}
	return out, changed
}

func isNullWord(s string) bool { return s == "null" || s == "None" }

// rehearsalKeys are folded. They name the switches that make a tool only say what it would do.
var rehearsalKeys = []string{"dryrun", "dry", "simulate", "preview", "noop", "whatif", "validateonly", "checkonly", "testmode"}

// mayDecideWrite reports whether the word for null stands in such a switch. Without it the write is real.
func (r *reading) mayDecideWrite(m member) bool {
	s, _ := m.value.(string)
	return !r.ReadOnly && isNullWord(strings.TrimSpace(s)) && slices.Contains(rehearsalKeys, spelling.Fold(m.key))
}

// takesText reports whether the schema may admit strings other than those that it lists.
func (r *reading) takesText(n *node) bool {
	if !r.spend(1) || n.accepts&isString == 0 || n.values() != nil {
		return false
	}
	return !slices.ContainsFunc(n.all, func(part *node) bool { return !r.takesText(part) }) &&
		!slices.ContainsFunc(n.unions, func(union []*node) bool { return !slices.ContainsFunc(union, r.takesText) })
}

func (r *reading) mendItems(n *node, items []any) (out []any, changed bool) {
	for i, item := range items {
		child := n.item(i)
		if child == nil {
			break
		}
		before := r.changes
		r.enterItem(i)
		item = r.mend(child, item)
		r.leave()
		if r.changes > before {
			if !changed {
				out, changed = slices.Clone(items), true
			}
			out[i] = item
		}
	}
	return out, changed
}

// A trial is what one branch of a union makes of a value.
type trial struct {
	branch *node
	value  any
	outcome
}

// choose repairs v for a union, if all the branches that can take it agree on how.
func (r *reading) choose(union []*node, v any) any {
	kind := kindOf(v)
	var only *node
	takers := 0
	for _, branch := range union {
		if branch.accepts&kind != 0 {
			only, takers = branch, takers+1
		}
	}
	if takers == 1 && (kind != isString || only.options.exact == nil && len(only.all)+len(only.unions) == 0) {
		return r.apply(only, v)
	}
	start := r.outcome
	start.repairs = slices.Clip(start.repairs)
	trials, quiet := make([]trial, 0, len(union)), true
	for _, branch := range union {
		r.outcome = start
		var value any
		if branch.accepts&kind != 0 {
			value = r.apply(branch, v)
		} else {
			value = r.mend(branch, v)
		}
		trials = append(trials, trial{branch, value, r.outcome})
		quiet = quiet && r.changes == start.changes && r.fault == start.fault
	}
	if r.outcome = start; quiet {
		return v
	}
	good := narrow(trials, func(t trial) bool { return t.branch.accepts&kind != 0 && r.fits(t.branch, v) })
	if good == nil {
		good = narrow(trials, func(t trial) bool { return t.changes > start.changes && r.fits(t.branch, t.value) })
		// Where one value and a list of them are both allowed, one value means one value.
		if single := narrow(good, func(t trial) bool { return kindOf(t.value) != isArray }); single != nil {
			good = single
		}
	}
	if good == nil || slices.ContainsFunc(good[1:], func(t trial) bool { return !equal(t.value, good[0].value) }) {
		return v
	}
	r.outcome = good[0].outcome
	return good[0].value
}

func narrow(trials []trial, keep func(trial) bool) (kept []trial) {
	for _, t := range trials {
		if keep(t) {
			kept = append(kept, t)
		}
	}
	return kept
}
