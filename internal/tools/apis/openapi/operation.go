package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/shape"
)

const (
	maxArguments   = 2000
	maxDescription = 4 << 10
	// maxArgumentName is the longest that every provider takes.
	maxArgumentName = 64
)

// Where a value can stand.
const (
	InPath   = "path"
	InQuery  = "query"
	InHeader = "header"
	InCookie = "cookie"
	InBody   = "body"
)

// A Place is a parameter, or a member of the body. The whole body has no Name.
type Place struct{ In, Name string }

func (p Place) is(other Place) bool {
	return p.In == other.In && (p.Name == other.Name || p.In == InHeader && strings.EqualFold(p.Name, other.Name))
}

// ownHeaders are never a model's to set: they hold credentials, or say where a request goes and what it is.
var ownHeaders = regexp.MustCompile(`(?i)^(authorization|cookie|host|accept(-encoding)?|content-(type|length|encoding)|connection|keep-alive|te|trailer|` +
	`transfer-encoding|upgrade|forwarded|proxy-.*|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url)$`)

// Options is what the operator has said.
type Options struct {
	// Reserved holds the places that the config fills, and that a model must not.
	Reserved []Place
	// KeyField, if set, names the query parameter or member of the body that takes the idempotency key.
	KeyField string
}

// An Operation is safe for concurrent use.
type Operation struct {
	Method, Path, Description string
	Schema                    json.RawMessage
	// Renamed gives the argument's name for each name in the document that no argument has.
	Renamed map[string]string

	inputs   []input
	reserved []Place
	// key is the input that KeyField names, if there is one.
	key  *input
	body body
}

// An input is one argument, and how it is sent.
type input struct {
	Place
	argument string
	style    string
	explode  bool
	// contentType is set for a value that is sent as a document of that type.
	contentType string
	file        bool
	// required is that of a member within its body, which may itself be optional.
	required bool
}

// TakesKey reports whether the operation has the KeyField.
func (o *Operation) TakesKey() bool { return o.key != nil }

// reading is an Operation in the making.
type reading struct {
	*schemaReader
	*Operation
	keyField string
	// arguments runs beside inputs.
	arguments []shape.Property
	top       shape.Schema
}

var variables = regexp.MustCompile(`\{[^{}/]+\}`)

// Operation reads an entry whole, or says why it cannot be used.
func (d *Document) Operation(e Entry, o Options) (*Operation, error) {
	// Some documents tell apart the operations of one path by a fragment.
	path, _, _ := strings.Cut(e.Path, "#")
	if !strings.HasPrefix(path, "/") || slices.Contains(strings.Split(path, "/"), "..") {
		return nil, errors.New("its path must start with / and hold no .. segment")
	}
	r := &reading{schemaReader: newSchemaReader(d), keyField: o.KeyField, Operation: &Operation{
		Method: e.Method, Path: path, Description: describe(e), Renamed: map[string]string{}, reserved: slices.Concat(o.Reserved, d.credentials()),
	}}
	parameters, err := d.parameters(e)
	if err != nil {
		return nil, err
	}
	r.readParameters(parameters)
	if d.swagger {
		r.readSwaggerBody(e, parameters)
	} else {
		r.readRequestBody(e)
	}
	if len(r.inputs) > maxArguments {
		return nil, fmt.Errorf("it has %d arguments, and the limit is %d", len(r.inputs), maxArguments)
	}
	if r.finish(); r.err != nil {
		return nil, r.err
	}
	r.nameArguments()
	r.top.Types, r.top.Properties, r.top.Closed = []string{"object"}, r.arguments, r.top.Others == nil
	r.Schema = r.top.JSON()
	return r.Operation, nil
}

func describe(e Entry) string {
	summary, more := strings.TrimSpace(e.operation.get("summary").text()), strings.TrimSpace(e.operation.get("description").text())
	if !strings.HasPrefix(more, summary) {
		more = strings.TrimSpace(summary + "\n\n" + more)
	}
	if e.operation.get("deprecated").isTrue() {
		more = "Deprecated. " + more
	}
	return strings.TrimSpace(text.Clip(more, maxDescription) + "\n\n" + e.Method + " " + text.Clip(e.Path, maxDescription))
}

func placeOf(parameter *node) Place {
	return Place{parameter.get("in").text(), parameter.get("name").text()}
}

// parameters lists the operation's, and then those of its path that it does not replace.
func (d *Document) parameters(e Entry) (all []*node, _ error) {
	listed := slices.Concat(e.operation.get("parameters").items(), e.item.get("parameters").items())
	if len(listed) > maxArguments {
		return nil, fmt.Errorf("it has %d parameters, and the limit is %d", len(listed), maxArguments)
	}
	var places []Place
	for _, n := range listed {
		parameter, err := d.follow(n)
		if err != nil {
			return nil, err
		}
		if place := placeOf(parameter); !slices.ContainsFunc(places, place.is) {
			all, places = append(all, parameter), append(places, place)
		}
	}
	return all, nil
}

// readParameters takes the path's first, so that they keep their names.
func (r *reading) readParameters(parameters []*node) {
	for _, variable := range variables.FindAllString(r.Path, maxArguments+1) {
		place := Place{InPath, strings.Trim(variable, "{}")}
		if slices.ContainsFunc(r.inputs, func(in input) bool { return in.is(place) }) {
			continue
		}
		if i := slices.IndexFunc(parameters, func(p *node) bool { return placeOf(p) == place }); i >= 0 {
			r.readParameter(parameters[i], place)
		} else {
			r.add(input{Place: place, style: simple}, shape.Property{Required: true, Schema: shape.Of("string")})
		}
	}
	for _, parameter := range parameters {
		switch place := placeOf(parameter); {
		case place.In == InHeader && !httpguts.ValidHeaderFieldName(place.Name), place.In == InCookie && !httpguts.ValidHeaderFieldName(place.Name), place.Name == "":
			if parameter.get("required").isTrue() && place.In != InBody {
				r.err = cmp.Or(r.err, fmt.Errorf("it needs the %s parameter %.80q, which no request can have", place.In, place.Name))
			}
		case place.In == InQuery, place.In == InHeader, place.In == InCookie:
			r.readParameter(parameter, place)
		}
	}
}

// collectionFormats gives the style for each of Swagger's ways to write a list, but for the commas that need none.
var collectionFormats = map[string]string{"ssv": spaceDelimited, "tsv": tabDelimited, "pipes": pipeDelimited}

func (r *reading) readParameter(parameter *node, place Place) {
	in, schema := input{Place: place, style: form}, parameter.get("schema")
	if place.In == InPath || place.In == InHeader {
		in.style = simple
	}
	if types := parameter.get("content").keys(); types != nil {
		in.contentType, schema = types[0], parameter.get("content", types[0], "schema")
	}
	if in.setStyle(parameter); r.swagger {
		format := parameter.get("collectionFormat").text()
		in.style, in.explode, schema = cmp.Or(collectionFormats[format], in.style), format == "multi", cmp.Or(schema, parameter)
	}
	ps := r.flatten(schema)
	in.required = place.In == InPath || parameter.get("required").isTrue()
	property := shape.Property{Description: parameter.get("description").text(), Required: in.required, Schema: r.schema(ps)}
	if in.file = place.In == InBody && ps.isFile(); in.file {
		property.Schema = fileSchema
	}
	r.add(in, property)
}

// setStyle reads a parameter or the encoding of a member.
func (in *input) setStyle(n *node) {
	in.style = cmp.Or(n.get("style").text(), in.style)
	in.explode = n.get("explode").isTrue() || n.get("explode") == nil && in.style == form
}

func (o *Operation) isReserved(place Place) bool {
	if place.In == InCookie { // A model's cookie could stand in the place of one from the config.
		if slices.ContainsFunc(o.reserved, Place{InHeader, "Cookie"}.is) {
			return true
		}
	}
	return slices.ContainsFunc(o.reserved, place.is) || place.In == InHeader && ownHeaders.MatchString(place.Name)
}

// add offers an input to the model, unless it is the sidecar's to fill.
func (r *reading) add(in input, p shape.Property) {
	switch {
	case r.keyField != "" && in.Name == r.keyField && (in.In == InQuery || in.In == InBody) && r.key == nil:
		r.key, r.reserved = &in, append(r.reserved, in.Place)
	case !r.isReserved(in.Place):
		r.inputs, r.arguments = append(r.inputs, in), append(r.arguments, p)
	}
}

var (
	fitName     = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
	comparisons = strings.NewReplacer("<", "_lt", ">", "_gt")
)

// nameArguments gives each input a name of its own that providers take. The first with a fit name keeps that,
// and another gets its place in front, as in body_id.
func (r *reading) nameArguments() {
	taken := map[string]bool{}
	for i, in := range r.inputs {
		if fitName.MatchString(in.Name) && !taken[in.Name] {
			r.inputs[i].argument, taken[in.Name] = in.Name, true
		}
	}
	for i := range r.inputs {
		in := &r.inputs[i]
		if in.argument == "" {
			base := text.Head(cmp.Or(text.SafeName(comparisons.Replace(in.Name)), in.In), maxArgumentName-len("header__9999"))
			if in.argument = base; taken[base] {
				base = in.In + "_" + base
				in.argument = base
			}
			for n := 2; taken[in.argument]; n++ {
				in.argument = base + "_" + strconv.Itoa(n)
			}
			if taken[in.argument] = true; in.Name != "" {
				r.arguments[i].Description = strings.TrimSpace(fmt.Sprintf("%q in the %s. %s", in.Name, in.In, cmp.Or(r.arguments[i].Description, r.arguments[i].Schema.Description)))
				if !fitName.MatchString(in.Name) && r.Renamed[in.Name] == "" {
					r.Renamed[in.Name] = in.argument
				}
			}
		}
		r.arguments[i].Name = in.argument
	}
}
