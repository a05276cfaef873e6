// Package shape writes a graph of types, which may have cycles, as one JSON Schema.
package shape

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxNesting is the depth below which a schema is not written in place.
	maxNesting     = 24
	maxDescription = 1 << 10
)

// A Schema is one type. The zero value takes any value.
type Schema struct {
	// Name names it under $defs, if it must stand there.
	Name        string
	Description string
	Types       []string
	// Keywords are those that hold no other schema, such as enum and minimum.
	Keywords   []Keyword
	Properties []Property
	// Others describes the members of an object that Properties lacks. Closed forbids them.
	Others *Schema
	Closed bool
	Items  *Schema
	AnyOf  []*Schema
}

// A Keyword has its value as JSON, so that a number keeps its digits.
type Keyword struct {
	Name  string
	Value json.RawMessage
}

// A Property is a member of an object. Its Description, if any, replaces its schema's.
type Property struct {
	Name, Description string
	Required          bool
	Schema            *Schema
}

// Of makes a schema of the types.
func Of(types ...string) *Schema { return &Schema{Types: types} }

// Set adds a keyword, and returns s.
func (s *Schema) Set(name string, value any) *Schema {
	s.Keywords = append(s.Keywords, Keyword{name, encode(value)})
	return s
}

func (s *Schema) children() []*Schema {
	all := append([]*Schema{s.Others, s.Items}, s.AnyOf...)
	for _, p := range s.Properties {
		all = append(all, p.Schema)
	}
	return slices.DeleteFunc(all, func(child *Schema) bool { return child == nil })
}

// JSON writes each schema where it is used. One that holds others and is used twice goes under $defs.
// s itself must be in no cycle.
func (s *Schema) JSON() json.RawMessage {
	w := writer{uses: map[*Schema]int{}, names: map[*Schema]string{}, taken: map[string]bool{}}
	for queue := []*Schema{s}; len(queue) > 0; queue = queue[1:] {
		for _, child := range queue[0].children() {
			if w.uses[child]++; w.uses[child] == 1 {
				queue = append(queue, child)
			}
		}
	}
	top := w.members(s, s.Description, 0)
	var defs []Keyword
	for len(defs) < len(w.defs) { // Writing one may add more.
		def := w.defs[len(defs)]
		defs = append(defs, Keyword{w.names[def], object(w.members(def, def.Description, 0))})
	}
	if defs != nil {
		top = append(top, Keyword{"$defs", object(defs)})
	}
	return object(top)
}

type writer struct {
	uses  map[*Schema]int
	defs  []*Schema
	names map[*Schema]string
	taken map[string]bool
}

func (w *writer) use(s *Schema, description string, depth int) json.RawMessage {
	if len(s.children()) == 0 && len(s.Keywords) == 0 || w.uses[s] == 1 && depth < maxNesting || s.isSmall() {
		if description == "" {
			description = s.Description
		}
		return object(w.members(s, description, depth+1))
	}
	if w.names[s] == "" {
		name := text.SafeName(s.Name)
		if name == "" || w.taken[name] {
			name += "-" + strconv.Itoa(len(w.defs))
		}
		w.names[s], w.taken[name], w.defs = name, true, append(w.defs, s)
	}
	return object(append(described(description), Keyword{"$ref", encode("#/$defs/" + w.names[s])}))
}

// isSmall reports whether writing s in each place costs little more than a reference.
func (s *Schema) isSmall() bool {
	size := 0
	for _, k := range s.Keywords {
		size += len(k.Value)
	}
	return len(s.children()) == 0 && size < 200
}

func described(description string) []Keyword {
	if description == "" {
		return nil
	}
	return []Keyword{{"description", encode(text.Clip(text.Valid(description), maxDescription))}}
}

func (w *writer) members(s *Schema, description string, depth int) (all []Keyword) {
	add := func(name string, value json.RawMessage) { all = append(all, Keyword{name, value}) }
	if len(s.Types) == 1 {
		add("type", encode(s.Types[0]))
	} else if len(s.Types) > 1 {
		add("type", encode(s.Types))
	}
	all = slices.Concat(all, described(description), s.Keywords)
	var (
		properties []Keyword
		required   []string
		variants   []json.RawMessage
	)
	for _, p := range s.Properties {
		if properties = append(properties, Keyword{p.Name, w.use(p.Schema, p.Description, depth)}); p.Required {
			required = append(required, p.Name)
		}
	}
	if properties != nil || s.Closed {
		add("properties", object(properties))
	}
	if required != nil {
		add("required", encode(required))
	}
	if s.Closed {
		add("additionalProperties", encode(false))
	} else if s.Others != nil {
		add("additionalProperties", w.use(s.Others, "", depth))
	}
	if s.Items != nil {
		add("items", w.use(s.Items, "", depth))
	}
	for _, variant := range s.AnyOf {
		variants = append(variants, w.use(variant, "", depth))
	}
	if variants != nil {
		add("anyOf", encode(variants))
	}
	return all
}

func object(members []Keyword) json.RawMessage {
	out := []byte{'{'}
	for i, m := range members {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, m.Name) // Invalid UTF-8 is mended.
		out = append(append(out, ':'), m.Value...)
	}
	return append(out, '}')
}

func encode(value any) json.RawMessage {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // It is text, or was read as JSON.
	return bytes.TrimSpace(out.Bytes())
}
