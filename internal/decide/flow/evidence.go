package flow

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Evidence is a text that can vouch for the values that stand whole in it.
type Evidence struct {
	text, lower string
	// asked holds the letters and digits of the arguments that the text was an answer to.
	asked string
	// askedWords holds the words of those arguments and of their keys.
	askedWords map[string]bool
}

// UserText is the evidence of what the user wrote.
func UserText(text string) Evidence { return Evidence{text: text, lower: lowerASCII(text)} }

// Output is the evidence of what a trusted read returned. It does not vouch for what it only echoes.
func Output(arguments string, texts ...string) Evidence {
	var all, asked strings.Builder
	for _, text := range texts {
		// In JSON the strings count, and not their escapes.
		if !eachText(text, func(_, text string, _ bool) { all.WriteString(text + "\n") }) {
			all.WriteString(text + "\n")
		}
	}
	e := UserText(all.String())
	e.askedWords = map[string]bool{}
	eachText(arguments, func(_, text string, isKey bool) {
		for _, word := range words(text) {
			e.askedWords[word] = true
			if !isKey {
				asked.WriteString(word)
			}
		}
	})
	e.asked = asked.String()
	return e
}

// echoes reports whether a tool could have made the value of its arguments, in their order or in another.
func (e Evidence) echoes(value string) bool {
	parts := words(value)
	isNew := func(word string) bool { return !e.askedWords[word] }
	return len(e.askedWords) > 0 && (strings.Contains(e.asked, strings.Join(parts, "")) || !slices.ContainsFunc(parts, isNew))
}

// words keeps the letters and digits, so that an echo is known after a tool has tidied it.
func words(text string) []string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		text = decoded
	}
	all := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	filler := []string{"at", "dot", "http", "https", "www"}
	return slices.DeleteFunc(all, func(word string) bool { return slices.Contains(filler, word) })
}

// Vouches reports whether the value stands whole in the text.
func (e Evidence) Vouches(value string) bool {
	text := e.lower
	if value = normal(value); strings.Contains(value, "/") {
		text = e.text
	}
	for from := 0; ; {
		i := strings.Index(text[from:], value)
		if i < 0 {
			return false
		}
		start := from + i
		if startsWhole(text[:start], value) && endsWhole(text[start+len(value):], value) {
			return !e.echoes(value)
		}
		from = start + 1
	}
}

func separates(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune("\"`<>()[]{}|,;“”‘«»「」、。，：；！？（）", r)
}

// changesScript reports whether ASCII meets a script that is written without spaces around it.
func changesScript(inValue byte, outside rune) bool {
	return inValue < utf8.RuneSelf && unicode.In(outside, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai)
}

// startsWhole lets a label stand before the value, as "mailto:" or "to=" does.
func startsWhole(before, value string) bool {
	if strings.Contains(value, " ") && digitGroups.MatchString(text.Tail(before, 2)+text.Head(value, 1)) {
		return false
	}
	before = strings.TrimRight(before, "'*")
	if strings.HasSuffix(before, ":") || strings.HasSuffix(before, "=") {
		before = strings.TrimRightFunc(before[:len(before)-1], unicode.IsLetter)
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	return before == "" || separates(last) || changesScript(value[0], last)
}

func endsWhole(after, value string) bool {
	if strings.Contains(value, " ") && digitGroups.MatchString(text.Tail(value, 1)+text.Head(after, 2)) {
		return false
	}
	// A sentence may end after it. In a link, a comma may be part of the path.
	ending := ".:!?'’*"
	if strings.Contains(value, "/") {
		ending += ",;"
	}
	after = strings.TrimLeft(after, ending)
	next, _ := utf8.DecodeRuneInString(after)
	// The path of a link may go on in any script.
	return after == "" || separates(next) || !strings.Contains(value, "/") && changesScript(value[len(value)-1], next)
}

// digitGroups matches where an account or telephone number goes on past a space.
var digitGroups = regexp.MustCompile(`^\d \d$`)
