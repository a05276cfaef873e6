// Package configured finds the credentials among the values that the operator gives to another program or service.
package configured

import (
	"net/url"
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
	// addressName matches no name, a flag, or the name of a webhook.
	addressName = regexp.MustCompile(`(?i)^$|^-|hook`)
	header      = regexp.MustCompile(`^([\w-]+): ?([^/].*)$`)
	opaque      = regexp.MustCompile(`^[\w+=-]{28,}$`)
)

// isRandom reports whether a value has the form of a token. Most ids are shorter, or have one case.
func isRandom(value string) bool {
	return opaque.MatchString(value) && strings.ContainsAny(value, "0123456789") && value != strings.ToLower(value) && value != strings.ToUpper(value) &&
		(strings.Count(value, "-")+strings.Count(value, "_"))*10 < len(value)
}

// Credentials lists what must be redacted of the value of a header, a variable or a flag.
func Credentials(name, value string) []string {
	value = strings.TrimSpace(value)
	// These are the passwords in URLs, and the credentials in a value that is itself a query or JSON.
	found := secret.Literals(value)
	named := secret.Classify(secret.Field{Name: name}) >= secret.Likely
	hinted := len(value) >= minHinted && hint.MatchString(name) || name != "" && isRandom(value)
	if (named || hinted && !about.MatchString(name)) && !isPlace.MatchString(value) {
		found = append(found, secret.WithoutScheme(value)...)
	}
	// The address of a server or a webhook may be its credential.
	if address, err := url.Parse(value); err == nil && address.Host != "" && addressName.MatchString(name) {
		found = append(found, slices.DeleteFunc(strings.Split(address.Path, "/"), func(part string) bool { return !isRandom(part) })...)
	}
	return slices.DeleteFunc(found, func(s string) bool {
		return len(s) < minNamed || strings.EqualFold(s, "bearer") || strings.Contains(s, "${")
	})
}

// InArguments is Credentials for a command line, with flags such as --token=X, --api-key X and --header "X-Auth: X".
func InArguments(args []string) (found []string) {
	for i, arg := range args {
		name, value := "", arg
		if flag, rest, ok := strings.Cut(arg, "="); ok && !strings.ContainsAny(flag, ":? ") {
			name, value = flag, rest
		} else if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.HasPrefix(arg, "-") {
			name = args[i-1]
		}
		found = append(found, Credentials(name, value)...)
		if field := header.FindStringSubmatch(value); field != nil {
			found = append(found, Credentials(field[1], field[2])...)
		}
	}
	return found
}
