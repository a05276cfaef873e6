package text

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// SafeNames maps names to distinct ones of at most limit characters that providers accept. A name
// that is safe keeps itself. One that is too long, or would meet another, ends in a hash of itself.
func SafeNames(names []string, limit int, clean func(string) string) map[string]string {
	count := map[string]int{}
	for _, name := range names {
		count[clean(name)]++
	}
	mapped := map[string]string{}
	for _, name := range names {
		safe := clean(name)
		if len(safe) > limit || safe == "" || safe != name && count[safe] > 1 {
			sum := sha256.Sum256([]byte(name))
			safe = fmt.Sprintf("%s-%x", safe[:min(len(safe), limit-9)], sum[:4])
		}
		mapped[name] = safe
	}
	return mapped
}

// Underscored puts an underscore in the place of each character that providers refuse in a name.
func Underscored(name string) string { return unsafeInName.ReplaceAllString(name, "_") }

// SafeName is Underscored with no underscore at an end or beside another, which would hide where a part of a name ends.
func SafeName(name string) string {
	return strings.Join(strings.FieldsFunc(Underscored(name), func(r rune) bool { return r == '_' }), "_")
}
