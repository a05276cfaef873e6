package message

import (
	"slices"
	"strings"
)

// notAtTop holds what providers refuse at the top of a schema. Calls are still checked against the real one.
var notAtTop = []string{"anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "if", "then", "else"}

const (
	// maxParts of one schema's references and alternatives are followed.
	maxParts = 256
	// maxDepth is how deep a schema is rewritten.
	maxDepth = 64
)

// parameters gives a tool's schema as one plain object, which allows at least what the real one does.
func parameters(schema string) object {
	var root object
	if isObject(schema) {
		root = objectOf(value(strings.TrimSpace(schema)))
	}
	plain := root.without(notAtTop...).with("type", "object")
	if root.get(notAtTop...) != nil {
		m := merger{root: root, left: maxParts, choices: map[string][]value{}}
		if required := m.add(root); len(required) > 0 {
			plain = plain.with("required", required)
		}
		plain = plain.with("properties", m.properties())
		if len(m.notes) > 0 {
			plain = plain.with("description", strings.TrimSpace(root.str("description")+" "+strings.Join(m.notes, " ")))
		}
	}
	if plain.obj("properties") == nil {
		plain = plain.with("properties", object{})
	}
	var n normalizer
	if plain = objectOf(n.schema(encode(plain), 0)); n.upgraded {
		return plain.without("$schema")
	}
	return plain
}

func requiredOf(schema object) (keys []string) {
	for _, key := range listOf(schema.get("required")) {
		keys = append(keys, stringOf(key))
	}
	return keys
}

// A merger gathers the properties of a schema's alternatives.
type merger struct {
	root    object
	left    int
	keys    []string
	choices map[string][]value
	// notes holds what the merged schema no longer says.
	notes []string
}

// add takes the properties of a schema, and returns the keys that it always requires.
func (m *merger) add(schema object) []string {
	if schema == nil || m.left == 0 {
		return nil
	}
	m.left--
	for _, p := range schema.obj("properties") {
		if m.choices[p.key] == nil {
			m.keys = append(m.keys, p.key)
		}
		if !slices.ContainsFunc(m.choices[p.key], func(v value) bool { return string(v) == string(p.value) }) {
			m.choices[p.key] = append(m.choices[p.key], p.value)
		}
	}
	required := append(requiredOf(schema), m.add(m.resolve(schema.str("$ref")))...)
	for _, part := range objectsOf(schema.get("allOf")) {
		required = append(required, m.add(part)...)
	}
	required = slices.Concat(required, m.addAlternatives(schema.get("anyOf")), m.addAlternatives(schema.get("oneOf")))
	m.add(schema.obj("then"))
	m.add(schema.obj("else"))
	seen := map[string]bool{}
	return slices.DeleteFunc(required, func(key string) bool {
		again := seen[key]
		seen[key] = true
		return again
	})
}

// addAlternatives returns the keys that all of them require.
func (m *merger) addAlternatives(list value) (common []string) {
	var each [][]string
	times := map[string]int{}
	for _, part := range listOf(list) {
		each = append(each, m.add(objectOf(part)))
		for _, key := range each[len(each)-1] {
			times[key]++
		}
	}
	if len(each) == 0 {
		return nil
	}
	common = slices.DeleteFunc(slices.Clone(each[0]), func(key string) bool { return times[key] < len(each) })
	var own []string
	for _, keys := range each {
		own = append(own, strings.Join(slices.DeleteFunc(keys, func(key string) bool { return times[key] == len(each) }), " and "))
	}
	if !slices.Contains(own, "") {
		m.notes = append(m.notes, "Give "+strings.Join(own, ", or ")+".")
	}
	return common
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (m *merger) resolve(reference string) object {
	path, local := strings.CutPrefix(reference, "#/")
	if !local {
		return nil
	}
	node := m.root
	for key := range strings.SplitSeq(path, "/") {
		node = node.obj(pointerEscapes.Replace(key))
	}
	return node
}

func (m *merger) properties() (all object) {
	for _, key := range m.keys {
		schema := m.choices[key][0]
		if len(m.choices[key]) > 1 {
			schema = encode(newObject("anyOf", m.choices[key]))
		}
		all = append(all, member{key, schema})
	}
	return all
}

// A normalizer rewrites a schema for OpenAI, which refuses an array that does not say what it holds, and for
// Anthropic, which reads only draft 2020-12.
type normalizer struct {
	// upgraded says that it met a keyword of an old draft.
	upgraded bool
}

func (n *normalizer) schema(v value, depth int) value {
	node := objectOf(v)
	if node == nil || depth > maxDepth {
		return v
	}
	node = n.upgrade(node)
	if strings.Contains(string(node.get("type")), `"array"`) && node.get("items") == nil {
		node = node.with("items", object{})
	}
	for i, m := range node {
		switch named, listed := objectOf(m.value), listOf(m.value); {
		case m.key == "items" || m.key == "additionalProperties":
			node[i].value = n.schema(m.value, depth+1)
		case named != nil && slices.Contains([]string{"properties", "$defs", "definitions"}, m.key):
			for j := range named {
				named[j].value = n.schema(named[j].value, depth+1)
			}
			node[i].value = encode(named)
		case listed != nil && slices.Contains([]string{"anyOf", "oneOf", "allOf", "prefixItems"}, m.key):
			for j := range listed {
				listed[j] = n.schema(listed[j], depth+1)
			}
			node[i].value = encode(listed)
		}
	}
	return encode(node)
}

func (n *normalizer) upgrade(node object) object {
	if items := node.get("items"); items.Kind() == '[' {
		n.upgraded, node = true, node.without("additionalItems").with("items", object{})
		if len(listOf(items)) > 0 {
			node = node.with("prefixItems", items)
		}
	}
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		switch kind := node.get(exclusive).Kind(); {
		case kind == 't' && node.get(bound) != nil:
			n.upgraded, node = true, node.with(exclusive, node.get(bound)).without(bound)
		case kind == 't' || kind == 'f':
			n.upgraded, node = true, node.without(exclusive)
		}
	}
	return node
}
