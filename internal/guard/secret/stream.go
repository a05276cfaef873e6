package secret

import (
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// lookBehind is how much earlier text decides whether a line is wrapped base64 or a word has begun.
const lookBehind = 2 * narrowestWrap

// Stream returns a redactor for one text that arrives in pieces. It takes up secrets that are added later.
func (s *Masker) Stream() tool.Redactor { return &stream{masker: s} }

// StreamByLine is Stream that keeps the line breaks inside a secret.
func (s *Masker) StreamByLine() tool.Redactor { return &stream{masker: s, byLine: true} }

type stream struct {
	masker *Masker
	byLine bool
	// text is the end of what was written, of which text[:done] has been passed on or masked.
	text string
	done int
}

func (s *stream) lists() [][]needle {
	return [][]needle{s.masker.set.load().needles, s.masker.literals()}
}

func (s *stream) Next(piece string) string {
	s.text += piece
	lists := s.lists()
	patterns := s.masker.patterns(s.text)
	held := min(undecided(s.text, lists), max(patterns.open, s.done))
	out := s.release(held, lists, patterns.found)
	drop := max(held-lookBehind, 0)
	s.text = strings.Clone(s.text[drop:])
	s.done -= drop
	return out
}

func (s *stream) Flush() string {
	out := s.release(len(s.text), s.lists(), s.masker.patterns(s.text).found)
	s.text, s.done = "", 0
	return out
}

// release gives out the text before end. A secret that starts there is masked whole.
func (s *stream) release(end int, lists [][]needle, patterns []span) string {
	var out strings.Builder
	// A pattern in what has been given out was judged then, with all that stood before it.
	patterns = slices.DeleteFunc(patterns, func(p span) bool { return p.start < s.done })
	for _, found := range inOrder(append(findAll(s.text, lists), patterns...)) {
		if found.start >= end {
			break
		}
		if found.start >= s.done {
			out.WriteString(s.text[s.done:found.start])
			out.WriteString(Mask)
		}
		if from := max(s.done, found.start); s.byLine && from < found.end {
			out.WriteString(strings.Repeat("\n"+Mask, strings.Count(s.text[from:found.end], "\n")))
		}
		s.done = max(s.done, found.end)
	}
	if s.done < end {
		out.WriteString(s.text[s.done:end])
		s.done = end
	}
	return out.String()
}

// undecided gives the first place from which more text could complete a secret, or len(text).
func undecided(text string, lists [][]needle) int {
	first := undecidedEscaped(text, lists, 0)
	if v := unwrapped(text); v.edits != nil {
		first = min(first, v.start(openStart(v.text, lists)))
	}
	return first
}

func undecidedEscaped(text string, lists [][]needle, depth int) int {
	first := openStart(text, lists)
	if depth < maxQuoting && strings.Contains(text, `\`) {
		v := unescaped(text)
		first = min(first, v.start(undecidedEscaped(v.text, lists, depth+1)))
	}
	return first
}

// openStart gives the first place from which the rest of the text begins a needle, or len(text).
func openStart(text string, lists [][]needle) int {
	first := len(text)
	for _, needles := range lists {
		for _, n := range needles {
			longest := len(n.text) - 1
			if n.word {
				longest++ // The next byte decides whether it is a whole word.
			}
			for at := max(len(text)-longest, 0); at < first; at++ {
				if text[at] == n.text[0] && strings.HasPrefix(n.text, text[at:]) {
					first = at
				}
			}
		}
	}
	return first
}
