// Package arguments turns a model's argument text into a JSON object that fits a tool's schema.
package arguments

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// CheckLimits refuses text that is too large or too deep, in one pass and before anything parses it.
func CheckLimits(raw string) *tool.Error {
	if len(raw) > tool.MaxArgumentBytes {
		return tool.Errorf(tool.InvalidParameters, "arguments_too_large",
			"The arguments have %d bytes and the limit is %d MiB, so the tool did not run. Split the work into smaller calls.",
			len(raw), tool.MaxArgumentBytes>>20)
	}
	depth, quoted := 0, false
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			if depth++; depth > tool.MaxArgumentDepth {
				return tool.Errorf(tool.InvalidParameters, "arguments_too_deep",
					"The arguments are nested deeper than the limit of %d levels, so the tool did not run.", tool.MaxArgumentDepth)
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}

// Canonical gives the same text for JSON that differs only in key order, white space and escapes.
// Numbers stay as written, and other text is returned as it is. Stored digests are made from this
// form, so it must not change.
func Canonical(raw string) string {
	v := jsontext.Value(raw)
	if len(raw) > tool.MaxArgumentBytes || v.Format(jsontext.ReorderRawObjects(true)) != nil {
		return raw
	}
	return string(v)
}
