package arguments

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// convert returns v as one of the wanted kinds, if it has exactly one meaning as such, or else v.
func (r *reading) convert(want kinds, v any) any {
	if len(r.path) == 0 {
		return v
	}
	switch value := v.(type) {
	case string:
		s := strings.TrimSpace(value)
		if want&isNull != 0 && isNullWord(s) {
			r.note("null_as_string", "read a string as null")
			return nil
		}
		if n, ok := scanNumber(s); ok && n == len(s) && numberInBounds(s) && want&kindOf(json.Number(s)) != 0 {
			r.note("number_as_string", "read a string as a number")
			return json.Number(s)
		}
		if truth := strings.EqualFold(s, "true"); want&isBoolean != 0 && (truth || strings.EqualFold(s, "false")) {
			r.note("boolean_as_string", "read a string as a boolean")
			return truth
		}
		if want&(isArray|isObject) != 0 && looksLikeContainer(s) {
			return r.convertEncoded(want, value)
		}
	case json.Number:
		if want&isString != 0 {
			r.note("number_for_string", "read a number as a string, digit for digit")
			return string(value)
		}
	}
	if want&isArray != 0 && r.isOneItem(v) {
		return r.wrap(v)
	}
	return v
}

func (r *reading) wrap(v any) any {
	r.note("scalar_for_array", "put one value in an array")
	return []any{v}
}

func looksLikeContainer(s string) bool {
	s = strings.TrimLeft(s, " \t\r\n\"'\\")
	return s != "" && strings.IndexByte("[{(`", s[0]) >= 0
}

// convertEncoded never takes s for a single item: if it does not parse, it may be a list that was cut off.
func (r *reading) convertEncoded(want kinds, s string) any {
	start := r.outcome
	v, _ := r.decode(s)
	switch kind := kindOf(v) & (isArray | isObject); {
	case want&kind != 0:
		return v
	case kind == isObject && want&isArray != 0 && r.isOneItem(v):
		return r.wrap(v)
	}
	r.outcome = start
	return s
}

// decode parses a string that stands where an array or object should. If it fails it notes nothing.
func (r *reading) decode(s string) (any, *tool.Error) {
	start := r.outcome
	r.fault = nil
	r.note("stringified", "decoded JSON that was sent as a string")
	v := r.parse(s, false)
	if fault := r.fault; fault != nil {
		r.outcome = start
		return nil, fault
	}
	r.fault = start.fault
	return v, nil
}

// isOneItem reports whether v, where an array should stand, can only mean an array of v.
func (r *reading) isOneItem(v any) bool {
	if r.path[len(r.path)-1].index >= 0 {
		return false // For an array of arrays, [1, 2] could be [[1, 2]] or [[1], [2]].
	}
	switch v := v.(type) {
	case nil, []any:
		return false
	case string:
		none := slices.Contains([]string{"", "null", "None", "undefined"}, strings.TrimSpace(v))
		// Quotes may belong to the item, or be left over from encoding it or a list.
		quoted := strings.IndexAny(strings.TrimSpace(v), `"'`) == 0
		return !none && !quoted && !strings.ContainsAny(v, ",\n")
	case object:
		// {}, {"0": …} and {"item": […]} are ways to write a list.
		return len(v) > 0 && v[0].key != "0" && (len(v) > 1 || kindOf(v[0].value) != isArray)
	}
	return true
}

func (r *reading) mendScalar(n *node, v any) any {
	switch value := v.(type) {
	case string:
		if options := n.options.respell(value); len(options) == 1 {
			r.note("enum_case", "respelled as "+strconv.Quote(options[0]))
			return options[0]
		}
	case json.Number:
		if n.accepts&isFraction != 0 || !strings.ContainsAny(string(value), ".eE") {
			break
		}
		// A long number with an exponent is likely a float that has lost digits. It stays as it is,
		// so that it does not pass for an exact id.
		const exactDigits = 15
		digits, zeros := decimal(value)
		if len(digits)+zeros <= exactDigits || !strings.ContainsAny(string(value), "eE") {
			r.note("integral_float", "wrote a whole number as an integer")
			return json.Number(digits + strings.Repeat("0", zeros))
		}
	}
	return v
}
