package console

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// A field is one argument of a call, laid out for a person.
type field struct {
	Name string `json:"name"`
	// Kind is "command", "diff", "justification", "text" or "json".
	Kind  string `json:"kind"`
	Value string `json:"value"`
}

// fields leaves nothing out: arguments that are no JSON object come back as one field without a name.
// Paths and commands come first.
func fields(toolName, arguments string) []field {
	whole := []field{{Kind: "json", Value: arguments}}
	dec := jsontext.NewDecoder(strings.NewReader(arguments))
	if open, err := dec.ReadToken(); err != nil || open.Kind() != '{' || !jsontext.Value(arguments).IsValid() {
		return whole
	}
	var first, rest []field
	for dec.PeekKind() != '}' {
		var name string
		if json.UnmarshalDecode(dec, &name) != nil {
			return whole
		}
		value, err := dec.ReadValue()
		if err != nil {
			return whole
		}
		if f := layOut(toolName, name, value.Clone()); f.Kind == "command" || text.IsPlace(name) {
			first = append(first, f)
		} else {
			rest = append(rest, f)
		}
	}
	return slices.Concat(first, rest)
}

func layOut(toolName, name string, value jsontext.Value) field {
	f := field{Name: text.VisibleLine(name), Kind: "text"}
	isString := value.Kind() == '"' && json.Unmarshal(value, &f.Value) == nil
	switch {
	case !isString:
		_ = value.Indent(jsontext.WithIndent("  ")) // It was read as valid.
		f.Kind, f.Value = "json", string(value)
	case toolName == approval.CommandTool && name == "cmd":
		f.Kind = "command"
	case toolName == "apply_patch" && name == "input":
		f.Kind = "diff"
	case name == "justification":
		f.Kind = "justification"
	case strings.Contains(f.Value, "\n"):
	case f.Value == "" || strings.TrimSpace(f.Value) != f.Value || jsontext.Value(f.Value).IsValid():
		// Without its quotes it would look like nothing, like another text, or like a number.
		f.Kind, f.Value = "json", string(value)
	}
	return f
}

// gist is one line that tells a call from its neighbours.
func gist(toolName, arguments string) string {
	const width = 200
	line := text.Head(arguments, 2*width)
	if len(arguments) <= 64<<10 {
		var parts []string
		for _, f := range fields(toolName, arguments) {
			if f.Kind == "command" {
				parts = []string{f.Value}
				break
			}
			if f.Kind == "diff" {
				f.Name, f.Value = "", strings.TrimPrefix(f.Value, "*** Begin Patch\n")
			}
			parts = append(parts, strings.TrimPrefix(f.Name+": ", ": ")+strings.Join(strings.Fields(text.Head(f.Value, 2*width)), " "))
		}
		line = strings.Join(parts, ", ")
	}
	return text.VisibleLine(text.Clip(line, width))
}
