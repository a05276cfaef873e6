package files

import (
	"index/suffixarray"
	"slices"
	"strings"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// A lineIndex finds a file's lines by their text, so that a hunk need not look at them all.
type lineIndex struct {
	// byText has the numbers of the lines with each loose text, in order.
	byText func() map[string][]int
	// containing gives those of the lines that hold a part, in order.
	containing func(part string) []int
	// anchors, blockEnds and placeable remember the placer's answers.
	anchors   map[string][][]int
	blockEnds map[int]int
	placeable map[hunkFrom]bool
}

type hunkFrom struct {
	*hunk
	from int
}

// loose is the text of a line, less what a hunk may get wrong.
func loose(line string) string { return strings.TrimRight(text.Valid(line), " \t\r") }

// maxScans is how many anchors are looked for line by line, which for so few is quicker than a suffix array.
const maxScans = 32

func newLineIndex(lines []line) *lineIndex {
	x := &lineIndex{anchors: map[string][][]int{}, blockEnds: map[int]int{}, placeable: map[hunkFrom]bool{}}
	x.byText = sync.OnceValue(func() map[string][]int {
		byText := make(map[string][]int, len(lines))
		for at, l := range lines {
			key := loose(l.text)
			byText[key] = append(byText[key], at)
		}
		return byText
	})
	suffixes := sync.OnceValues(func() (_ *suffixarray.Index, starts []int) {
		var all []byte
		for _, l := range lines {
			starts, all = append(starts, len(all)), append(append(all, l.text...), '\n')
		}
		return suffixarray.New(all), starts
	})
	x.containing = func(part string) (found []int) {
		if len(x.anchors) < maxScans {
			for at, l := range lines {
				if strings.Contains(l.text, part) {
					found = append(found, at)
				}
			}
			return found
		}
		index, starts := suffixes()
		for _, offset := range index.Lookup([]byte(part), -1) {
			next, _ := slices.BinarySearch(starts, offset+1)
			found = append(found, next-1)
		}
		slices.Sort(found)
		return slices.Compact(found)
	}
	return x
}

// fromLine gives those of the sorted line numbers that are at least first.
func fromLine(numbers []int, first int) []int {
	i, _ := slices.BinarySearch(numbers, first)
	return numbers[i:]
}
