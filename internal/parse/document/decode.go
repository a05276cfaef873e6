package document

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxErrors = 20
	// maxValues bounds the work that aliases can multiply.
	maxValues = 1_000_000
	// maxPath ends an alias that holds itself.
	maxPath = 4 << 10
)

const emptyValue = "the value is empty; give one, or take the key out"

type decoder struct {
	name     string
	errs     []error
	warnings []string
	values   int
}

func (d *decoder) at(n *yaml.Node, path, message string) string {
	if path != "" {
		message = path + ": " + message
	}
	return fmt.Sprintf("%s:%d:%d: %s", d.name, n.Line, n.Column, message)
}

func (d *decoder) fail(n *yaml.Node, path, format string, args ...any) {
	if len(d.errs) < maxErrors {
		d.errs = append(d.errs, errors.New(d.at(n, path, fmt.Sprintf(format, args...))))
	}
}

func (d *decoder) spend(n *yaml.Node) bool {
	if d.values++; d.values == maxValues {
		d.fail(n, "", "the file holds more than %d values", maxValues)
	}
	return d.values < maxValues
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) value(n *yaml.Node, v reflect.Value, path string) {
	n = unalias(n)
	if !d.spend(n) {
		return
	}
	if len(path) > maxPath {
		d.fail(n, "", "the values are nested too deeply, or a key has over %d KiB", maxPath>>10)
		return
	}
	if n.ShortTag() == "!!null" {
		// To pass over an empty condition or verdict would quietly change what is allowed.
		if v.Type().Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
			d.fail(n, path, emptyValue)
		}
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	errs := len(d.errs)
	if part, ok := reflect.TypeAssert[Separable](v.Addr()); ok {
		defer d.setAside(part, errs)
	}
	d.fill(n, v, path)
	if len(d.errs) > errs {
		return
	}
	if checker, ok := reflect.TypeAssert[interface{ Validate() error }](v.Addr()); ok {
		if err := checker.Validate(); err != nil {
			d.fail(n, path, "%v", err)
		}
	}
	if warner, ok := reflect.TypeAssert[interface{ Warning() string }](v.Addr()); ok && warner.Warning() != "" {
		d.warnings = append(d.warnings, d.at(n, path, warner.Warning()))
	}
}

func (d *decoder) fill(n *yaml.Node, v reflect.Value, path string) {
	var err error
	switch target := v.Addr().Interface().(type) {
	case yaml.Unmarshaler:
		err = target.UnmarshalYAML(n)
	case encoding.TextUnmarshaler:
		switch {
		case n.Kind == yaml.ScalarNode:
			err = target.UnmarshalText([]byte(n.Value))
		case v.Kind() == reflect.Struct && n.Kind == yaml.MappingNode && len(Fields(v.Type())) > 0:
			d.object(n, v, path) // The text form is a short way to write the struct.
		default:
			err = wrong(n, "a single value")
		}
	case *time.Duration:
		if *target, err = ParseDuration(n.Value); err != nil {
			err = wrong(n, "a duration with a unit, such as 200ms, 30s, 24h or 30d")
		}
	default:
		err = d.byKind(n, v, path)
	}
	if err != nil {
		d.fail(n, path, "%v", err)
	}
}

func (d *decoder) byKind(n *yaml.Node, v reflect.Value, path string) error {
	switch v.Kind() {
	case reflect.Struct, reflect.Map:
		if n.Kind != yaml.MappingNode {
			return wrong(n, "keys and values")
		}
		d.object(n, v, path)
	case reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			return wrong(n, "a list, such as [a, b]")
		}
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, item := range n.Content {
			if unalias(item).ShortTag() == "!!null" {
				d.fail(item, path, "item %d of the list is empty", i+1)
			}
			d.value(item, v.Index(i), path+"["+strconv.Itoa(i)+"]")
		}
	case reflect.String:
		if n.Kind != yaml.ScalarNode {
			return wrong(n, "text")
		}
		v.SetString(n.Value)
	case reflect.Bool:
		if n.Decode(v.Addr().Interface()) != nil {
			return wrong(n, "true or false")
		}
	case reflect.Float64:
		if n.Decode(v.Addr().Interface()) != nil {
			return wrong(n, "a number")
		}
	case reflect.Interface:
		return n.Decode(v.Addr().Interface())
	default:
		if n.ShortTag() != "!!int" || n.Decode(v.Addr().Interface()) != nil {
			return wrong(n, "a whole number")
		}
	}
	return nil
}

func wrong(n *yaml.Node, want string) error {
	got := strconv.Quote(text.Clip(n.Value, 60))
	switch n.Kind {
	case yaml.MappingNode:
		got = "keys and values"
	case yaml.SequenceNode:
		got = "a list"
	default:
	}
	return fmt.Errorf("want %s, not %s", want, got)
}

// object fills a struct or a map.
func (d *decoder) object(n *yaml.Node, v reflect.Value, path string) {
	var fields map[string]reflect.StructField
	if v.Kind() == reflect.Struct {
		fields = Fields(v.Type())
	} else if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	pairs := d.pairs(n, path, 0)
	if t, ok := reflect.TypeAssert[Translator](v.Addr()); ok {
		pairs = d.translate(t, n, pairs, path)
	}
	for _, p := range pairs {
		inner := strings.TrimPrefix(path+"."+p.key.Value, ".")
		if v.Kind() == reflect.Map {
			item := reflect.New(v.Type().Elem()).Elem()
			d.value(p.value, item, inner)
			v.SetMapIndex(reflect.ValueOf(p.key.Value).Convert(v.Type().Key()), item)
			continue
		}
		switch field, ok := fields[p.key.Value]; {
		case !ok:
			d.unknown(p.key, v, fields, path)
		case field.Tag.Get("empty") == "refused" && p.value.ShortTag() == "!!null":
			d.fail(p.key, inner, emptyValue)
		default:
			d.value(p.value, v.FieldByIndex(field.Index), inner)
		}
	}
}

type pair struct{ key, value *yaml.Node }

// pairs lists a mapping's entries, with those of YAML merge keys that it does not override.
func (d *decoder) pairs(n *yaml.Node, path string, depth int) []pair {
	var own, merged []pair
	seen := map[string]*yaml.Node{}
	for i := 0; i+1 < len(n.Content) && d.spend(n); i += 2 {
		key, value := n.Content[i], unalias(n.Content[i+1])
		switch first := seen[key.Value]; {
		case key.ShortTag() == "!!merge" && depth < 10:
			sources := []*yaml.Node{value}
			if value.Kind == yaml.SequenceNode {
				sources = value.Content
			}
			for _, source := range sources {
				merged = append(merged, d.pairs(unalias(source), path, depth+1)...)
			}
		case first != nil:
			d.fail(key, path, "the key %q stands on line %d too; keep one", key.Value, first.Line)
		default:
			seen[key.Value] = key
			own = append(own, pair{key, value})
		}
	}
	for _, p := range merged {
		if seen[p.key.Value] == nil {
			seen[p.key.Value] = p.key
			own = append(own, p)
		}
	}
	return own
}

func (d *decoder) unknown(key *yaml.Node, v reflect.Value, fields map[string]reflect.StructField, path string) {
	names := slices.Sorted(maps.Keys(fields))
	name := strings.ToLower(text.Head(key.Value, 100))
	distance := func(valid string) int { return text.Distance(name, strings.ToLower(valid)) }
	nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
	nearMiss := distance(nearest) <= 1+len(nearest)/6
	if foreign, ok := reflect.TypeAssert[Foreign](v.Addr()); ok && foreign.ForeignKey(key.Value, nearMiss) {
		d.foreign(key, path)
		return
	}
	message := fmt.Sprintf("unknown key %q; the nearest valid key is %q", key.Value, nearest)
	if !nearMiss {
		message += " (valid here: " + strings.Join(names, ", ") + ")"
	}
	d.fail(key, path, "%s", message)
}

func (d *decoder) foreign(key *yaml.Node, path string) {
	d.warnings = append(d.warnings, d.at(key, path, fmt.Sprintf("%q is another program's key and has no effect here", key.Value)))
}

// setAside turns the errors from the given one on into warnings, and hands them to the part that they are about.
func (d *decoder) setAside(part Separable, from int) {
	if len(d.errs) == from || d.values >= maxValues {
		return
	}
	part.Unusable(errors.Join(d.errs[from:]...))
	for _, err := range d.errs[from:] {
		d.warnings = append(d.warnings, err.Error())
	}
	d.errs = d.errs[:from]
}

// Fields lists the keys that a struct type reads, with the field of each.
func Fields(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for f := range t.Fields() {
		name, option, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case option == "inline":
			for name, inner := range Fields(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields[name] = inner
			}
		case name != "" && name != "-":
			fields[name] = f
		}
	}
	return fields
}
