package secret

import (
	"fmt"
	"html"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// quotedForms gives the value as Python, Go, a shell and HTML write it between quotes, and each of those
// as it stands in a JSON string. It gives nothing for a value that they all leave as it is.
func quotedForms(value string) []string {
	if !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`'"\&<>`, r) }) {
		return nil
	}
	forHTML := html.EscapeString(value)
	forms := []string{
		value, unframed(quote(value)), unframed(strconv.Quote(value)), unframed(strconv.QuoteToASCII(value)),
		strings.ReplaceAll(value, "'", `'\''`),  // Bash's set -x
		strings.ReplaceAll(value, "'", `'"'"'`), // Python's shlex
		forHTML, strings.NewReplacer("&#34;", "&quot;", "&#39;", "&#x27;").Replace(forHTML),
	}
	for _, mark := range []string{`'`, `"`} {
		plain := strings.NewReplacer(`\`, `\\`, mark, `\`+mark, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(value)
		forms = append(forms,
			escapeRunes(plain, unicode.MaxRune),  // Python's repr
			escapeRunes(plain, unicode.MaxASCII), // Python's ascii
			escapeBytes(plain, `\x%02x`),         // Python's bytes
			escapeBytes(plain, `\%03o`),          // Bash and git
		)
	}
	slices.Sort(forms)
	forms = slices.Compact(forms)
	for _, form := range forms {
		forms = append(forms, unframed(quote(form)))
	}
	return forms
}

func unframed(quoted string) string { return quoted[1 : len(quoted)-1] }

// escapeRunes writes Python's escapes for the characters above highest, and those that cannot be printed.
func escapeRunes(text string, highest rune) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r <= highest && unicode.IsPrint(r):
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(&out, `\x%02x`, r)
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			fmt.Fprintf(&out, `\U%08x`, r)
		}
	}
	return out.String()
}

// escapeBytes writes each byte that is not printable ASCII in the format.
func escapeBytes(text, format string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if c < utf8.RuneSelf && unicode.IsPrint(rune(c)) {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, format, c)
		}
	}
	return out.String()
}
