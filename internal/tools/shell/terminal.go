package shell

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The size of a command's terminal. No move of the cursor makes the text larger than that.
const (
	screenRows    = 50
	screenColumns = 200
)

// escape matches a control sequence of ECMA-48, with its parameters and final letter, a title, link or picture, or a short escape.
var escape = regexp.MustCompile(`^\x1b(?:\[([0-?]*)[ -/]*([@-~]|$)|[\]P_][^\a\x1b\n]*(?:\a|\x1b\\)?|[ -/]*[0-~]?)`)

// A screen is a terminal that forgets nothing that scrolls off it.
type screen struct {
	lines [][]rune
	// top is the line at which the screen was last cleared.
	top, row, column int
	saved            [2]int
	// padding is how many more blanks the moves of the cursor may add.
	padding int
}

// rendered gives what a terminal would show of a command's output.
func rendered(output string) string {
	if !strings.ContainsAny(output, "\x1b\b") && strings.Count(output, "\r") == strings.Count(output, "\r\n") {
		return output
	}
	s := screen{lines: [][]rune{nil}, padding: len(output) + screenRows*screenColumns}
	for output != "" {
		r, size := utf8.DecodeRuneInString(output)
		switch r {
		case '\x1b':
			match := escape.FindStringSubmatch(output[:min(len(output), 2048)])
			s.control(match[0], match[1], match[2])
			size = len(match[0])
		case '\n':
			s.moveTo(s.row+1, 0)
		case '\r':
			s.column = 0
		case '\b':
			s.column = max(s.column-1, 0)
		case '\a':
		default:
			s.put(r)
		}
		output = output[size:]
	}
	lines := make([]string, len(s.lines))
	for i, line := range s.lines {
		lines[i] = strings.TrimRight(string(line), " ")
	}
	return strings.Join(lines, "\n")
}

func (s *screen) put(r rune) {
	line := s.lines[s.row]
	blanks := min(max(s.column-len(line), 0), s.padding)
	line, s.padding = append(line, slices.Repeat([]rune{' '}, blanks)...), s.padding-blanks
	if s.column >= len(line) {
		line, s.column = append(line, r), len(line)
	}
	line[s.column] = r
	s.lines[s.row], s.column = line, s.column+1
}

func (s *screen) moveTo(row, column int) {
	s.row = max(min(row, max(len(s.lines), s.top+screenRows-1)), s.top)
	for len(s.lines) <= s.row {
		s.lines = append(s.lines, nil)
	}
	s.column = max(min(column, max(len(s.lines[s.row]), screenColumns)), 0)
}

// control carries out the sequences that move the cursor or erase, and drops the others.
func (s *screen) control(whole, parameters, final string) {
	first, second, _ := strings.Cut(parameters, ";")
	number := func(text string) int {
		n, _ := strconv.ParseUint(text, 10, 16) // One that is missing is 0.
		return int(n)
	}
	mode, n := number(first), max(number(first), 1)
	switch line := s.lines[s.row]; {
	case whole == "\x1b7" || final == "s":
		s.saved = [2]int{s.row, s.column}
	case whole == "\x1b8" || final == "u":
		s.moveTo(s.saved[0], s.saved[1])
	case final == "A":
		s.moveTo(s.row-n, s.column)
	case whole == "\x1bM":
		s.moveTo(s.row-1, s.column)
	case final == "B":
		s.moveTo(s.row+n, s.column)
	case final == "C":
		s.moveTo(s.row, s.column+n)
	case final == "D":
		s.moveTo(s.row, s.column-n)
	case final == "E":
		s.moveTo(s.row+n, 0)
	case final == "F":
		s.moveTo(s.row-n, 0)
	case final == "G":
		s.moveTo(s.row, n-1)
	case final == "H" || final == "f":
		s.moveTo(max(s.top, len(s.lines)-screenRows)+n-1, number(second)-1)
	case final == "K" && mode == 1:
		copy(line, slices.Repeat([]rune{' '}, min(s.column+1, screenColumns)))
	case final == "K" && mode == 2:
		s.lines[s.row] = nil
	case final == "K":
		s.lines[s.row] = line[:min(s.column, len(line))]
	case final == "J" && mode == 0:
		s.lines = append(s.lines[:s.row], line[:min(s.column, len(line))])
	case final == "J" && mode == 2:
		// What was on the screen stays above it, since it may be an error that nobody has read.
		if s.top = len(s.lines) - 1; len(s.lines[s.top]) > 0 {
			s.top, s.lines = s.top+1, append(s.lines, nil)
		}
		s.moveTo(s.top, 0)
	}
}
