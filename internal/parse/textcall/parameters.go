package textcall

import (
	"encoding/json"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A dialect names the tags of a format in which each parameter stands by itself, as plain text.
type dialect struct {
	open, afterKey, beforeValue, close string
	// end closes the call.
	end string
	// padded says that the template puts a line break on each side of a value.
	padded bool
}

func (s *scanner) parameters(name string, d dialect) []Call {
	if name == "" {
		return nil
	}
	var members []string
	start, spoiled := s.at, false
	for !s.take(d.end) {
		if !s.take(d.open) {
			return s.broken(name)
		}
		head, _ := s.until(d.afterKey)
		if d.beforeValue != "" && !s.take(d.beforeValue) {
			return s.broken(name)
		}
		text, closed := s.value(d)
		if !closed {
			return cutOff(name)
		}
		spoiled = spoiled || d.swallows(text)
		key, attributes, _ := strings.Cut(strings.TrimSpace(head), `"`)
		members = append(members, quote(key)+":"+s.typed(name, key, attributes, text))
	}
	if spoiled {
		return []Call{{Name: name, Arguments: s.text[start:s.at]}} // The chain refuses it.
	}
	return []Call{{Name: name, Arguments: "{" + strings.Join(members, ",") + "}"}}
}

// swallows reports whether a value opens a parameter that it does not close. The closing tag that was
// taken for the value's own then belongs to that one.
func (d dialect) swallows(value string) bool {
	opened := 0
	for rest := value; ; {
		before, after, found := strings.Cut(rest, d.open)
		if !found {
			return opened > strings.Count(value, d.close)
		}
		// A tag after a space or a backquote is a word of a sentence. Indentation is no such space.
		if lead := strings.TrimRight(before, " \t"); strings.HasSuffix(lead, "\n") || lead == before && !strings.HasSuffix(lead, "`") {
			opened++
		}
		rest = after
	}
}

// value reads up to a closing tag that another parameter or the call's end follows. Nothing is escaped
// in these formats, so any other closing tag is a part of the value.
func (s *scanner) value(d dialect) (string, bool) {
	start := s.at
	for {
		text, found := s.untilValueEnds(d, start)
		if !found {
			return "", false
		}
		if !s.next(d.open) && !s.next(d.end) {
			continue
		}
		if d.padded {
			text = strings.TrimSuffix(strings.TrimPrefix(text, "\n"), "\n")
		}
		return text, true
	}
}

// untilValueEnds moves past the next closing tag. Qwen may leave out the last one, so for it the call's end stands
// in, where that is on a line of its own and ends the text or its <tool_call>.
func (s *scanner) untilValueEnds(d dialect, start int) (string, bool) {
	for mayBeOpen := d.padded && s.at == start; !s.ended(); s.at++ {
		if strings.HasPrefix(s.rest(), d.close) {
			s.at += len(d.close)
			return s.text[start : s.at-len(d.close)], true
		}
		if after, ok := strings.CutPrefix(s.rest(), d.end); ok && mayBeOpen && s.text[s.at-1] == '\n' {
			if rest := strings.TrimLeft(after, space); (rest == "" || strings.HasPrefix(rest, "</tool_call>")) && !closesLater(rest, d) {
				return s.text[start:s.at], true
			}
			mayBeOpen = false
		}
	}
	return "", false
}

// closesLater reports whether a closing tag comes before any parameter opens, so that the value may go on to there.
func closesLater(rest string, d dialect) bool {
	before, _, _ := strings.Cut(rest, d.open)
	return strings.Contains(before, d.close)
}

// typed gives a value as JSON. DeepSeek says whether it is a string, and for the others the schema does.
func (s *scanner) typed(name, key, attributes, text string) string {
	switch {
	case strings.Contains(attributes, `string="true"`):
		return quote(text)
	case strings.Contains(attributes, `string="false"`) && json.Valid([]byte(text)):
		return text
	}
	return string(s.tools.Value(name, key, text))
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // Invalid UTF-8 cannot arrive in a request.
	return string(quoted)
}
