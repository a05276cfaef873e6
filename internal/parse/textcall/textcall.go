// Package textcall finds the tool calls that a model wrote into the text of its message. It runs
// nothing, and takes time in proportion to the text.
package textcall

import (
	"encoding/json"
	"strings"
)

// A Call is one call of a message.
type Call struct {
	// Name is as the model wrote it. Arguments is JSON, unless the model's were faulty.
	Name, Arguments string
	// CutOff says that the text ends inside the call. Its Arguments are then no whole object.
	CutOff bool
}

// Tools is what the parser needs to know of the tools in scope.
type Tools interface {
	// Has reports whether the name means one of them.
	Has(name string) bool
	// Value gives the JSON for a parameter that was written without a type.
	Value(name, key, text string) json.RawMessage
}

// Parse returns the calls of a message and the text that remains. If there are none, that is all of it.
func Parse(text string, tools Tools) (calls []Call, rest string) {
	s := &scanner{text: text, tools: tools}
	s.scan()
	if len(s.groups) == 0 {
		if calls = bare(text[s.answer:], tools); calls == nil {
			return nil, text
		}
		return calls, strings.TrimSpace(text[:s.answer])
	}
	var b strings.Builder
	at := 0
	for _, g := range s.groups {
		calls = append(calls, g.calls...)
		b.WriteString(text[at:g.start])
		at = g.end
	}
	b.WriteString(text[at:])
	return calls, strings.TrimSpace(b.String())
}

// A group is calls with nothing but white space and framing between them.
type group struct {
	start, end int
	calls      []Call
}

// A scanner only moves forward, but for a bounded look at the text before a call.
type scanner struct {
	text  string
	at    int
	tools Tools
	// answer is where the text after the last thinking block starts.
	answer int
	groups []group
}

func (s *scanner) rest() string { return s.text[s.at:] }
func (s *scanner) ended() bool  { return s.at == len(s.text) }

const space = " \t\r\n"

func (s *scanner) skipSpace() { s.at = len(s.text) - len(strings.TrimLeft(s.rest(), space)) }

// take moves past the first of the words that comes next, after any white space. Else it stays.
func (s *scanner) take(words ...string) bool {
	rest := strings.TrimLeft(s.rest(), space)
	for _, word := range words {
		if strings.HasPrefix(rest, word) {
			s.at = len(s.text) - len(rest) + len(word)
			return true
		}
	}
	return false
}

// until moves past the next end and returns what stood before it. Without one it moves to the end of the text.
func (s *scanner) until(end string) (string, bool) {
	before, after, found := strings.Cut(s.rest(), end)
	s.at = len(s.text) - len(after)
	return before, found
}

func (s *scanner) scan() {
	for !s.ended() {
		start := s.at
		switch s.text[s.at] {
		case '`', '~':
			s.skipCode()
		case '<', '[':
			if !s.skipThinking() {
				s.readGroup()
			}
		}
		s.at = max(s.at, start+1)
	}
}

func (s *scanner) readGroup() {
	g := group{start: s.at, end: s.at}
	for s.framing() || s.call(&g) {
		g.end = s.at
	}
	if len(g.calls) > 0 && !s.quoted(g) {
		s.groups = append(s.groups, g)
	}
}
