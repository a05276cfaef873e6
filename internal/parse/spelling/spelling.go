// Package spelling says when two spellings are one name, and recognises the control tokens that
// models leak into their calls.
package spelling

import (
	"strings"
	"unicode"
)

// Fold gives the same text for spellings that differ only in letter case, in surrounding white
// space and in the separators between words. A separator at either end or between two digits has a
// meaning ("-created", "_id", "1.5") and stays.
func Fold(s string) string {
	s = strings.TrimSpace(s)
	var b strings.Builder
	b.Grow(len(s))
	var last rune
	gap := 0 // where the separators since the last other character start
	for i, r := range s {
		if IsSeparator(r) {
			if gap < 0 {
				gap = i
			}
			continue
		}
		if gap >= 0 && (!isWord(last) || !isWord(r) || unicode.IsDigit(last) && unicode.IsDigit(r)) {
			b.WriteString(s[gap:i])
		}
		b.WriteRune(unicode.ToLower(r))
		last, gap = r, -1
	}
	if gap >= 0 {
		b.WriteString(s[gap:])
	}
	return b.String()
}

// IsSeparator reports whether r may stand between the words of a name. The backslash is one because
// some models escape underscores as if for Markdown.
func IsSeparator(r rune) bool { return r == '_' || r == '-' || r == '.' || r == ' ' || r == '\\' }

func isWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r) }

// Words splits a name or a sentence into lower-case words, also at the humps of camelCase. In
// scripts that are written without spaces each character is a word.
func Words(s string) []string {
	var words []string
	runes := []rune(s)
	start := 0
	cut := func(end, next int) {
		if start < end {
			words = append(words, strings.ToLower(string(runes[start:end])))
		}
		start = next
	}
	for i, r := range runes {
		switch {
		case !isWord(r):
			cut(i, i+1)
		case r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai):
			cut(i, i)
			cut(i+1, i+1)
		case i > start && unicode.IsUpper(r) && (!unicode.IsUpper(runes[i-1]) || i+2 < len(runes) && unicode.IsLower(runes[i+1]) && unicode.IsLower(runes[i+2])):
			cut(i, i)
		}
	}
	cut(len(runes), len(runes))
	return words
}
