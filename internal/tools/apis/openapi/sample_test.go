package openapi_test

import (
	"encoding/json"
	"math/big"
	"regexp/syntax"
	"slices"
	"strings"
)

type object = map[string]any

// A sampler makes a value that should fit a schema. It knows nothing of the document that the schema came from.
type sampler struct {
	defs object
	// deep is the depth down to which optional properties are given, and variant which of an anyOf is taken.
	deep, variant int
}

var formats = map[string]string{
	"date": "2024-01-02", "date-time": "2024-01-02T03:04:05Z", "byte": "aGk=", "uuid": "5f2b7c1e-8a4d-4e6f-9b3a-1c2d3e4f5a6b",
	"email": "ann@example.com", "uri": "https://example.com/a", "int32": "1", "int64": "1",
}

func count(s object, keyword string, otherwise int) int {
	if n, ok := s[keyword].(json.Number); ok {
		f, _ := n.Float64()
		return int(min(f, 5000))
	}
	return otherwise
}

func (g sampler) value(schema any, depth int) any {
	s, _ := schema.(object)
	if ref, ok := s["$ref"].(string); ok {
		return g.value(g.defs[strings.TrimPrefix(ref, "#/$defs/")], depth)
	}
	if depth > 20 {
		return object{}
	}
	if values, ok := s["enum"].([]any); ok {
		return values[0]
	}
	if value, ok := s["const"]; ok {
		return value
	}
	kind, _ := s["type"].(string)
	if kinds, ok := s["type"].([]any); ok {
		kind = kinds[0].(string)
	}
	if variants, ok := s["anyOf"].([]any); ok {
		chosen := g.value(variants[min(g.variant, len(variants)-1)], depth+1)
		if own, ok := chosen.(object); ok {
			properties, _ := s["properties"].(object)
			for name := range own {
				if properties[name] != nil && own[name] == "a" { // The variant only requires it.
					own[name] = g.value(properties[name], depth+1)
				}
			}
			for name, value := range g.object(s, depth) {
				if own[name] == nil {
					own[name] = value
				}
			}
			return own
		}
		if kind == "" {
			return chosen
		}
	}
	switch {
	case kind == "object", kind == "" && s["properties"] != nil:
		return g.object(s, depth)
	case kind == "array", kind == "" && s["items"] != nil:
		items := []any{}
		for range max(count(s, "minItems", 0), min(1, count(s, "maxItems", 1), 8-depth)) {
			items = append(items, g.value(s["items"], depth+1))
		}
		return items
	case kind == "integer", kind == "number":
		return number(s)
	case kind == "boolean":
		return true
	case kind == "null":
		return nil
	}
	least := max(count(s, "minLength", 1), 1)
	if pattern, ok := s["pattern"].(string); ok {
		re, _ := syntax.Parse(pattern, syntax.Perl)
		text := matching(re, 1)
		if len(text) < least {
			text = matching(re, 1+least-len(text))
		}
		return text
	}
	format, _ := s["format"].(string)
	return formats[format] + strings.Repeat("a", max(least-len(formats[format]), 0))
}

func (g sampler) object(s object, depth int) object {
	out := object{}
	properties, _ := s["properties"].(object)
	required, _ := s["required"].([]any)
	for name, property := range properties {
		p, _ := property.(object)
		words, _ := p["description"].(string)
		if depth < g.deep || slices.Contains(required, any(name)) || strings.Contains(words, "Required if a body") || len(out) < count(s, "minProperties", 0) {
			out[name] = g.value(property, depth+1)
		}
	}
	if len(properties) == 0 && s["additionalProperties"] != nil && s["additionalProperties"] != false {
		out["k"] = g.value(s["additionalProperties"], depth+1)
	}
	return out
}

func number(s object) json.Number {
	n := big.NewRat(1, 1)
	for _, bound := range []struct {
		keyword     string
		sign, nudge int64
	}{{"multipleOf", -1, 0}, {"minimum", -1, 0}, {"exclusiveMinimum", -1, 1}, {"maximum", 1, 0}, {"exclusiveMaximum", 1, -1}} {
		written, _ := s[bound.keyword].(json.Number)
		if limit, ok := new(big.Rat).SetString(string(written)); ok && n.Cmp(limit) != int(-bound.sign) {
			n.Add(limit, big.NewRat(bound.nudge, 1))
		}
	}
	digits, _ := n.FloatPrec()
	return json.Number(n.FloatString(digits))
}

// matching gives a text that a pattern matches, with so many rounds of each open repetition.
func matching(re *syntax.Regexp, rounds int) (text string) {
	switch re.Op {
	case syntax.OpLiteral:
		return string(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "a"
	case syntax.OpCharClass:
		for _, r := range "aA1" {
			for span := range slices.Chunk(re.Rune, 2) {
				if span[0] <= r && r <= span[1] {
					return string(r)
				}
			}
		}
		return string(re.Rune[len(re.Rune)-1])
	case syntax.OpStar, syntax.OpPlus:
		return strings.Repeat(matching(re.Sub[0], 1), rounds)
	case syntax.OpRepeat:
		if re.Max >= 0 {
			rounds = min(rounds, re.Max)
		}
		return strings.Repeat(matching(re.Sub[0], 1), max(re.Min, rounds))
	case syntax.OpAlternate, syntax.OpCapture:
		return matching(re.Sub[0], rounds)
	case syntax.OpConcat:
		for _, part := range re.Sub {
			text += matching(part, rounds)
		}
	default:
	}
	return text
}
