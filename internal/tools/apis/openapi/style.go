package openapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

// The styles. tabDelimited is Swagger's alone.
const (
	simple         = "simple"
	label          = "label"
	matrix         = "matrix"
	form           = "form"
	spaceDelimited = "spaceDelimited"
	pipeDelimited  = "pipeDelimited"
	tabDelimited   = "tabDelimited"
	deepObject     = "deepObject"
)

var delimiters = map[string]string{spaceDelimited: " ", pipeDelimited: "|", tabDelimited: "\t"}

// escape leaves only the characters that mean nothing anywhere in a URL.
func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// plain is a string's text, and any other value's JSON.
func plain(value *node) string {
	if value.kind() == '"' {
		return value.text()
	}
	return string(value.raw)
}

// words lists the items of a list, the names and values of an object in turn, or a scalar alone. A null is left out.
func (in input) words(value *node, escape func(string) string) (words []string) {
	switch kind := value.kind(); {
	case kind == 'n':
	case isJSON(in.contentType):
		words = []string{escape(string(value.raw))}
	case kind == '{':
		for _, name := range value.keys() {
			if member := value.get(name); member.kind() != 'n' {
				words = append(words, escape(name), escape(plain(member)))
			}
		}
	case kind == '[':
		for _, item := range value.items() {
			if item.kind() != 'n' {
				words = append(words, escape(plain(item)))
			}
		}
	default:
		words = []string{escape(plain(value))}
	}
	return words
}

// pairs writes a value as the names and values of a query or a form.
func (in input) pairs(value *node, escape func(string) string) (fields []remote.Field) {
	name, words := escape(in.Name), in.words(value, escape)
	switch {
	case words == nil:
	case in.style == deepObject:
		var decoded any
		dec := json.NewDecoder(bytes.NewReader(value.raw))
		dec.UseNumber()
		_ = dec.Decode(&decoded) // It was read before.
		for _, f := range remote.Flatten(in.Name, decoded, true) {
			fields = append(fields, remote.Field{Name: escape(f.Name), Value: escape(f.Value)})
		}
	case !in.explode:
		fields = []remote.Field{{Name: name, Value: strings.Join(words, cmp.Or(escape(delimiters[in.style]), ","))}}
	case value.kind() == '{' && !isJSON(in.contentType):
		for i := 0; i < len(words); i += 2 {
			fields = append(fields, remote.Field{Name: words[i], Value: words[i+1]})
		}
	default:
		for _, word := range words {
			fields = append(fields, remote.Field{Name: name, Value: word})
		}
	}
	return fields
}

// text writes a value for a path or a header.
func (in input) text(value *node, escape func(string) string) string {
	var words []string
	for _, f := range in.pairs(value, escape) {
		if in.style == matrix || in.explode && value.kind() == '{' && !isJSON(in.contentType) {
			f.Value = f.Name + "=" + f.Value
		}
		words = append(words, f.Value)
	}
	switch in.style {
	case label:
		return "." + strings.Join(words, ".")
	case matrix:
		return ";" + strings.Join(words, ";")
	}
	return strings.Join(words, ",")
}
