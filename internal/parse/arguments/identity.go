package arguments

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Identity gives the same text for all spellings of the same valid arguments: keys in any order, defaults
// written or left out at every depth, numbers by their value, and with or without the cosmetic keys.
func (s *Schema) Identity(args json.RawMessage, cosmetic []string) string {
	return respellNumbers(s.canonical(args, cosmetic, true), byValue)
}

// OldIdentities gives the forms in which releases 0.1 and 0.2 digested the arguments. What they stored cannot be
// digested anew, since it is redacted and its schema is not kept. The first is that of grants and denials.
func (s *Schema) OldIdentities(args json.RawMessage, cosmetic []string) []string {
	return []string{
		s.canonical(args, cosmetic, false),
		respellNumbers(s.canonical(args, cosmetic, true), withoutZeros),
		StoredIdentity(string(args)),
	}
}

// StoredIdentity is all of an identity that can be had from a record alone.
func StoredIdentity(args string) string { return respellNumbers(Canonical(args), byValue) }

func (s *Schema) canonical(args json.RawMessage, cosmetic []string, defaults bool) string {
	if !defaults || !s.mayDefault {
		if len(cosmetic) == 0 {
			return Canonical(string(args))
		}
		s = anyObject
	}
	fields := slices.DeleteFunc(s.filled(args), func(m member) bool { return slices.Contains(cosmetic, m.key) })
	v := jsontext.Value(appendJSON(make([]byte, 0, len(args)), fields))
	_ = v.Format(jsontext.ReorderRawObjects(true)) // It was just written as JSON.
	return string(v)
}

var anyObject = NewSchema([]byte(`{"type":"object"}`))

// maxPlainZeros is how many zeros a number is written out with.
const maxPlainZeros = 30

// byValue gives one spelling for each value.
func byValue(number string) string {
	if !strings.ContainsAny(number, ".eE") {
		if len(number) <= maxPlainZeros && number != "-0" {
			return number
		}
		number += ".0"
	}
	digits, power := decimal(json.Number(number))
	sign := ""
	if rest, negative := strings.CutPrefix(digits, "-"); negative {
		sign, digits = "-", rest
	}
	switch point := len(digits) + power; {
	case power > maxPlainZeros || point < -maxPlainZeros:
		return sign + digits + "e" + strconv.Itoa(power)
	case power >= 0:
		return sign + digits + strings.Repeat("0", power)
	case point > 0:
		return sign + digits[:point] + "." + digits[point:]
	default:
		return sign + "0." + strings.Repeat("0", -point) + digits
	}
}

func withoutZeros(number string) string {
	if !strings.Contains(number, ".") || strings.ContainsAny(number, "eE") {
		return number
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
}

// respellNumbers replaces each number in compact JSON.
func respellNumbers(compact string, respell func(string) string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(compact); i++ {
		switch c := compact[i]; {
		case c == '"':
			for i++; i < len(compact) && compact[i] != '"'; i++ {
				if compact[i] == '\\' {
					i++
				}
			}
		case c == '-' || '0' <= c && c <= '9':
			end := len(compact) - len(strings.TrimLeft(compact[i:], "0123456789+-.eE"))
			if spelled := respell(compact[i:end]); spelled != compact[i:end] {
				out.WriteString(compact[copied:i])
				out.WriteString(spelled)
				copied = end
			}
			i = end - 1
		}
	}
	if copied == 0 {
		return compact
	}
	return out.String() + compact[copied:]
}
