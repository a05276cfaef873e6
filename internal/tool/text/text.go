// Package text cuts, compares and displays untrusted text.
package text

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Valid replaces bytes that are not UTF-8 with U+FFFD.
func Valid(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

// Head returns at most the first n bytes of s, without splitting a character.
func Head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for back := 0; back < utf8.UTFMax-1 && n > 0 && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return s[:n]
}

// Tail returns at most the last n bytes of s, without splitting a character.
func Tail(s string, n int) string {
	if len(s) <= n {
		return s
	}
	i := len(s) - n
	for on := 0; on < utf8.UTFMax-1 && i < len(s) && !utf8.RuneStart(s[i]); on++ {
		i++
	}
	return s[i:]
}

// SplitPartial cuts off the end of p if that is the start of a character whose rest is yet to come.
func SplitPartial(p []byte) (whole, partial []byte) {
	for i := len(p) - 1; i >= max(len(p)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(p[i]) && !utf8.FullRune(p[i:]) {
			return p[:i], p[i:]
		}
	}
	return p, nil
}

// Clip returns s cut to at most n bytes, the last of which are an ellipsis if it was cut.
func Clip(s string, n int) string {
	const ellipsis = "…"
	if len(s) <= n {
		return s
	}
	return Head(s, max(n-len(ellipsis), 0)) + ellipsis
}

// Visible makes s safe to show a person: control, bidirectional and other invisible characters
// become escapes. Line feeds and tabs stay.
func Visible(s string) string { return escape(s, "\n\t") }

// VisibleLine is Visible for text that must stay on one line.
func VisibleLine(s string) string { return escape(s, "") }

func escape(s, keep string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case strings.ContainsRune(keep, r) || unicode.IsPrint(r) && !invisible(r):
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case r > 0xFFFF:
			fmt.Fprintf(&b, `\U%08x`, r)
		default:
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}

func invisible(r rune) bool {
	return r > unicode.MaxASCII && unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// Distance counts the insertions, deletions, substitutions and swaps of neighbours that turn a into
// b. It compares bytes and takes time in proportion to the product of the lengths.
func Distance(a, b string) int {
	n := len(b) + 1
	rows := make([]int, 3*n)
	before, last, row := rows[:n], rows[n:2*n], rows[2*n:]
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			cost := 1
			if a[i-1] == b[j-1] {
				cost = 0
			}
			row[j] = min(last[j]+1, row[j-1]+1, last[j-1]+cost)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], before[j-2]+1)
			}
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}
