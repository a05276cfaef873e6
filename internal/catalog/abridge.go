package catalog

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// unlistedKeywords are those that a model seldom needs. A call that breaks one is told so.
var unlistedKeywords = []string{"minLength", "maxLength", "minimum", "maximum", "maxItems", "maxProperties", "additionalProperties"}

// abridge shortens a built-in's schema for the list of tools, which a model is sent on every turn.
// It keeps the order of the members, and leaves out the properties whose dotted paths match unlisted.
func abridge(schema json.RawMessage, unlisted []string) json.RawMessage {
	var shorten func(node jsontext.Value, path string) jsontext.Value
	shorten = func(node jsontext.Value, path string) jsontext.Value {
		return mapMembers(node, func(keyword string, value jsontext.Value) jsontext.Value {
			switch {
			case slices.Contains(unlistedKeywords, keyword), keyword == "default" && string(value) == "false":
				return nil
			case keyword == "items":
				return shorten(value, path)
			case keyword != "properties":
				return value
			}
			properties := mapMembers(value, func(name string, property jsontext.Value) jsontext.Value {
				if tool.MatchAny(unlisted, path+name) {
					return nil
				}
				return shorten(property, path+name+".")
			})
			if string(properties) == "{}" {
				return nil
			}
			return properties
		})
	}
	short := shorten(jsontext.Value(schema), "")
	if short.Compact() != nil {
		return nil
	}
	return json.RawMessage(short)
}

// withoutWording leaves out of a schema what only describes it. Under a keyword that it does not know, all stays.
func withoutWording(schema json.RawMessage) json.RawMessage {
	var strip func(_ string, node jsontext.Value) jsontext.Value
	strip = func(_ string, node jsontext.Value) jsontext.Value {
		return mapMembers(node, func(keyword string, value jsontext.Value) jsontext.Value {
			var branches []jsontext.Value
			switch keyword {
			case "description", "title", "examples", "$comment":
				return nil
			case "items", "additionalProperties":
				return strip("", value)
			case "properties", "$defs", "definitions":
				return mapMembers(value, strip)
			case "anyOf", "oneOf", "allOf":
				if json.Unmarshal(value, &branches) == nil {
					for i, branch := range branches {
						branches[i] = strip("", branch)
					}
					value, _ = json.Marshal(branches) // Each was read as JSON.
				}
			}
			return value
		})
	}
	return json.RawMessage(strip("", jsontext.Value(schema)))
}

// mapMembers replaces each value of an object, and drops those that become nil. What is no object stays as it is.
func mapMembers(object jsontext.Value, replace func(name string, value jsontext.Value) jsontext.Value) jsontext.Value {
	decoder := jsontext.NewDecoder(bytes.NewReader(object))
	if open, err := decoder.ReadToken(); err != nil || open.Kind() != '{' {
		return object.Clone()
	}
	var members [][]byte
	for decoder.PeekKind() == '"' {
		token, _ := decoder.ReadToken() // The next read fails too.
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return object.Clone()
		}
		if replaced := replace(name, value); replaced != nil {
			quoted, _ := jsontext.AppendQuote(nil, name) // It was read as JSON.
			members = append(members, slices.Concat(quoted, []byte(":"), replaced))
		}
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
