package arguments

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A value in this package is nil, a bool, a json.Number, a string, an []any or an object. Values
// are never changed in place, so a repair that is tried and dropped leaves no trace.

// An object keeps its keys in order, which matters to some tools (a sort order, a row's columns).
type object []member

type member struct {
	key   string
	value any
}

func (o object) index(key string) int {
	return slices.IndexFunc(o, func(m member) bool { return m.key == key })
}

// kinds is a set of the types of JSON, with the numbers split in two.
type kinds uint8

const (
	isNull kinds = 1 << iota
	isBoolean
	isInteger
	isFraction
	isString
	isArray
	isObject

	isNumber = isInteger | isFraction
	isAny    = isObject<<1 - 1
)

var kindsByName = map[string]kinds{
	"null": isNull, "boolean": isBoolean, "integer": isInteger, "number": isNumber, "string": isString, "array": isArray, "object": isObject,
}

func kindOf(v any) kinds {
	switch v := v.(type) {
	case bool:
		return isBoolean
	case json.Number:
		if _, zeros := decimal(v); zeros < 0 {
			return isFraction
		}
		return isInteger
	case string:
		return isString
	case []any:
		return isArray
	case object, map[string]any:
		return isObject
	}
	return isNull
}

// decimal writes n as digits times a power of ten. A negative power means that n is no integer.
func decimal(n json.Number) (digits string, power int) {
	digits = string(n)
	if !strings.ContainsAny(digits, ".eE") {
		return digits, 0
	}
	if i := strings.IndexAny(digits, "eE"); i >= 0 {
		power, _ = strconv.Atoi(digits[i+1:]) // The parser has bounded it.
		digits = digits[:i]
	}
	digits, negative := strings.CutPrefix(digits, "-")
	whole, fraction, _ := strings.Cut(digits, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	if digits = strings.TrimRight(all, "0"); digits == "" {
		return "0", 0
	}
	power += len(all) - len(digits) - len(fraction)
	if negative {
		digits = "-" + digits
	}
	return digits, power
}

// equal compares numbers as they are written, and objects without regard to order.
func equal(a, b any) bool {
	switch a := a.(type) {
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	case object:
		b, ok := b.(object)
		if !ok || len(a) != len(b) {
			return false
		}
		values := make(map[string]any, len(b))
		for _, m := range b {
			values[m.key] = m.value
		}
		return !slices.ContainsFunc(a, func(m member) bool {
			other, found := values[m.key]
			return !found || !equal(m.value, other)
		})
	}
	return a == b
}

// plain copies v into the types of encoding/json, and adds the number of values to count.
func plain(v any, count *int) any {
	*count++
	switch v := v.(type) {
	case object:
		out := make(map[string]any, len(v))
		for _, m := range v {
			out[m.key] = plain(m.value, count)
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = plain(item, count)
		}
		return out
	}
	return v
}

// ordered is the reverse of plain.
func ordered(v any) any {
	switch v := v.(type) {
	case map[string]any:
		out := make(object, 0, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			out = append(out, member{key, ordered(v[key])})
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = ordered(item)
		}
		return out
	}
	return v
}

func appendJSON(b []byte, v any) []byte {
	switch v := v.(type) {
	case bool:
		return strconv.AppendBool(b, v)
	case json.Number:
		return append(b, v...)
	case string:
		b, _ = jsontext.AppendQuote(b, v) // It fails on invalid UTF-8, which the parser refuses.
		return b
	case []any:
		b = append(b, '[')
		for i, item := range v {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(b, item)
		}
		return append(b, ']')
	case object:
		b = append(b, '{')
		for i, m := range v {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(append(appendJSON(b, m.key), ':'), m.value)
		}
		return append(b, '}')
	}
	return append(b, "null"...)
}

func depthOf(v any) (depth int) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			depth = max(depth, depthOf(item))
		}
	case object:
		for _, m := range v {
			depth = max(depth, depthOf(m.value))
		}
	default:
		return 0
	}
	return depth + 1
}
