package files

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func (h *hunk) old() (lines []string) {
	for _, l := range h.lines {
		if l.op != '+' {
			lines = append(lines, l.text)
		}
	}
	return lines
}

// A placer finds where hunks belong in a file.
type placer struct {
	ctx   context.Context
	lines []line
	// redact is applied to a line of the file before it is cut for a message.
	redact func(string) string
	*lineIndex
}

func newPlacer(ctx context.Context, lines []line, redact func(string) string) placer {
	return placer{ctx, lines, redact, newLineIndex(lines)}
}

// fits lists the first few places from a line on at which the old lines stand. It overlooks spaces
// at the ends of lines only if that is the one way to find any. Indentation always counts.
func (p placer) fits(h *hunk, from int) (places []int) {
	old := h.old()
	if h.atEnd {
		from = max(from, len(p.lines)-len(old))
	}
	// Only the places of the rarest old line are tried.
	var rarest []int
	offset := 0
	for i, l := range old {
		if found := p.byText()[loose(l)]; i == 0 || len(found) < len(rarest) {
			rarest, offset = found, i
		}
	}
	for _, loosely := range []bool{false, true} {
		for i, at := range fromLine(rarest, from+offset) {
			if len(places) == 5 || i%256 == 255 && p.ctx.Err() != nil {
				break
			}
			if p.standAt(old, at-offset, loosely) {
				places = append(places, at-offset)
			}
		}
		if len(places) > 0 {
			break
		}
	}
	return places
}

func (p placer) standAt(old []string, at int, loosely bool) bool {
	return at >= 0 && at+len(old) <= len(p.lines) && slices.EqualFunc(p.lines[at:at+len(old)], old, func(l line, want string) bool {
		return l.text == want || loosely && loose(l.text) == loose(want)
	})
}

// afterAnchors gives the line after the hunk's last anchor, or the anchor that is missing. An anchor
// may lie before from, since two hunks may be in one function.
func (p placer) afterAnchors(h *hunk, from int) (at int, missing string) {
	starts := []int{from, 0}
	if earlier := p.earlierExact(h, from); earlier >= 0 {
		starts = []int{earlier}
	}
	for _, at = range starts {
		missing = ""
		for i, anchor := range h.anchors {
			found := -1
			if i > 0 { // As in a class and then its method, the block that the last anchor opens comes first.
				found = p.find(anchor, at, p.blockEnd(at-1))
			}
			if found < 0 {
				found = p.find(anchor, at, len(p.lines))
			}
			if found < 0 {
				missing = strings.TrimSpace(anchor)
				break
			}
			at = found + 1
		}
		if missing == "" {
			return at, ""
		}
	}
	return 0, missing
}

// earlierExact gives the last line before from that is exactly the hunk's first anchor, if the lines after
// from hold only a looser match. Otherwise it gives -1.
func (p placer) earlierExact(h *hunk, from int) int {
	if len(h.anchors) == 0 {
		return -1
	}
	exact := p.named(h.anchors[0])[0]
	before := len(exact) - len(fromLine(exact, from))
	if before < len(exact) || before == 0 || p.find(h.anchors[0], from, len(p.lines)) < 0 {
		return -1
	}
	return exact[before-1]
}

// find gives the line from start to end that an anchor names best, or -1. The anchor is all that follows "@@".
func (p placer) find(anchor string, start, end int) int {
	for _, numbers := range p.named(anchor) {
		if later := fromLine(numbers, start); len(later) > 0 && later[0] < end {
			return later[0]
		}
	}
	return -1
}

// named lists the lines that an anchor could name, for each way to read it, the best first.
func (p placer) named(anchor string) [][]int {
	if known, ok := p.anchors[anchor]; ok {
		return known
	}
	bare := strings.TrimSpace(anchor)
	ways := []func(string) bool{
		func(l string) bool { return strings.TrimRight(l, " \t") == strings.TrimPrefix(anchor, " ") },
		func(l string) bool { return strings.TrimRight(l, " \t") == anchor },
		func(l string) bool { return strings.TrimSpace(l) == bare },
		func(l string) bool {
			return indentation(l) == indentation(strings.TrimPrefix(anchor, " ")) && strings.HasPrefix(strings.TrimSpace(l), bare) && containsWords(l, bare)
		},
		func(l string) bool { return containsWords(l, bare) },
		func(string) bool { return true },
	}
	named := make([][]int, len(ways))
	for _, at := range p.containing(bare) {
		for i, matches := range ways {
			if matches(p.lines[at].text) {
				named[i] = append(named[i], at)
			}
		}
	}
	p.anchors[anchor] = named
	return named
}

// blockEnd gives the first line after the one at opening that is indented no more than that.
func (p placer) blockEnd(opening int) int {
	if end, ok := p.blockEnds[opening]; ok {
		return end
	}
	depth, end := len(indentation(p.lines[opening].text)), opening+1
	for end < len(p.lines) && (strings.TrimSpace(p.lines[end].text) == "" || len(indentation(p.lines[end].text)) > depth) {
		end++
	}
	p.blockEnds[opening] = end
	return end
}

func indentation(s string) string { return s[:len(s)-len(strings.TrimLeft(s, " \t"))] }

// dropSpacing takes blank context off the end of a hunk that has no place with it.
func (p placer) dropSpacing(h *hunk) {
	end := len(h.lines)
	for end > 0 && h.lines[end-1].op == ' ' && strings.TrimSpace(h.lines[end-1].text) == "" {
		end--
	}
	shorter := hunk{lines: h.lines[:end]}
	if end < len(h.lines) && len(shorter.old()) > 0 && len(p.candidates(h, 0, 0)) == 0 {
		h.lines = shorter.lines
	}
}

// containsWords reports whether part is in s with no word cut in two, as "def get" is not in "def get_all".
func containsWords(s, part string) bool {
	inWord := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	cuts := func(at int) bool {
		before, _ := utf8.DecodeLastRuneInString(s[:at])
		after, _ := utf8.DecodeRuneInString(s[at:])
		return inWord(before) && inWord(after)
	}
	for at := 0; ; at += len(part) {
		i := strings.Index(s[at:], part)
		if i < 0 {
			return false
		}
		if at += i; !cuts(at) && !cuts(at+len(part)) {
			return true
		}
	}
}

// candidates lists where a hunk may go, after the line from. Line numbers and anchors decide between
// equal places.
func (p placer) candidates(h *hunk, from, drift int) []int {
	old := h.old()
	after, missing := p.afterAnchors(h, from)
	switch earlier := p.earlierExact(h, from); {
	case missing != "", earlier >= 0 && from > p.blockEnd(earlier):
		return nil
	case len(old) == 0 && h.start >= 0:
		return []int{min(max(h.start+drift, from), len(p.lines))}
	case len(old) == 0 && len(h.anchors) > 0 && !h.atEnd:
		return []int{max(after, from)}
	case len(old) == 0:
		return []int{len(p.lines)}
	case len(h.anchors) > 0:
		places := p.fits(h, max(after, from))
		if after > from && p.standAt(old, after-1, false) { // The hunk repeats its anchor.
			return []int{after - 1}
		}
		return places[:min(len(places), 1)]
	}
	for _, at := range []int{h.start - 1 + drift, h.start - 1} {
		if h.start > 0 && at >= from && p.standAt(old, at, false) {
			return []int{at}
		}
	}
	return p.fits(h, from)
}

// canPlace reports whether the hunks all have a place after the line from.
func (p placer) canPlace(hunks []*hunk, from int) bool {
	can := true
	var passed []hunkFrom
	for _, h := range hunks {
		if known, ok := p.placeable[hunkFrom{h, from}]; ok || p.ctx.Err() != nil {
			can = known
			break
		}
		passed = append(passed, hunkFrom{h, from})
		places := p.candidates(h, from, 0)
		if can = len(places) > 0; !can {
			break
		}
		from = places[0] + len(h.old())
	}
	for _, start := range passed[:min(len(passed), max(len(p.lines)-len(p.placeable), 0))] {
		p.placeable[start] = can
	}
	return can
}

// apply changes the document. A hunk that fits in two places is refused, unless the hunks after it
// leave it only the first.
func (d *document) apply(ctx context.Context, path string, hunks []*hunk, redact func(string) string) error {
	// To diff, a BOM is text of the first line. A patch that spells it out also says what becomes of it.
	if d.bom != "" && len(d.lines) > 0 && len(hunks) > 0 {
		if old := hunks[0].old(); len(old) > 0 && strings.HasPrefix(old[0], utf8BOM) {
			d.bom, d.lines[0].text = "", utf8BOM+d.lines[0].text
		}
	}
	p := newPlacer(ctx, d.lines, redact)
	for _, h := range hunks {
		if ctx.Err() == nil {
			p.dropSpacing(h)
		}
	}
	var lines []line
	from, drift := 0, 0
	for i, h := range hunks {
		places := p.candidates(h, from, drift)
		ambiguous := len(places) > 1 && p.canPlace(hunks[i+1:], places[1]+len(h.old()))
		switch {
		case ctx.Err() != nil:
			return tool.Answerf(tool.Timeout, tool.CodePatchUnfinished, "the call ended while hunk %d of %s was looked for. Nothing was changed.", i+1, path)
		case len(places) == 0:
			return tool.Answerf(tool.InvalidParameters, tool.CodePatchMismatch, "hunk %d of %s does not match, so nothing was changed. %s", i+1, path, p.nearest(h, from))
		case ambiguous:
			return tool.Answerf(tool.InvalidParameters, tool.CodePatchAmbiguous, "hunk %d of %s matches at line %d and at line %d, so nothing was changed. "+
				`Add unchanged lines around it, or put a line from above it after "@@".`, i+1, path, places[0]+1, places[1]+1)
		}
		if h.start > 0 && len(h.old()) > 0 {
			drift = places[0] - (h.start - 1)
		}
		lines, from = append(lines, d.lines[from:places[0]]...), places[0]
		for _, l := range h.lines {
			switch l.op {
			case '+':
				lines = append(lines, line{l.text, l.ending})
			case ' ':
				lines = append(lines, d.lines[from])
				from++
			default:
				from++
			}
		}
		if h.oldUnfinished || h.newUnfinished {
			d.unfinished = h.newUnfinished
		}
	}
	d.lines = append(lines, d.lines[from:]...)
	return nil
}

const shownLines = 30

// nearest says why a hunk has no place.
func (p placer) nearest(h *hunk, from int) string {
	if _, missing := p.afterAnchors(h, from); missing != "" {
		return fmt.Sprintf(`No line holds %q, the text after "@@".`, text.Clip(missing, 200))
	}
	if places := p.fits(h, 0); len(places) > 0 {
		return fmt.Sprintf(`Its lines are at line %d, before the hunk or "@@" line that it follows. Give hunks in the file's order.`, places[0]+1)
	}
	return p.mostAlike(h)
}

// mostAlike shows the part of the file that is most like the hunk.
func (p placer) mostAlike(h *hunk) string {
	old := h.old()
	if len(p.lines) == 0 {
		return "The file is empty."
	}
	// The start and end that two lines share is a cheap measure of their likeness.
	sample := old[:min(len(old), shownLines)]
	best, bestScore := 0, -1
	for at := 0; at < len(p.lines) && (at%1024 != 0 || p.ctx.Err() == nil); at++ {
		score := 0
		for i := range min(len(sample), len(p.lines)-at) {
			score += likeness(strings.TrimSpace(p.lines[at+i].text), strings.TrimSpace(sample[i]))
		}
		if score > bestScore {
			best, bestScore = at, score
		}
	}
	differs := 0
	for differs < len(old)-1 && p.standAt(old[differs:differs+1], best+differs, true) {
		differs++
	}
	var b strings.Builder
	if at := best + differs; at < len(p.lines) {
		b.WriteString(hint(p.redact(p.lines[at].text), old[differs], at))
	}
	fmt.Fprintf(&b, "The patch expects %q at line %d. The nearest lines in the file:", text.Clip(old[differs], 200), best+differs+1)
	first := max(best-2, best+differs-shownLines/2, 0)
	for at := first; at < min(best+len(old)+2, first+shownLines, len(p.lines)); at++ {
		fmt.Fprintf(&b, "\n%5d | %s", at+1, text.Clip(p.redact(p.lines[at].text), 200))
	}
	return b.String()
}

// hint explains a line that looks like the one that was sent, and is not.
func hint(actual, sent string, at int) string {
	if strings.Contains(sent, secret.Mask) {
		return secret.Mask + " only stands for a secret, so leave it out of the edit. "
	}
	if len(actual) < 2000 && strings.Contains(plain(actual), plain(sent)) && !strings.Contains(actual, sent) {
		for actual != "" && !strings.HasPrefix(plain(actual), plain(sent)) {
			_, size := utf8.DecodeRuneInString(actual)
			actual = actual[size:]
		}
		return fmt.Sprintf("Line %d only looks the same: %s. ", at+1, difference(actual, sent))
	}
	return ""
}

// likeness is from 0 to 100.
func likeness(a, b string) int {
	if a == "" && b == "" {
		return 30
	}
	n, shared := min(len(a), len(b)), 0
	for shared < n && a[shared] == b[shared] {
		shared++
	}
	for end := 1; shared < n && a[len(a)-end] == b[len(b)-end]; end++ {
		shared++
	}
	return 100 * shared / max(len(a), len(b))
}
