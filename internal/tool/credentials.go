package tool

import (
	"crypto/sha256"
	"fmt"
	"io"
)

// Credentials are an end user's own tokens, by name. Printed or encoded, they show nothing.
type Credentials map[string]string

// Format implements fmt.Formatter.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[credentials]") }

// MarshalJSON implements json.Marshaler.
func (Credentials) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// An Owner stands for one principal with one set of credentials. What those open serves no other.
type Owner string

// Owner is empty for a session without credentials.
func (s *Session) Owner() Owner {
	if len(s.Credentials) == 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", s.Principal, map[string]string(s.Credentials)))
	return Owner(sum[:])
}
