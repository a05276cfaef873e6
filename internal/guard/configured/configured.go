// Package configured finds the credentials among the values that the operator gives to another program or service.
package configured

import (
	"regexp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
)

const (
	// A shorter value under a name that only hints at a credential is a word, such as a project's key.
	minHinted = 12
	minNamed  = 6
)

var (
	hint = regexp.MustCompile(`(?i)auth($|[^o])|token($|[^si])|secret|passw|cookie|credential|key($|[^a-z])|(^|[_-])(pat|pass|pwd|jwt)$`)
	// about matches a name that only says something about a credential.
	about   = regexp.MustCompile(`(?i)(file|path|dir|url|uri|endpoint|host|domain|[_-]id|name|user|email|type|mode|method|header|prefix|scopes?|provider|region|env)$`)
	isPlace = regexp.MustCompile(`^(\.{0,2}/[\w.-]+(/[\w.-]+)+|~/\S*|https?://\S*)$`)
)

// Credentials lists what must be redacted of the value of a header, a variable or a flag.
func Credentials(name, value string) []string {
	value = strings.TrimSpace(value)
	// These are the passwords in URLs, and the credentials in a value that is itself a query or JSON.
	found := secret.Literals(value)
	named := secret.Classify(secret.Field{Name: name}) >= secret.Likely
	if (named || len(value) >= minHinted && hint.MatchString(name) && !about.MatchString(name)) && !isPlace.MatchString(value) {
		found = append(found, secret.WithoutScheme(value)...)
	}
	return slices.DeleteFunc(found, func(s string) bool {
		return len(s) < minNamed || strings.EqualFold(s, "bearer") || strings.Contains(s, "${")
	})
}

// InArguments is Credentials for a command line, with flags such as --token=X and --api-key X.
func InArguments(args []string) (found []string) {
	for i, arg := range args {
		name, value := "", arg
		if flag, rest, ok := strings.Cut(arg, "="); ok && !strings.ContainsAny(flag, ":? ") {
			name, value = flag, rest
		} else if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.HasPrefix(arg, "-") {
			name = args[i-1]
		}
		found = append(found, Credentials(name, value)...)
	}
	return found
}
