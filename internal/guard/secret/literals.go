package secret

import (
	"slices"
	"strings"
)

// WithoutScheme lists a header's value and, for one such as "Bearer abc", the credential alone.
func WithoutScheme(value string) []string {
	if scheme, rest, ok := strings.Cut(value, " "); ok && slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(scheme)) {
		return []string{value, strings.TrimSpace(rest)}
	}
	return []string{value}
}

// Literals finds what look like credentials in argument text that no tool has read: JSON that may be
// cut off, quoted twice or written as Python, and the URLs in it. It errs towards finding too much,
// so it is not for a call that somebody is to approve.
func Literals(text string) []string {
	var found []string
	hasAuth, hasQuery := strings.Contains(text, "auth"), strings.Contains(text, "query_params")
	for at := 0; len(found) < maxExtra; at++ {
		i := strings.IndexAny(text[at:], ":=")
		if i < 0 {
			break
		}
		at += i
		var value string
		// A value's start is enough to judge it by, and keeps the time linear.
		field := Field{Name: nameBefore(text[:at]), Value: valueAt(text[at+1 : min(at+64, len(text))]), InAuth: hasAuth, InQuery: hasQuery || text[at] == '='}
		switch {
		case strings.HasPrefix(text[at:], "://"):
			value = passwordOf(text[at+len("://"):])
		case Classify(field) >= Likely:
			value = valueAt(text[at+1:])
			at += len(value)
		}
		if value != "" {
			found = append(found, WithoutScheme(value)...)
			if decoded, escaped := unquote(`"` + value + `"`); escaped {
				found = append(found, decoded)
			}
		}
	}
	return found
}

func nameBefore(text string) string {
	text = strings.TrimRight(text, "\"'\\ \t”’")
	start := len(text)
	for start > 0 && (isWordByte(text[start-1]) || text[start-1] == '-') {
		start--
	}
	return text[start:]
}

// passwordOf reads the password in what follows a URL's "://".
func passwordOf(rest string) string {
	if end := strings.IndexAny(rest, "/?#\"' \n"); end >= 0 {
		rest = rest[:end]
	}
	_, password, _ := strings.Cut(rest[:max(strings.LastIndexByte(rest, '@'), 0)], ":")
	return password
}

// valueAt reads a quoted or bare value, as it is written.
func valueAt(text string) string {
	text = strings.TrimLeft(text, " \t\r\n")
	for _, marks := range [][2]string{{`"`, `"`}, {`'`, `'`}, {`\"`, `\"`}, {`\\\"`, `\\\"`}, {"“", "”"}, {"‘", "’"}} {
		if strings.HasPrefix(text, marks[0]) {
			return text[len(marks[0]):closing(text, len(marks[0]), marks[1])]
		}
	}
	if end := strings.IndexAny(text, ",{}[]&\"'\\)\r\n"); end >= 0 {
		text = text[:end]
	}
	if text = strings.TrimSpace(text); slices.Contains([]string{"null", "none", "true", "false"}, strings.ToLower(text)) {
		return ""
	}
	return text
}

// InConfig reports whether a config file spells out a credential, and does not only name a variable.
func InConfig(text string) bool {
	return slices.ContainsFunc(Literals(text), func(value string) bool { return len(value) >= distinctive && !strings.ContainsAny(value, "$ :") })
}
