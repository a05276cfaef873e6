package openapi

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/toolsidecar/toolsidecar/internal/tools/apis/shape"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

// A bodyKind says how a body is written. Of an operation's media types, that of the lowest kind is used.
type bodyKind int

const (
	noBody bodyKind = iota
	jsonBody
	formBody
	multipartBody
	// rawBody is text or a file that the model writes out.
	rawBody
)

const (
	jsonType   = "application/json"
	binaryType = "application/octet-stream"
)

type body struct {
	kind        bodyKind
	contentType string
	required    bool
	// open says that arguments which the schema does not list are members.
	open bool
	// encodings says how the members of a form are written.
	encodings map[string]input
}

var fileSchema = &shape.Schema{Name: "file", Description: "A file: its text, or an object.", AnyOf: []*shape.Schema{shape.Of("string"), {
	Types: []string{"object"}, Closed: true, Properties: []shape.Property{
		{Name: "text", Schema: shape.Of("string")}, {Name: "base64", Description: "In place of text.", Schema: shape.Of("string")},
		{Name: "filename", Schema: shape.Of("string")}, {Name: "content_type", Schema: shape.Of("string")},
	},
}}}

func isJSON(contentType string) bool {
	mediaType, _, _ := mime.ParseMediaType(contentType) // A malformed one is no JSON.
	return strings.HasSuffix(mediaType, "json") && !strings.HasSuffix(mediaType, "ndjson")
}

func kindOf(contentType string) bodyKind {
	switch mediaType, _, _ := mime.ParseMediaType(contentType); {
	case isJSON(mediaType), mediaType == "*/*":
		return jsonBody
	case mediaType == remote.URLEncoded:
		return formBody
	case mediaType == remote.Multipart:
		return multipartBody
	}
	return rawBody
}

// bestType prefers plain JSON to its variants.
func bestType(types []string) string {
	if slices.Contains(types, jsonType) {
		return jsonType
	}
	return slices.MinFunc(types, func(a, b string) int { return cmp.Compare(kindOf(a), kindOf(b)) })
}

func (r *reading) readRequestBody(e Entry) {
	described, err := r.follow(e.operation.get("requestBody"))
	if r.err = cmp.Or(r.err, err); described.get("content").keys() != nil {
		contentType := bestType(described.get("content").keys())
		media := described.get("content", contentType)
		r.readBody(described, contentType, media.get("schema"), media.get("encoding"))
	}
}

func (r *reading) readSwaggerBody(e Entry, parameters []*node) {
	types := cmp.Or(e.operation.get("consumes"), r.root.get("consumes")).texts()
	for _, parameter := range parameters {
		switch place := placeOf(parameter); place.In {
		case InBody:
			if types == nil {
				types = []string{jsonType}
			}
			r.readBody(parameter, bestType(types), parameter.get("schema"), nil)
			return
		case "formData":
			r.readParameter(parameter, Place{InBody, place.Name})
			r.body.required = r.body.required || parameter.get("required").isTrue()
			r.body.kind, r.body.contentType = formBody, remote.URLEncoded
		}
	}
	hasFile := slices.ContainsFunc(r.inputs, func(in input) bool { return in.file })
	if r.body.kind == formBody && (hasFile || slices.Contains(types, remote.Multipart) && !slices.Contains(types, remote.URLEncoded)) {
		r.body.kind, r.body.contentType = multipartBody, remote.Multipart
	}
}

func (r *reading) readBody(described *node, contentType string, schema, encodings *node) {
	ps := r.flatten(schema)
	b := &r.body
	*b = body{kind: kindOf(contentType), contentType: contentType, required: described.get("required").isTrue(), encodings: map[string]input{}}
	types := typesOf(ps)
	isObject := types == nil && ps.get("items") == nil || slices.Contains(types, "object")
	if ps.isFile() || b.kind != jsonBody && !isObject {
		b.kind = rawBody
	}
	if strings.Contains(contentType, "*") {
		b.contentType = map[bool]string{true: jsonType, false: binaryType}[b.kind == jsonBody]
	}
	if mediaType, _, _ := mime.ParseMediaType(b.contentType); mediaType == "" || !httpguts.ValidHeaderFieldValue(b.contentType) || b.kind == rawBody && strings.HasPrefix(mediaType, "multipart/") {
		r.err = cmp.Or(r.err, fmt.Errorf("its body of the type %.80q cannot be written", contentType))
	}
	for _, name := range encodings.keys() {
		in := input{Place: Place{InBody, name}, contentType: encodings.get(name, "contentType").text()}
		if n := encodings.get(name); n.get("style") != nil || n.get("explode") != nil {
			in.style, in.contentType = form, ""
			in.setStyle(n)
		}
		b.encodings[name] = in
	}
	whole := shape.Property{Description: described.get("description").text(), Required: b.required}
	hasMembers := slices.ContainsFunc(ps.all("properties"), func(n *node) bool { return n.keys() != nil }) || ps.get("additionalProperties").kind() == 'f'
	switch {
	case b.kind == rawBody:
		whole.Description = strings.TrimSpace("The body as " + contentType + ". " + whole.Description)
		if whole.Schema = shape.Of("string"); ps.isFile() || !strings.Contains(contentType, "text") && !strings.Contains(contentType, "xml") {
			whole.Schema = fileSchema
		}
	case isObject && !r.hasVariants(ps) && hasMembers:
		r.readMembers(ps)
		return
	default:
		whole.Schema = r.schema(ps)
	}
	r.add(input{Place: Place{In: InBody}}, whole)
}

// hasVariants reports whether a body is one of several kinds of value, and so has no one list of members.
func (r *reading) hasVariants(ps parts) bool {
	return slices.ContainsFunc(variantsOf(ps), func(variant *node) bool {
		own := r.flatten(variant)
		return own.get("properties") != nil || own.get("required") != nil
	})
}

func (r *reading) readMembers(ps parts) {
	for _, p := range r.properties(ps) {
		in, own := r.body.encodings[p.Name], r.parts[p.Schema]
		in.Place, in.required = Place{InBody, p.Name}, p.Required
		switch {
		case r.body.kind != multipartBody:
		case own.isFile():
			in.file, p.Schema, p.Description = true, fileSchema, own.get("description").text()
		case r.flatten(own.get("items")).isFile():
			in.file, p.Schema = true, &shape.Schema{Types: []string{"array"}, Items: fileSchema, Description: own.get("description").text()}
		}
		if p.Required && !r.body.required {
			p.Required, p.Description = false, strings.TrimSpace("Required if a body is sent. "+own.get("description").text())
		}
		if p.Name != "" {
			r.add(in, p)
		}
	}
	r.top.Others, _ = r.others(ps)
	r.body.open = r.top.Others != nil
}

// A member is a value on its way into the body.
type member struct {
	input
	value json.RawMessage
}

// write gives no type if there is no body to send.
func (b body) write(members []member) (contentType string, data []byte, err error) {
	switch {
	case b.kind == noBody, members == nil && (!b.required || b.kind == rawBody):
		return "", nil, nil
	case b.kind == rawBody:
		f, err := readFile(members[0].value)
		return cmp.Or(f.ContentType, b.contentType), []byte(f.Value), err
	}
	if len(members) == 1 && members[0].Name == "" {
		if b.kind == jsonBody {
			return b.contentType, members[0].value, nil
		}
		whole := &node{raw: []byte(members[0].value)}
		if members = nil; whole.kind() != '{' {
			return "", nil, errors.New("the body must be an object of fields")
		}
		for _, name := range whole.keys() {
			members = append(members, b.member(name, json.RawMessage(whole.get(name).raw)))
		}
	}
	if b.kind == jsonBody {
		var pairs []string
		for _, m := range members {
			name, _ := json.Marshal(m.Name) // It is text.
			pairs = append(pairs, string(name)+":"+string(m.value))
		}
		return b.contentType, []byte("{" + strings.Join(pairs, ",") + "}"), nil
	}
	var fields []remote.Field
	for _, m := range members {
		more, err := m.fields()
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", m.Name, err)
		}
		fields = append(fields, more...)
	}
	return remote.EncodeForm(b.contentType, fields)
}

// member is one that the schema does not list as an argument.
func (b body) member(name string, value json.RawMessage) member {
	in := b.encodings[name]
	in.Place = Place{InBody, name}
	return member{in, value}
}

// fields writes a member of a form. With no style, each item of a list is a field, and an object is JSON.
func (m member) fields() (fields []remote.Field, _ error) {
	value := &node{raw: []byte(m.value)}
	if m.style != "" && !m.file {
		return m.pairs(value, func(s string) string { return s }), nil
	}
	items := []*node{value}
	if value.kind() == '[' && (m.file || !isJSON(m.contentType)) {
		items = value.items()
	}
	// A list of types or a pattern leaves the choice to the client.
	declared, _, _ := strings.Cut(m.contentType, ",")
	if strings.Contains(declared, "*") {
		declared = ""
	}
	for _, item := range items {
		f := remote.Field{Value: plain(item), ContentType: declared}
		switch kind := item.kind(); {
		case kind == 'n':
			continue
		case m.file:
			var err error
			if f, err = readFile(json.RawMessage(item.raw)); err != nil {
				return nil, err
			}
			f.FileName, f.ContentType = cmp.Or(f.FileName, m.Name), cmp.Or(f.ContentType, declared, binaryType)
		case kind == '{', kind == '[':
			f.ContentType = cmp.Or(declared, jsonType)
		}
		f.Name = m.Name
		fields = append(fields, f)
	}
	return fields, nil
}

// readFile reads a value that fits fileSchema.
func readFile(value json.RawMessage) (remote.Field, error) {
	n := &node{raw: []byte(value)}
	f := remote.Field{Value: n.text() + n.get("text").text(), FileName: n.get("filename").text(), ContentType: n.get("content_type").text()}
	if _, _, err := mime.ParseMediaType(f.ContentType); f.ContentType != "" && (err != nil || strings.ContainsAny(f.ContentType, "\r\n")) {
		return f, errors.New("content_type must be a media type, such as image/png")
	}
	if encoded := n.get("base64"); encoded != nil {
		data, err := base64.StdEncoding.DecodeString(encoded.text())
		if err != nil || f.Value != "" {
			return f, errors.New("give either text, or base64 in its standard form")
		}
		f.Value = string(data)
	}
	return f, nil
}
