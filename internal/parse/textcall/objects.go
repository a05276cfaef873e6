package textcall

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
)

// bracketed moves past the value that opens here with a bracket, and reports whether it was closed.
// A tag outside a string ends it early.
func (s *scanner) bracketed() (body string, whole bool) {
	start := s.at
	for depth := 0; !s.ended(); {
		if s.skipString() {
			continue
		}
		switch s.text[s.at] {
		case '{', '[', '(':
			depth++
		case '}', ']', ')':
			depth--
		case '<':
			return s.text[start:s.at], false
		}
		s.at++
		if depth == 0 {
			return s.text[start:s.at], true
		}
	}
	return s.text[start:], false
}

// skipString moves past a string of JSON, Python or Gemma, if one starts here.
func (s *scanner) skipString() bool {
	rest := s.rest()
	if delimiter := spelling.StringDelimiter(rest); delimiter != "" {
		s.at += len(delimiter)
		s.until(delimiter)
		return true
	}
	if rest[0] != '"' && rest[0] != '\'' {
		return false
	}
	mark := rest[:1]
	if strings.HasPrefix(rest, `"""`) || strings.HasPrefix(rest, "'''") {
		mark = rest[:3]
	}
	s.at += len(mark)
	for !s.ended() && !strings.HasPrefix(s.rest(), mark) {
		if s.text[s.at] == '\\' {
			s.at++
		}
		s.at = min(s.at+1, len(s.text))
	}
	s.at = min(s.at+len(mark), len(s.text))
	return true
}

var leadingName = regexp.MustCompile(`^[\[\s]*\{\s*["']name["']\s*:\s*["']([^"']*)`)

func nameIn(body string) string {
	if m := leadingName.FindStringSubmatch(body[:min(len(body), maxName)]); m != nil {
		return m[1]
	}
	return ""
}

// objects reads one call that is written as a JSON object, or a list of them.
func (s *scanner) objects() []Call {
	if !s.take("[") {
		return s.object()
	}
	var calls []Call
	for s.next("{") {
		more := s.object()
		if more == nil {
			return nil
		}
		calls = append(calls, more...)
		s.take(",")
	}
	if !s.take("]") && !s.ended() {
		return nil
	}
	return calls
}

func (s *scanner) object() []Call {
	body, whole := s.bracketed()
	if !whole && s.ended() {
		return cutOff(nameIn(body))
	}
	object, ok := arguments.Object(body)
	if !ok {
		if name := nameIn(body); name != "" {
			return []Call{{Name: name, Arguments: body}} // The chain refuses it, and says what is wrong.
		}
		return nil
	}
	return callOf(object)
}

// callOf returns nil for an object with any key that a call does not have, such as a tool's description.
func callOf(object json.RawMessage) []Call {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return nil
	}
	delete(fields, "id")
	if string(fields["type"]) == `"function"` {
		delete(fields, "type")
	}
	if inner := fields["function"]; len(fields) == 1 && inner != nil {
		fields = nil
		if json.Unmarshal(inner, &fields) != nil {
			return nil
		}
	}
	call := Call{Arguments: "{}"}
	if json.Unmarshal(fields["name"], &call.Name) != nil || call.Name == "" || len(fields) > 2 {
		return nil
	}
	for key, value := range fields {
		switch key {
		case "name":
		case "arguments", "parameters":
			if json.Unmarshal(value, &call.Arguments) != nil {
				call.Arguments = string(value)
			}
		default:
			return nil
		}
	}
	return []Call{call}
}
