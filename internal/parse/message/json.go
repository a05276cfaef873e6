package message

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A value is JSON text. The nil value is a missing one.
type value = jsontext.Value

// An object is read one level at a time, so that whatever is not changed keeps its order and its digits.
// Its methods leave it as it is. The nil object stands for a value that is no object.
type object []member

type member struct {
	key   string
	value value
}

// lenient leaves faults within a call's arguments to the chain, which tells the model of them.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// children gives the elements of an array, or the keys and values of an object in turn. v must be valid.
func children(v value) (all []value) {
	d := jsontext.NewDecoder(bytes.NewBuffer(v), lenient...)
	_, _ = d.ReadToken()
	for {
		child, err := d.ReadValue()
		if err != nil {
			return all
		}
		end := int(d.InputOffset())
		all = append(all, v[end-len(child):end:end])
	}
}

func listOf(v value) []value {
	if v.Kind() != '[' {
		return nil
	}
	return children(v)
}

func objectOf(v value) object {
	if v.Kind() != '{' {
		return nil
	}
	o := object{}
	for pair := range slices.Chunk(children(v), 2) {
		o = append(o, member{stringOf(pair[0]), pair[1]})
	}
	return o
}

// objectsOf leaves out the elements that are no objects.
func objectsOf(v value) (all []object) {
	for _, element := range listOf(v) {
		if o := objectOf(element); o != nil {
			all = append(all, o)
		}
	}
	return all
}

// stringOf is empty for any value but a string.
func stringOf(v value) string {
	if v.Kind() != '"' {
		return ""
	}
	s, _ := jsontext.AppendUnquote(nil, v) // It replaces what is not UTF-8.
	return string(s)
}

// isObject reports whether every provider takes the text back as a call's arguments.
func isObject(text string) bool { return value(text).Kind() == '{' && value(text).IsValid() }

// get returns the value of the first of the keys that the object has.
func (o object) get(keys ...string) value {
	for _, key := range keys {
		if i := o.index(key); i >= 0 {
			return o[i].value
		}
	}
	return nil
}

func (o object) index(key string) int {
	return slices.IndexFunc(o, func(m member) bool { return m.key == key })
}

func (o object) str(keys ...string) string { return stringOf(o.get(keys...)) }
func (o object) obj(keys ...string) object { return objectOf(o.get(keys...)) }

// with sets keys to values, which are given in turn.
func (o object) with(pairs ...any) object {
	o = append(object{}, o...)
	for pair := range slices.Chunk(pairs, 2) {
		m := member{pair[0].(string), encode(pair[1])}
		if i := o.index(m.key); i >= 0 {
			o[i] = m
		} else {
			o = append(o, m)
		}
	}
	return o
}

func newObject(pairs ...any) object { return object(nil).with(pairs...) }

func (o object) without(keys ...string) object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return slices.Contains(keys, m.key) })
}

// only keeps the members with these keys.
func (o object) only(keys ...string) object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return !slices.Contains(keys, m.key) })
}

func encode(v any) value {
	switch v := v.(type) {
	case string:
		quoted, _ := jsontext.AppendQuote(nil, v) // It replaces what is not UTF-8.
		return quoted
	case bool:
		if v {
			return value("true")
		}
		return value("false")
	case object:
		return join("{}", v, func(m member) value { return slices.Concat(encode(m.key), value(":"), m.value) })
	case []object:
		return join("[]", v, func(o object) value { return encode(o) })
	case []string:
		return join("[]", v, func(s string) value { return encode(s) })
	case []value:
		return join("[]", v, func(element value) value { return element })
	}
	return v.(value)
}

func join[T any](brackets string, items []T, write func(T) value) value {
	out := value{brackets[0]}
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, write(item)...)
	}
	return append(out, brackets[1])
}
