package textcall

import (
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
)

// bare reads a message that is nothing but calls without tags, in JSON or in Python's style. Such
// text may as well be an answer, so each call must name a tool in scope.
func bare(text string, tools Tools) []Call {
	s := &scanner{text: text, tools: tools}
	s.take("<|python_tag|>", "<|python_start|>", "<|tool_call_start|>")
	listed := s.take("[")
	var calls []Call
	for more := true; more; {
		var next []Call
		switch start := s.at; {
		case s.next("to="): // Harmony's prompt ends inside the header.
			next = s.harmony()
		case s.next("{"):
			next = s.object()
			if body := text[start:s.at]; !strings.Contains(body, "arguments") && !strings.Contains(body, "parameters") {
				return nil // A name alone is more likely an answer.
			}
		default:
			next = s.pythonic()
		}
		if next == nil || !tools.Has(next[0].Name) {
			return nil
		}
		calls = append(calls, next...)
		s.take(",", ";")
		more = !s.next("]") && !s.next("<") && !s.ended()
	}
	if listed && !s.take("]") && !calls[len(calls)-1].CutOff {
		return nil
	}
	s.take("<|python_end|>")
	s.framing()
	s.skipSpace()
	if !s.ended() {
		return nil
	}
	return calls
}

// pythonic reads name(key=value, …), and Gemma's call:name{key:value}.
func (s *scanner) pythonic() []Call {
	gemma := s.take("call:")
	name := strings.TrimSuffix(s.name(), ".call") // As Llama calls its built-in tools.
	if gemma && strings.HasPrefix(s.rest(), "{") {
		return s.named(name, "")
	}
	if name == "" || !strings.HasPrefix(s.rest(), "(") {
		return nil
	}
	body, whole := s.bracketed()
	switch {
	case !whole && s.ended():
		return cutOff(name)
	case !whole || !strings.HasSuffix(body, ")"):
		return nil
	}
	if object, ok := keywords(body[1 : len(body)-1]); ok {
		return []Call{{Name: name, Arguments: object}}
	}
	return []Call{{Name: name, Arguments: body}} // The chain refuses it.
}

// pythonicList reads [name(…), name(…)].
func (s *scanner) pythonicList() (calls []Call) {
	for s.take("["); !s.take("]") && !s.ended(); s.take(",") {
		next := s.pythonic()
		if next == nil {
			return nil
		}
		calls = append(calls, next...)
	}
	return calls
}

// keywords turns Python's keyword arguments into JSON. It fails unless each value is a literal.
func keywords(list string) (string, bool) {
	s := &scanner{text: list}
	var members []string
	for s.skipSpace(); !s.ended(); s.skipSpace() {
		key := s.name()
		if key == "" || !s.take("=") {
			return "", false
		}
		start := s.at
		for !s.ended() && s.text[s.at] != ',' {
			switch {
			case s.skipString():
			case strings.IndexByte("{[(", s.text[s.at]) >= 0:
				s.bracketed()
			default:
				s.at++
			}
		}
		members = append(members, quote(key)+":"+list[start:s.at])
		s.take(",")
	}
	object, ok := arguments.Object("{" + strings.Join(members, ",") + "}")
	return string(object), ok
}
