package secret

import (
	"sort"
	"strings"
)

// narrowestWrap is the shortest line that a common base64 encoder wraps at. Others use 64 and 76.
const narrowestWrap = 60

// findWrapped finds the needles in base64 that is broken into lines, as the base64 program writes it.
func findWrapped(text string, lists [][]needle) []span {
	// A cut is a place in joined where a line break was, with the bytes left out up to there.
	type cut struct{ at, dropped int }
	var (
		joined      strings.Builder
		cuts        []cut
		done, start int
	)
	for line := range strings.Lines(text) {
		content, next := strings.TrimRight(line, "\r\n"), start+len(line)
		if next < len(text) && endsInBase64(content) {
			joined.WriteString(text[done : start+len(content)])
			cuts, done = append(cuts, cut{joined.Len(), next - joined.Len()}), next
		}
		start = next
	}
	if cuts == nil {
		return nil
	}
	joined.WriteString(text[done:])
	original := func(at int) int {
		if i := sort.Search(len(cuts), func(i int) bool { return cuts[i].at > at }); i > 0 {
			return at + cuts[i-1].dropped
		}
		return at
	}
	spans := find(joined.String(), lists)
	for i, s := range spans {
		spans[i] = span{original(s.start), original(s.end-1) + 1}
	}
	return spans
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
