package flow

import (
	"iter"
	"net/url"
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

// Vouches reports whether the value stands whole in the text. Its time is linear in the lengths of both.
func (e Evidence) Vouches(value string) bool {
	text := e.lower
	if value = normal(value); strings.Contains(value, "/") {
		text = e.text
	}
	v := sought{value, strings.Contains(value, " "), strings.Contains(value, "/")}
	for start := range occurrences(text, value) {
		if v.startsWhole(text[:start]) && v.endsWhole(text[start+len(value):]) {
			return !e.echoes(value)
		}
	}
	return false
}

// occurrences gives the start of each, also where they overlap, by the method of Knuth, Morris and Pratt.
func occurrences(text, value string) iter.Seq[int] {
	return func(yield func(int) bool) {
		first := strings.Index(text, value)
		if first < 0 || value == "" {
			return
		}
		// border has, for each start of the value, the length of its longest end that is also a start.
		border := make([]int, len(value)+1)
		advance := func(matched int, c byte) int {
			for matched > 0 && (matched == len(value) || value[matched] != c) {
				matched = border[matched]
			}
			if value[matched] == c {
				matched++
			}
			return matched
		}
		for i := 1; i < len(value); i++ {
			border[i+1] = advance(border[i], value[i])
		}
		for at, matched := first, 0; at < len(text); at++ {
			if matched = advance(matched, text[at]); matched == len(value) && !yield(at+1-matched) {
				return
			}
		}
	}
}

type sought struct {
	value          string
	spaced, isLink bool
}

// maxFrame is the longest label or run of punctuation beside a whole value.
const maxFrame = 64

func separates(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune("\"`<>()[]{}|,;“”‘«»「」、。，：；！？（）", r)
}

// changesScript reports whether ASCII meets a script that is written without spaces around it.
func changesScript(inValue byte, outside rune) bool {
	return inValue < utf8.RuneSelf && unicode.In(outside, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai)
}

// startsWhole lets a label stand before the value, as "mailto:" or "to=" does.
func (v sought) startsWhole(before string) bool {
	if v.spaced && inDigitGroups(text.Tail(before, 2)+v.value[:1]) {
		return false
	}
	first := len(before) <= maxFrame
	before = text.Tail(before, maxFrame)
	before = strings.TrimRight(before, "'*")
	if strings.HasSuffix(before, ":") || strings.HasSuffix(before, "=") {
		before = strings.TrimRightFunc(before[:len(before)-1], unicode.IsLetter)
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	return before == "" && first || separates(last) || changesScript(v.value[0], last)
}

func (v sought) endsWhole(after string) bool {
	final := v.value[len(v.value)-1]
	if v.spaced && inDigitGroups(string(final)+text.Head(after, 2)) {
		return false
	}
	// A sentence may end after it. In a link, a comma may be part of the path.
	ending := ".:!?'’*"
	if v.isLink {
		ending += ",;"
	}
	last := len(after) <= maxFrame
	after = strings.TrimLeft(text.Head(after, maxFrame), ending)
	next, _ := utf8.DecodeRuneInString(after)
	// The path of a link may go on in any script.
	return after == "" && last || separates(next) || !v.isLink && changesScript(final, next)
}

// inDigitGroups reports whether three characters are where an account or telephone number goes on past a space.
func inDigitGroups(s string) bool {
	return len(s) == 3 && s[1] == ' ' && unicode.IsDigit(rune(s[0])) && unicode.IsDigit(rune(s[2]))
}
