package secret

import (
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxScope bounds the values in one scope, to which many children may add.
const maxScope = 16 * maxExtra

// A Scope holds the secrets of one call: the operator's, and the credentials that stand in the call's
// own arguments, that its tool fetched, or that its children met. It is safe for concurrent use.
type Scope struct {
	set    *Set
	parent *Scope

	mu      sync.Mutex
	values  []string
	needles []needle
	// last is the latest answer of RedactArguments, since a call is recorded more than once.
	last struct {
		in, out string
		known   *state
	}
}

// Scope returns a scope with only the operator's secrets.
func (s *Set) Scope() *Scope { return &Scope{set: s} }

// Child returns the scope of a nested call. What is added to it is added to s too, but it inherits
// nothing: a model could otherwise hide a child's arguments from an approver by calling them a password.
func (s *Scope) Child() *Scope { return &Scope{set: s.set, parent: s} }

// Add redacts more values from now on, in this scope and those above it.
func (s *Scope) Add(values ...string) {
	for scope := s; scope != nil && len(values) > 0; scope = scope.parent {
		scope.add(values[:min(len(values), maxExtra)])
	}
}

func (s *Scope) add(values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fresh []string
	for _, value := range values {
		if len(s.values) < maxScope && !slices.Contains(s.values, value) {
			s.values, fresh = append(s.values, value), append(fresh, value)
		}
	}
	if fresh != nil {
		s.needles, s.last.known = distinct(slices.Concat(s.needles, needlesOf(fresh, true))), nil
	}
}

// Guessing returns a scope that also has what look like credentials in arguments that no tool has
// read. It errs towards masking too much, so it is not for a call that somebody is to approve.
func (s *Scope) Guessing(arguments string) *Scope {
	guessed := Literals(arguments)
	if guessed == nil {
		return s
	}
	wider := &Scope{set: s.set, needles: s.literals()}
	wider.Add(guessed...)
	return wider
}

func (s *Scope) literals() []needle {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.needles
}

// Redact masks the scope's secrets in any text, also where they are base64-, URL- or JSON-encoded, and what the patterns find.
func (s *Scope) Redact(text string) string {
	return s.maskPatterns(mask(text, s.set.load().needles, s.literals()))
}

// patterns finds the credentials that nobody has named, unless the operator has switched that off.
func (s *Scope) patterns(text string) scanner {
	if s.set.load().noPatterns {
		return scanner{open: len(text)}
	}
	return scan(text)
}

func (s *Scope) maskPatterns(text string) string {
	return masked(text, inOrder(s.patterns(text).found))
}

// RedactJSON is Redact for JSON text. It sees through any escape, and masks the call's own values
// only inside strings, so that a model cannot change a document's shape by calling a piece of it a password.
func (s *Scope) RedactJSON(text string) string {
	return s.maskPatterns(redactJSON(text, s.set.load().needles, s.literals(), false))
}

// RedactArguments is RedactJSON for a call's arguments, which may be malformed. It also masks the
// value of each field whose name says that it is a credential.
func (s *Scope) RedactArguments(arguments string) string {
	known := s.set.load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.known == known && s.last.in == arguments {
		return s.last.out
	}
	s.last.known, s.last.in = known, arguments
	if jsontext.Value(arguments).IsValid() {
		s.last.out = redactJSON(arguments, known.needles, s.needles, true)
	} else {
		s.last.out = mask(arguments, known.needles, s.needles, needlesOf(Literals(arguments), true))
	}
	s.last.out = s.maskPatterns(s.last.out)
	return s.last.out
}
