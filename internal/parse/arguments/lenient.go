package arguments

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// MendSchema returns a valid schema for one that is slightly invalid, and says what was wrong. It reads
// what is meant where that is clear, and leaves any other broken part out. A valid one is returned as it is.
func MendSchema(source json.RawMessage) (json.RawMessage, []string) {
	m := &schemaMender{reading: newReading(len(source))}
	doc := m.parse(string(source), true)
	if m.fault != nil {
		return source, nil // Compiling it says why.
	}
	top, ok := doc.(object)
	if !ok && doc != false {
		return json.RawMessage(`{"type":"object"}`), []string{"the top level: it is no object"}
	}
	draft, _ := top.get("$schema").(string)
	m.oldDraft = strings.Contains(draft, "/draft-0") || strings.Contains(draft, "/2019-09/")
	top = m.schema(top)
	if m.hasRefs {
		m.whole = top // References are looked up in what is left.
		top = m.schema(top)
	}
	if m.changes == 0 {
		return source, nil
	}
	if top.index("type") < 0 {
		top = append(top, member{"type", "object"})
	}
	var problems []string
	for _, repair := range m.repairs {
		problems = append(problems, place(repair.Path)+": "+repair.Detail)
	}
	return appendJSON(nil, top), problems
}

type schemaMender struct {
	*reading
	oldDraft, hasRefs bool
	// whole is nil until references are checked.
	whole object
	// dropped counts the keywords that were left out.
	dropped int
}

func (o object) get(key string) any {
	if i := o.index(key); i >= 0 {
		return o[i].value
	}
	return nil
}

func (o object) without(key string) object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return m.key == key })
}

func (o object) with(key string, value any) object { return append(o.without(key), member{key, value}) }

func (m *schemaMender) schema(o object) object {
	o = m.upgrade(m.hoistRequired(o))
	out := make(object, 0, len(o))
	for _, keyword := range o {
		m.enterKey(keyword.key)
		before := m.dropped
		value, ok := m.keyword(keyword.key, keyword.value)
		// A part that now admits more would make these admit less.
		if m.dropped > before && keyword.key == "oneOf" && o.index("anyOf") < 0 {
			keyword.key = "anyOf"
		} else if m.dropped > before && slices.Contains([]string{"not", "if", "oneOf"}, keyword.key) {
			ok = false
		}
		if ok {
			out = append(out, member{keyword.key, value})
		} else {
			m.drop()
		}
		m.leave()
	}
	return out
}

func (m *schemaMender) drop() {
	m.dropped++
	m.note("", "it is not valid, so it is not checked")
}

// hoistRequired reads "required": true on a property, as draft 3 had it.
func (m *schemaMender) hoistRequired(o object) object {
	properties, _ := o.get("properties").(object)
	required, _ := o.get("required").([]any)
	listed := len(required)
	for _, p := range properties {
		property, _ := p.value.(object)
		if needed, _ := asBoolean(property.get("required")); needed && !slices.Contains(required[:listed], any(p.key)) {
			required = append(slices.Clip(required), p.key)
		}
	}
	if len(required) > listed {
		m.note("", `read "required": true on a property`)
		o = o.with("required", required)
	}
	if _, boolean := asBoolean(o.get("required")); boolean {
		m.note("", `"required" is no list`)
		o = o.without("required")
	}
	return o
}

// asBoolean also reads one that is written as a string.
func asBoolean(v any) (truth, ok bool) {
	word, _ := v.(string)
	truth = v == true || strings.EqualFold(word, "true")
	return truth, truth || v == false || strings.EqualFold(word, "false")
}

// upgrade rewrites the keywords of old drafts that draft 2020-12 does not allow.
func (m *schemaMender) upgrade(o object) object {
	if m.oldDraft {
		return o
	}
	for _, pair := range [][2]string{{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}} {
		if exclusive, ok := o.get(pair[0]).(bool); ok {
			m.note("", "read "+pair[0]+" as draft 4 has it")
			o = o.without(pair[0])
			if bound := o.get(pair[1]); exclusive && bound != nil {
				o = o.without(pair[1]).with(pair[0], bound)
			}
		}
	}
	if items, ok := o.get("items").([]any); ok && len(items) > 0 {
		m.note("", "read a list of items as prefixItems")
		o = o.without("items").with("prefixItems", items)
		if rest := o.get("additionalItems"); rest != nil {
			o = o.without("additionalItems").with("items", rest)
		}
	}
	return o
}

// keyword returns the value that a keyword should have, and false if it must be left out.
func (m *schemaMender) keyword(key string, v any) (any, bool) {
	kind := kindOf(v)
	switch key {
	case "type":
		return m.types(v)
	case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies":
		return m.schemaMap(key, v)
	case "components": // OpenAPI keeps its definitions in components.schemas.
		if parts, ok := v.(object); ok && kindOf(parts.get("schemas")) == isObject {
			schemas, _ := m.schemaMap("schemas", parts.get("schemas"))
			return parts.with("schemas", schemas), true
		}
	case "items":
		if kind == isArray && m.oldDraft {
			return m.schemaList(v)
		}
		return m.child(v), true // Some providers insist on it.
	case "additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains", "not", "if", "then", "else":
		if kind&(isObject|isBoolean) == 0 {
			return nil, false
		}
		return m.child(v), true
	case "allOf", "anyOf", "oneOf", "prefixItems":
		return m.schemaList(v)
	case "required":
		return m.names(v)
	case "$ref":
		ref, ok := v.(string)
		m.hasRefs = true
		return v, ok && (m.whole == nil || resolves(m.whole, ref))
	case "pattern":
		pattern, ok := v.(string)
		return v, ok && isPattern(pattern)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		if kind == isBoolean && strings.HasPrefix(key, "exclusive") {
			return v, true
		}
		return m.number(v)
	case "multipleOf":
		n, ok := m.number(v)
		digits, _ := decimal(n)
		return n, ok && digits != "0" && digits[0] != '-'
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains":
		n, ok := m.number(v)
		return n, ok && kindOf(n) == isInteger && n[0] != '-'
	case "enum", "examples":
		return v, kind == isArray
	case "title", "description", "format", "$schema", "$id", "$comment", "$anchor", "contentEncoding", "contentMediaType":
		return v, kind == isString
	case "uniqueItems", "readOnly", "writeOnly", "deprecated":
		return v, kind == isBoolean
	case "dependentRequired":
		return v, kind == isObject
	}
	return v, true
}

func isPattern(pattern string) bool {
	_, err := compilePattern(pattern)
	return err == nil
}

// child mends what stands where a schema must.
func (m *schemaMender) child(v any) any {
	switch v := v.(type) {
	case object:
		return m.schema(v)
	case bool:
		return v
	case string:
		if name := typeName(v); name != "" {
			m.note("", "read a type's name as a schema")
			return object{{"type", name}}
		}
	}
	m.drop()
	return object{}
}

func (m *schemaMender) schemaList(v any) (any, bool) {
	items, _ := v.([]any)
	out := make([]any, len(items))
	for i, item := range items {
		m.enterItem(i)
		out[i] = m.child(item)
		m.leave()
	}
	return out, len(out) > 0
}

func (m *schemaMender) schemaMap(keyword string, v any) (any, bool) {
	if items, ok := v.([]any); ok && len(items) == 0 || v == nil {
		m.note("", "read as {}")
		return object{}, true
	}
	members, ok := v.(object)
	out := make(object, 0, len(members))
	for _, each := range members {
		m.enterKey(each.key)
		switch {
		case keyword == "patternProperties" && !isPattern(each.key):
			m.drop()
		case keyword == "dependencies" && kindOf(each.value) == isArray:
			out = append(out, each)
		default:
			out = append(out, member{each.key, m.child(each.value)})
		}
		m.leave()
	}
	return out, ok
}

func (m *schemaMender) names(v any) (any, bool) {
	if name, ok := v.(string); ok {
		m.note("", "read a name as a list")
		return []any{name}, true
	}
	items, ok := v.([]any)
	out, seen := []any{}, map[string]bool{}
	for _, item := range items {
		if name, isName := item.(string); isName && !seen[name] {
			out, seen[name] = append(out, name), true
		}
	}
	if len(out) < len(items) {
		m.note("", "left out repeats, and what is no name")
	}
	return out, ok
}

func (m *schemaMender) number(v any) (json.Number, bool) {
	if s, ok := v.(string); ok {
		if n, whole := scanNumber(s); whole && n == len(s) && numberInBounds(s) {
			m.note("", "read a string as a number")
			return json.Number(s), true
		}
	}
	n, ok := v.(json.Number)
	return n, ok
}

// otherTypeNames are what programming languages call the types of JSON.
var otherTypeNames = map[string]string{
	"int": "integer", "int32": "integer", "int64": "integer", "long": "integer",
	"float": "number", "float32": "number", "float64": "number", "double": "number",
	"str": "string", "text": "string", "bool": "boolean", "none": "null",
	"list": "array", "tuple": "array", "dict": "object", "map": "object",
}

// typeName returns the type that a name means, or "".
func typeName(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if kindsByName[name] != 0 {
		return name
	}
	return otherTypeNames[name]
}

func (m *schemaMender) types(v any) (any, bool) {
	items, listed := v.([]any)
	if !listed {
		items = []any{v}
	}
	var out []any
	for _, item := range items {
		written, _ := item.(string)
		name := typeName(written)
		if listed && item == nil {
			name = "null"
		}
		if name == "" {
			return nil, false
		}
		repeated := slices.Contains(out, any(name))
		if name != written || repeated {
			m.note("", "read as "+name)
		}
		if !repeated {
			out = append(out, name)
		}
	}
	if !listed {
		return out[0], true
	}
	return out, len(out) > 0
}

// resolves reports whether a reference may lead to a schema inside the document.
func resolves(doc object, ref string) bool {
	base, fragment, _ := strings.Cut(ref, "#")
	fragment, err := url.PathUnescape(fragment)
	switch {
	case err != nil:
		return false
	case base != "":
		return hasMember(doc, "$id", "") || hasMember(doc, "id", "") // Compiling settles what it is relative to.
	case fragment != "" && fragment[0] != '/':
		return hasMember(doc, "$anchor", fragment) || hasMember(doc, "$dynamicAnchor", fragment) || hasMember(doc, "$id", ref) || hasMember(doc, "id", ref)
	}
	var at any = doc
	for _, step := range strings.Split(fragment, "/")[1:] {
		switch v := at.(type) {
		case object:
			at = v.get(pointerUnescapes.Replace(step))
		case []any:
			at = nil
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(v) {
				at = v[i]
			}
		default:
			at = nil
		}
	}
	// Under an $id of its own, a part of the document has references of its own.
	return kindOf(at)&(isObject|isBoolean) != 0 || hasMember(doc.without("$id"), "$id", "")
}

var pointerUnescapes = strings.NewReplacer("~1", "/", "~0", "~")

// hasMember reports whether some object in v has the key with a string, which is want unless that is empty.
func hasMember(v any, key, want string) bool {
	switch v := v.(type) {
	case object:
		if s, ok := v.get(key).(string); ok && (want == "" || s == want) {
			return true
		}
		return slices.ContainsFunc(v, func(m member) bool { return hasMember(m.value, key, want) })
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return hasMember(item, key, want) })
	}
	return false
}
