package secret

import (
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxValues bounds the values in one masker, to which many children may add.
const maxValues = 16 * maxExtra

// A Masker holds the secrets of one call: the operator's, and the credentials that stand in the call's
// own arguments, that its tool fetched, or that its children met. It is safe for concurrent use.
type Masker struct {
	set    *Set
	parent *Masker
	// forApprover leaves out the patterns with which a model could hide a word of a command.
	forApprover bool

	mu      sync.Mutex
	values  []string
	needles []needle
	// last is the latest answer of RedactArguments, since a call is recorded more than once.
	last struct {
		in, out string
		known   *state
	}
}

// Masker returns a masker with only the operator's secrets.
func (s *Set) Masker() *Masker { return &Masker{set: s} }

// Child returns the masker of a nested call. What is added to it is added to s too, but it inherits
// nothing: a model could otherwise hide a child's arguments from an approver by calling them a password.
func (s *Masker) Child() *Masker { return &Masker{set: s.set, parent: s} }

// Add redacts more values from now on, in this masker and those above it.
func (s *Masker) Add(values ...string) {
	for masker := s; masker != nil && len(values) > 0; masker = masker.parent {
		masker.add(values[:min(len(values), maxExtra)])
	}
}

func (s *Masker) add(values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fresh []string
	for _, value := range values {
		if len(s.values) < maxValues && !slices.Contains(s.values, value) {
			s.values, fresh = append(s.values, value), append(fresh, value)
		}
	}
	if fresh != nil {
		s.needles, s.last.known = distinct(slices.Concat(s.needles, needlesOf(fresh, true))), nil
	}
}

// Guessing returns a masker that also has what look like credentials in arguments that no tool has
// read. It errs towards masking too much, so it is not for a call that somebody is to approve.
func (s *Masker) Guessing(arguments string) *Masker {
	guessed := Literals(arguments)
	if guessed == nil {
		return s
	}
	wider := &Masker{set: s.set, needles: s.literals()}
	wider.Add(guessed...)
	return wider
}

func (s *Masker) literals() []needle {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.needles
}

// Redact masks the masker's secrets in any text, also where they are base64-, URL- or JSON-encoded, and what the patterns find.
func (s *Masker) Redact(text string) string {
	return s.maskPatterns(mask(text, s.set.load().needles, s.literals()))
}

// patterns finds the credentials that nobody has named, unless the operator has switched that off.
func (s *Masker) patterns(text string) scanner {
	if s.set.load().noPatterns {
		return scanner{open: len(text)}
	}
	return scan(text, s.forApprover)
}

func (s *Masker) maskPatterns(text string) string {
	return masked(text, inOrder(s.patterns(text).found))
}

// RedactJSON is Redact for JSON text. It sees through any escape, and masks the call's own values
// only inside strings, so that a model cannot change a document's shape by calling a piece of it a password.
func (s *Masker) RedactJSON(text string) string {
	return s.maskPatterns(redactJSON(text, s.set.load().needles, s.literals(), false))
}

// RedactArguments is RedactJSON for a call's arguments, which may be malformed. It also masks the
// value of each field whose name says that it is a credential.
func (s *Masker) RedactArguments(arguments string) string {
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
