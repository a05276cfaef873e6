package secret

import (
	"sort"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// narrowestWrap is the shortest line that a common base64 encoder wraps at. Others use 64 and 76.
	narrowestWrap = 60
	// maxQuoting is how many times over a text may have been quoted as JSON.
	maxQuoting = 3
)

// A view is a text with some encoding undone, in which needles are looked for too.
type view struct {
	text  string
	edits []edit
}

// An edit is a place where a view differs from its source. From at on, the source is ahead by shift.
type edit struct{ at, shift int }

// start gives the place in the source of the byte at a place in the view.
func (v view) start(at int) int {
	if i := sort.Search(len(v.edits), func(i int) bool { return v.edits[i].at > at }); i > 0 {
		return at + v.edits[i-1].shift
	}
	return at
}

// findWrapped finds the needles in base64 that is broken into lines, as the base64 program writes it.
func findWrapped(text string, lists [][]needle) []span {
	v := unwrapped(text)
	spans := find(v.text, lists)
	for i, s := range spans {
		spans[i] = span{v.start(s.start), v.start(s.end-1) + 1}
	}
	return spans
}

// unwrapped joins each line that ends in base64 to the next. It is empty if there is none.
func unwrapped(text string) view {
	var (
		joined      strings.Builder
		edits       []edit
		done, start int
	)
	for line := range strings.Lines(text) {
		content, next := strings.TrimRight(line, "\r\n"), start+len(line)
		if content != line && endsInBase64(content) {
			joined.WriteString(text[done : start+len(content)])
			edits = append(edits, edit{joined.Len(), next - joined.Len()})
			done = next
		}
		start = next
	}
	if edits == nil {
		return view{}
	}
	joined.WriteString(text[done:])
	return view{joined.String(), edits}
}

// findEscaped finds the needles where JSON's \u stands for some of their characters, in any text.
func findEscaped(text string, lists [][]needle, depth int) []span {
	if depth == maxQuoting || !strings.Contains(text, `\u`) {
		return nil
	}
	v := unescaped(text)
	spans := append(find(v.text, lists), findEscaped(v.text, lists, depth+1)...)
	for i, s := range spans {
		spans[i] = span{v.start(s.start), v.start(s.end)}
	}
	return spans
}

// unescaped undoes JSON's escapes, and leaves out a last one that is not complete.
func unescaped(text string) view {
	var (
		out   strings.Builder
		edits []edit
	)
	for at := 0; ; {
		plain, _, found := strings.Cut(text[at:], `\`)
		out.WriteString(plain)
		at += len(plain)
		if !found {
			return view{out.String(), edits}
		}
		r, size := readEscape(text[at:])
		if size == 0 {
			return view{out.String(), edits}
		}
		out.WriteRune(r)
		at += size
		edits = append(edits, edit{out.Len(), at - out.Len()})
	}
}

// readEscape reads what starts with a backslash. The size is 0 if the text may end inside an escape.
func readEscape(text string) (r rune, size int) {
	if len(text) < 2 {
		return 0, 0
	}
	if i := strings.IndexByte(`"\/bfnrt`, text[1]); i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[i]), 2
	}
	r, size = readUnit(text)
	if !utf16.IsSurrogate(r) {
		return r, size
	}
	low, lowSize := readUnit(text[size:])
	if lowSize == 0 {
		return 0, 0
	}
	if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
		return pair, size + lowSize
	}
	return utf8.RuneError, size
}

// readUnit reads \uXXXX. Anything else gives a backslash of size 1, and a mere start of it size 0.
func readUnit(text string) (r rune, size int) {
	const whole = `\u0000`
	size = min(len(text), len(whole))
	completed := text[:size] + whole[size:]
	unit, err := strconv.ParseUint(completed[2:], 16, 16)
	switch {
	case err != nil || completed[:2] != `\u`:
		return '\\', 1
	case size < len(whole):
		return 0, 0
	}
	return rune(unit), size
}

func endsInBase64(line string) bool {
	if len(line) < narrowestWrap {
		return false
	}
	for _, c := range []byte(line[len(line)-narrowestWrap:]) {
		if !isWordByte(c) && c != '+' && c != '/' && c != '-' {
			return false
		}
	}
	return true
}
