// Package variable fills in the ${NAME} references of a config.
package variable

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var reference = regexp.MustCompile(`\$\{[^}]+\}`)

// Expand replaces each ${...} by what value gives for the text between the braces, and returns the
// first error. A dollar sign without braces stays, and a value is not expanded again.
func Expand(text string, value func(name string) (string, error)) (string, error) {
	var first error
	expanded := reference.ReplaceAllStringFunc(text, func(match string) string {
		filled, err := value(match[2 : len(match)-1])
		first = cmp.Or(first, err)
		return filled
	})
	return expanded, first
}

// FromEnvironment gives the value of NAME, env:NAME or NAME:-default.
func FromEnvironment(name string) (string, error) {
	variable, fallback, hasFallback := strings.Cut(strings.TrimPrefix(name, "env:"), ":-")
	value, set := os.LookupEnv(variable)
	switch {
	case hasFallback && value == "":
		return fallback, nil
	case !set:
		return "", fmt.Errorf("${%s} is not set in the sidecar's environment", name)
	}
	return value, nil
}
