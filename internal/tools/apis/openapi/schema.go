package openapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tools/apis/shape"
)

const (
	// Past maxSchemas of one operation, the deeper ones keep only their type. The service still checks them.
	maxSchemas = 1500
	// maxParts bounds what one schema is merged from, and maxKeywordBytes an enum or a default.
	maxParts        = 256
	maxKeywordBytes = 32 << 10
)

// keptKeywords are copied where their value starts with one of these kinds of token. Leaving any other out
// only lets more through to the service.
var keptKeywords = [][2]string{
	{"format", `"`}, {"enum", "["}, {"const", `"0tf`}, {"default", `"0tf[{`}, {"pattern", `"`},
	{"minimum", "0"}, {"maximum", "0"}, {"exclusiveMinimum", "0"}, {"exclusiveMaximum", "0"}, {"multipleOf", "0"},
	{"minLength", "0"}, {"maxLength", "0"}, {"minItems", "0"}, {"maxItems", "0"}, {"uniqueItems", "t"}, {"minProperties", "0"}, {"maxProperties", "0"},
}

var jsonTypes = []string{"string", "number", "integer", "boolean", "array", "object", "null"}

// parts are the schemas that one value must fit, with $ref and allOf resolved, the outermost first.
type parts []*node

// get gives the first value of a keyword.
func (ps parts) get(keyword string) *node {
	for _, p := range ps {
		if value := p.get(keyword); value != nil {
			return value
		}
	}
	return nil
}

// all gives each value at a path.
func (ps parts) all(path ...string) (values []*node) {
	for _, p := range ps {
		if value := p.get(path...); value != nil {
			values = append(values, value)
		}
	}
	return values
}

func (ps parts) isFile() bool {
	return ps.get("format").text() == "binary" || ps.get("type").text() == "file" ||
		ps.get("contentMediaType") != nil && ps.get("contentEncoding") == nil
}

// A schemaReader converts the schemas of one operation, breadth first. Its first fault stays in err.
type schemaReader struct {
	*Document
	known map[string]*shape.Schema
	parts map[*shape.Schema]parts
	names map[*node]string
	queue []*shape.Schema
	read  int
	err   error
}

func newSchemaReader(d *Document) *schemaReader {
	return &schemaReader{Document: d, known: map[string]*shape.Schema{}, parts: map[*shape.Schema]parts{}, names: map[*node]string{}}
}

func (r *schemaReader) flatten(nodes ...*node) (ps parts) {
	seen := map[*node]bool{}
	for nodes = slices.Clone(nodes); len(nodes) > 0 && len(seen) < maxParts; nodes = nodes[1:] {
		n := nodes[0]
		if n.kind() != '{' || seen[n] {
			continue
		}
		seen[n] = true
		ref := n.get("$ref").text()
		if ref != "" {
			target, err := r.target(ref)
			r.err, r.names[target], nodes = cmp.Or(r.err, err), path.Base(ref), append(nodes, target)
		}
		if nodes = append(nodes, n.get("allOf").items()...); ref == "" || len(n.keys()) > 1 {
			ps = append(ps, n)
		}
	}
	return ps
}

// schema gives the one Schema of a set of parts. It is empty until finish.
func (r *schemaReader) schema(ps parts) *shape.Schema {
	var key strings.Builder
	for _, p := range ps {
		fmt.Fprintf(&key, "%p", p)
	}
	s := r.known[key.String()]
	if s == nil {
		s = &shape.Schema{}
		r.known[key.String()], r.parts[s], r.queue = s, ps, append(r.queue, s)
	}
	return s
}

func (r *schemaReader) of(nodes ...*node) *shape.Schema { return r.schema(r.flatten(nodes...)) }

func (r *schemaReader) finish() {
	for ; len(r.queue) > 0; r.queue = r.queue[1:] {
		s := r.queue[0]
		ps := r.parts[s]
		for _, p := range ps {
			s.Name = cmp.Or(s.Name, r.names[p])
		}
		if s.Types = typesOf(ps); r.read < maxSchemas {
			r.read++
			s.Description, s.Keywords = ps.get("description").text(), keywordsOf(ps)
			r.readChildren(s, ps)
		}
	}
}

func isNullable(ps parts) bool { return cmp.Or(ps.get("nullable"), ps.get("x-nullable")).isTrue() }

func typesOf(ps parts) (types []string) {
	for _, name := range ps.get("type").texts() {
		if name == "file" {
			name = "string"
		}
		if slices.Contains(jsonTypes, name) && !slices.Contains(types, name) {
			types = append(types, name)
		}
	}
	if types != nil && isNullable(ps) && !slices.Contains(types, "null") {
		types = append(types, "null")
	}
	return types
}

var typesOfKind = map[jsontext.Kind][]string{
	'"': {"string"}, '0': {"number", "integer"}, 't': {"boolean"}, 'f': {"boolean"}, '[': {"array"}, '{': {"object"}, 'n': {"null"},
}

func fits(value *node, types []string) bool {
	return types == nil || slices.ContainsFunc(typesOfKind[value.kind()], func(name string) bool { return slices.Contains(types, name) })
}

func keywordsOf(ps parts) (keywords []shape.Keyword) {
	for _, kept := range keptKeywords {
		name, value := kept[0], ps.get(kept[0])
		if value == nil || !strings.ContainsRune(kept[1], rune(value.kind())) || len(value.raw) > maxKeywordBytes {
			continue
		}
		raw := value.raw.Clone()
		if raw.Compact(lenient...) != nil || !raw.IsValid() {
			continue
		}
		switch name {
		case "enum":
			// Documents put a list's enum on the list, or numbers in quotes. No value would fit.
			if types := typesOf(ps); !slices.ContainsFunc(value.items(), func(n *node) bool { return fits(n, types) }) {
				continue
			}
			if isNullable(ps) && !slices.ContainsFunc(value.items(), func(n *node) bool { return n.kind() == 'n' }) {
				raw = append(raw[:len(raw)-1], jsontext.Value(",null]")...)
			}
		case "pattern":
			if _, err := regexp.Compile(value.text()); err != nil {
				continue // It is in the dialect of the service's own language.
			}
		case "minimum", "maximum":
			if exclusive := "exclusiveM" + name[1:]; ps.get(exclusive).isTrue() {
				name = exclusive
			}
		}
		keywords = append(keywords, shape.Keyword{Name: name, Value: json.RawMessage(raw)})
	}
	return keywords
}

func (r *schemaReader) readChildren(s *shape.Schema, ps parts) {
	s.Properties = r.properties(ps)
	s.Others, s.Closed = r.others(ps)
	if items := ps.all("items"); items != nil && ps.get("prefixItems") == nil {
		s.Items = r.of(items...)
	} else if slices.Contains(s.Types, "array") {
		s.Items = &shape.Schema{} // Providers refuse a list without.
	}
	// The variants of a oneOf often overlap, and the service knows which it takes.
	for _, variant := range variantsOf(ps) {
		// With a discriminator, each variant extends the schema that lists it.
		own := slices.DeleteFunc(r.flatten(variant), func(n *node) bool { return slices.Contains(ps, n) })
		s.AnyOf = append(s.AnyOf, r.schema(own))
	}
	if s.AnyOf != nil {
		if s.Closed = false; isNullable(ps) {
			s.AnyOf = append(s.AnyOf, shape.Of("null"))
		}
	}
}

func variantsOf(ps parts) []*node { return cmp.Or(ps.get("oneOf"), ps.get("anyOf")).items() }

// properties leaves out those that only the service sets.
func (r *schemaReader) properties(ps parts) (all []shape.Property) {
	var names []string
	required, seen := map[string]bool{}, map[string]bool{}
	for _, properties := range ps.all("properties") {
		names = append(names, properties.keys()...)
	}
	for _, list := range ps.all("required") {
		for _, name := range list.texts() {
			names, required[name] = append(names, name), true
		}
	}
	for _, name := range names {
		if seen[name] {
			continue
		}
		seen[name] = true
		if own := r.flatten(ps.all("properties", name)...); !own.get("readOnly").isTrue() {
			all = append(all, shape.Property{Name: name, Required: required[name], Schema: r.schema(own)})
		}
	}
	return all
}

func (r *schemaReader) others(ps parts) (_ *shape.Schema, closed bool) {
	switch others := ps.get("additionalProperties"); {
	case ps.get("patternProperties") != nil, others.isTrue():
		return &shape.Schema{}, false
	case others.kind() == '{':
		return r.of(others), false
	default:
		return nil, others.kind() == 'f'
	}
}
