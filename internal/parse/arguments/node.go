package arguments

import (
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
)

// A node is a compiled schema in one form for all drafts, with what repair needs worked out ahead.
// It never changes once link has returned.
type node struct {
	schema *jsonschema.Schema

	// These apply to the value itself: all of all, and one branch of each union.
	all                     []*node
	unions                  [][]*node
	when, then, unless, not *node
	dependent               map[string]*node

	// These apply to its members or items. everyChild is only there to be counted.
	properties map[string]*node
	patterns   []patternNode
	additional *node
	prefix     []*node
	items      *node
	everyChild []*node

	// own is what the node's own keywords admit, and accepts what the whole schema may admit.
	own, accepts kinds
	// options are the strings of an enum or const.
	options vocabulary
	keys    keys
}

type patternNode struct {
	pattern jsonschema.Regexp
	node    *node
}

// keys is what a schema and all that apply to the same value say about an object's keys.
type keys struct {
	vocabulary
	patterns []jsonschema.Regexp
	// listed means that the keys are listed, though the list may be empty.
	listed bool
	// free means that other keys are data, as in a map, and not merely tolerated.
	free bool
}

// A vocabulary is a set of names that can be looked up by any spelling.
type vocabulary struct {
	exact  map[string]bool
	folded map[string][]string
}

func (v *vocabulary) add(name string) {
	if v.exact == nil {
		v.exact, v.folded = map[string]bool{}, map[string][]string{}
	}
	if !v.exact[name] {
		fold := spelling.Fold(name)
		v.exact[name], v.folded[fold] = true, append(v.folded[fold], name)
	}
}

// respell returns the names of which s is another spelling.
func (v *vocabulary) respell(s string) []string {
	const longest = 1024
	if len(v.exact) == 0 || len(s) > longest || v.exact[s] {
		return nil
	}
	return v.folded[spelling.Fold(s)]
}

func (k *keys) declares(key string) bool {
	return k.exact[key] || slices.ContainsFunc(k.patterns, func(p jsonschema.Regexp) bool { return p.MatchString(key) })
}

type linker map[*jsonschema.Schema]*node

// link keeps the checks of "format" only if formats is set. The old drafts make them, and a schema may
// have been read as one of those without naming it.
func link(schema *jsonschema.Schema, formats bool) (*node, error) {
	l := linker{}
	root := l.node(schema)
	done := map[*node]bool{}
	for _, n := range l {
		if !formats {
			n.schema.Format = nil
		}
		if !n.summarize(done) {
			return nil, errors.New("it refers to itself without end")
		}
	}
	return root, nil
}

func (l linker) node(s *jsonschema.Schema) *node {
	if s == nil || l[s] != nil {
		return l[s]
	}
	n := &node{schema: s, properties: map[string]*node{}, dependent: map[string]*node{}}
	l[s] = n
	n.all = l.nodes(append([]*jsonschema.Schema{s.Ref, s.RecursiveRef}, s.AllOf...))
	for _, union := range [][]*jsonschema.Schema{s.AnyOf, s.OneOf} {
		if len(union) > 0 {
			n.unions = append(n.unions, l.nodes(union))
		}
	}
	if s.DynamicRef != nil {
		n.all = append(n.all, l.node(s.DynamicRef.Ref))
	}
	n.when, n.then, n.unless, n.not = l.node(s.If), l.node(s.Then), l.node(s.Else), l.node(s.Not)
	for key, dependency := range s.Dependencies {
		if schema, ok := dependency.(*jsonschema.Schema); ok {
			n.dependent[key] = l.node(schema)
		}
	}
	for key, schema := range s.DependentSchemas {
		n.dependent[key] = l.node(schema)
	}
	for key, schema := range s.Properties {
		n.properties[key] = l.node(schema)
	}
	for pattern, schema := range s.PatternProperties {
		n.patterns = append(n.patterns, patternNode{pattern, l.node(schema)})
	}
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	n.additional = l.node(additional)
	n.prefix, n.items = l.nodes(s.PrefixItems), l.node(s.Items2020)
	switch items := s.Items.(type) {
	case *jsonschema.Schema:
		n.items = l.node(items)
	case []*jsonschema.Schema:
		rest, _ := s.AdditionalItems.(*jsonschema.Schema)
		n.prefix, n.items = l.nodes(items), l.node(rest)
	}
	n.everyChild = l.nodes([]*jsonschema.Schema{s.Contains, s.UnevaluatedItems, s.UnevaluatedProperties})
	l.node(s.PropertyNames)
	n.readOwnKinds()
	return n
}

func (l linker) nodes(schemas []*jsonschema.Schema) (nodes []*node) {
	for _, s := range schemas {
		if s != nil {
			nodes = append(nodes, l.node(s))
		}
	}
	return nodes
}

// values returns the node's enum or const, or nil.
func (n *node) values() []any {
	switch s := n.schema; {
	case s.Const != nil:
		return []any{*s.Const}
	case s.Enum != nil:
		return s.Enum.Values
	}
	return nil
}

func (n *node) readOwnKinds() {
	s := n.schema
	if s.Types != nil {
		for _, name := range s.Types.ToStrings() {
			n.own |= kindsByName[name]
		}
	} else if s.Bool == nil || *s.Bool {
		n.own = isAny
	}
	if values := n.values(); values != nil {
		var listed kinds
		for _, v := range values {
			if listed |= kindOf(v); listed&isNumber != 0 {
				listed |= isNumber
			}
			if option, ok := v.(string); ok {
				n.options.add(option)
			}
		}
		n.own &= listed
	}
}

// beside lists the nodes that may describe the same value as n.
func (n *node) beside() []*node {
	nodes := slices.Concat(n.all, slices.Concat(n.unions...), []*node{n.when, n.then, n.unless, n.not}, slices.Collect(maps.Values(n.dependent)))
	return slices.DeleteFunc(nodes, func(n *node) bool { return n == nil })
}

// summarize works out accepts and keys. It reports false if n applies itself to its own value.
func (n *node) summarize(done map[*node]bool) bool {
	if finished, started := done[n]; started {
		return finished
	}
	done[n] = false
	s, k := n.schema, &n.keys
	for _, key := range slices.Concat(slices.Collect(maps.Keys(n.properties)), s.Required) {
		k.add(key)
	}
	for _, p := range n.patterns {
		k.patterns = append(k.patterns, p.pattern)
	}
	k.listed = s.Properties != nil || s.AdditionalProperties == false
	k.free = n.additional != nil && n.additional.schema.Bool == nil
	for _, other := range n.beside() {
		if !other.summarize(done) {
			return false
		}
		for key := range other.keys.exact {
			k.add(key)
		}
		for _, pattern := range other.keys.patterns {
			if !slices.Contains(k.patterns, pattern) {
				k.patterns = append(k.patterns, pattern)
			}
		}
		k.listed, k.free = k.listed || other.keys.listed, k.free || other.keys.free
	}
	n.accepts = n.own
	for _, part := range n.all {
		n.accepts &= part.accepts
	}
	for _, union := range n.unions {
		var some kinds
		for _, branch := range union {
			some |= branch.accepts
			k.free = k.free || branch.accepts&isObject != 0 && !branch.keys.listed && len(branch.keys.exact) == 0
		}
		n.accepts &= some
	}
	done[n] = true
	return true
}

// member yields the nodes that n's own keywords apply to the value of a key.
func (n *node) member(key string) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		property, found := n.properties[key]
		if found && !yield(property) {
			return
		}
		for _, p := range n.patterns {
			if p.pattern.MatchString(key) {
				if found = true; !yield(p.node) {
					return
				}
			}
		}
		if !found && n.additional != nil {
			yield(n.additional)
		}
	}
}

// item returns the node that n's own keywords apply to an array's item, or nil.
func (n *node) item(i int) *node {
	if i < len(n.prefix) {
		return n.prefix[i]
	}
	return n.items
}
