package rpc

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/toolsidecar/toolsidecar/internal/tools/apis/shape"
)

// wholeRequest is the argument of a method whose request is no plain object in JSON, such as a StringValue.
const wholeRequest = "value"

// KeyField gives the request's string field of this name, or nil.
func (m Method) KeyField(name string) protoreflect.FieldDescriptor {
	fields := m.Input().Fields()
	f := cmp.Or(fields.ByName(protoreflect.Name(name)), fields.ByJSONName(name))
	if f == nil || f.Kind() != protoreflect.StringKind || f.IsList() {
		return nil
	}
	return f
}

// Schema describes the request as the JSON mapping of protobuf has it, without the hidden field, which may be nil.
func (m Method) Schema(hidden protoreflect.FieldDescriptor) (json.RawMessage, error) {
	if m.IsStreamingClient() || m.IsStreamingServer() {
		return nil, errors.New("it streams, and only unary methods can be tools")
	}
	r := schemaReader{known: map[protoreflect.FullName]*shape.Schema{}}
	r.need(m.Input())
	r.need(m.Output())
	top := &shape.Schema{Types: []string{"object"}, Closed: true}
	if special := r.wellKnown(m.Input()); special != nil {
		top.Properties = []shape.Property{{Name: wholeRequest, Required: true, Schema: special}}
	} else {
		top.Properties = r.properties(m.Input(), hidden)
	}
	return top.JSON(), r.err
}

// FieldNames gives the argument for each field of the request whose name in the .proto file is another.
func (m Method) FieldNames() map[string]string {
	names, fields := map[string]string{}, m.Input().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); f.TextName() != f.JSONName() {
			names[f.TextName()] = f.JSONName()
		}
	}
	return names
}

type schemaReader struct {
	known map[protoreflect.FullName]*shape.Schema
	err   error
}

func (r *schemaReader) need(d protoreflect.Descriptor) {
	if d.IsPlaceholder() {
		r.err = fmt.Errorf("the descriptors lack %s; make the set with its imports", d.FullName())
	}
}

// wellKnown is nil for a message that JSON writes field by field.
func (r *schemaReader) wellKnown(m protoreflect.MessageDescriptor) *shape.Schema {
	name, ok := strings.CutPrefix(string(m.FullName()), "google.protobuf.")
	if !ok || m.IsPlaceholder() {
		return nil
	}
	switch name {
	case "Timestamp":
		return shape.Of("string").Set("format", "date-time")
	case "Duration":
		return &shape.Schema{Types: []string{"string"}, Description: `Seconds, as in "1.5s".`}
	case "FieldMask":
		return &shape.Schema{Types: []string{"string"}, Description: `Paths with commas between them, as in "name,address.postalCode".`}
	case "Struct":
		return &shape.Schema{Types: []string{"object"}, Others: &shape.Schema{}}
	case "ListValue":
		return &shape.Schema{Types: []string{"array"}, Items: &shape.Schema{}}
	case "Value":
		return &shape.Schema{}
	case "Any":
		return &shape.Schema{Types: []string{"object"}, Others: &shape.Schema{}, Description: `A message's fields, with its type's URL under "@type".`}
	}
	if value := m.Fields().ByName("value"); strings.HasSuffix(name, "Value") && m.Fields().Len() == 1 && value != nil && value.Message() == nil {
		return r.single(value)
	}
	return nil
}

func (r *schemaReader) properties(m protoreflect.MessageDescriptor, hidden protoreflect.FieldDescriptor) (all []shape.Property) {
	for i := range m.Fields().Len() {
		f := m.Fields().Get(i)
		behaviour, _ := proto.GetExtension(f.Options(), annotations.E_FieldBehavior).([]annotations.FieldBehavior)
		if f == hidden || slices.Contains(behaviour, annotations.FieldBehavior_OUTPUT_ONLY) {
			continue
		}
		p := shape.Property{
			Name: f.JSONName(), Description: commentOf(f),
			Required: f.Cardinality() == protoreflect.Required || slices.Contains(behaviour, annotations.FieldBehavior_REQUIRED),
		}
		switch {
		case f.IsMap():
			p.Schema = &shape.Schema{Types: []string{"object"}, Others: r.single(f.MapValue())}
		case f.IsList():
			p.Schema = &shape.Schema{Types: []string{"array"}, Items: r.single(f)}
		default:
			p.Schema = r.single(f)
		}
		if p.Schema.Name == "" { // What it says of the form must stay.
			p.Description += " " + p.Schema.Description
		}
		if oneof := f.ContainingOneof(); oneof != nil && oneof.Fields().Len() > 1 {
			p.Description += fmt.Sprintf(" At most one field of the group %s may be set.", oneof.Name())
		}
		p.Description = strings.TrimSpace(p.Description)
		all = append(all, p)
	}
	return all
}

func (r *schemaReader) single(f protoreflect.FieldDescriptor) *shape.Schema {
	switch f.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return r.message(f.Message())
	case protoreflect.EnumKind:
		return r.enum(f.Enum())
	case protoreflect.BoolKind:
		return shape.Of("boolean")
	case protoreflect.StringKind:
		return shape.Of("string")
	case protoreflect.BytesKind:
		return &shape.Schema{Types: []string{"string"}, Description: "In base64."}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return shape.Of("number")
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return shape.Of("integer")
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return shape.Of("integer").Set("minimum", 0).Set("maximum", uint32(math.MaxUint32))
	default: // An answer has a number of 64 bits as a string, and a model sends it back as it came.
		return shape.Of("integer", "string").Set("pattern", `^-?[0-9]+$`)
	}
}

func (r *schemaReader) message(m protoreflect.MessageDescriptor) *shape.Schema {
	if r.need(m); m.IsPlaceholder() {
		return &shape.Schema{}
	}
	if s := cmp.Or(r.known[m.FullName()], r.wellKnown(m)); s != nil {
		return s
	}
	s := &shape.Schema{Name: string(m.Name()), Types: []string{"object"}, Description: commentOf(m), Closed: true}
	r.known[m.FullName()] = s
	s.Properties = r.properties(m, nil)
	return s
}

func (r *schemaReader) enum(e protoreflect.EnumDescriptor) *shape.Schema {
	if r.need(e); e.FullName() == "google.protobuf.NullValue" || e.IsPlaceholder() {
		return shape.Of("null")
	}
	if r.known[e.FullName()] == nil {
		names := make([]protoreflect.Name, e.Values().Len())
		for i := range names {
			names[i] = e.Values().Get(i).Name()
		}
		r.known[e.FullName()] = (&shape.Schema{Name: string(e.Name()), Types: []string{"string"}, Description: commentOf(e)}).Set("enum", names)
	}
	return r.known[e.FullName()]
}
