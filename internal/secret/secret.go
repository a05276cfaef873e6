// Package secret holds the values that must never reach a model, a log or the journal.
package secret

import "strings"

// Mask stands where a secret stood.
const Mask = "[REDACTED]"

// A Set redacts the secrets that it was made with.
type Set struct{ values []string }

// New makes a Set of the sidecar's own tokens.
func New(tokens ...string) *Set { return &Set{tokens} }

// Redact masks, in any text, each secret of the set and each of extra.
func (s *Set) Redact(text string, extra ...string) string {
	for _, values := range [][]string{s.values, extra} {
		for _, value := range values {
			if value != "" {
				text = strings.ReplaceAll(text, value, Mask)
			}
		}
	}
	return text
}

// RedactArguments is Redact for a call's arguments, which may be malformed.
func (s *Set) RedactArguments(arguments string, extra ...string) string {
	return s.Redact(arguments, extra...)
}
