package textcall

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// thinking holds how each kind of thinking block opens and closes.
var thinking = [][2]string{
	{"<think>", "</think>"},
	{"<thinking>", "</thinking>"},
	{"<thought>", "</thought>"},
	{"<reasoning>", "</reasoning>"},
	{"<seed:think>", "</seed:think>"},
	{"<scratch_pad>", "</scratch_pad>"},
	{"<scratchpad>", "</scratchpad>"},
	{"<|START_THINKING|>", "<|END_THINKING|>"},
	{"<|begin_of_thought|>", "<|end_of_thought|>"},
	{"[THINK]", "[/THINK]"},
	{"<|channel>thought", "<channel|>"},
	{"<|channel|>analysis<|message|>", "<|end|>"},
	{"<|start|>assistant<|channel|>analysis<|message|>", "<|end|>"},
}

func (s *scanner) skipThinking() bool {
	for _, block := range thinking {
		switch {
		case strings.HasPrefix(s.rest(), block[0]):
			s.until(block[1])
		case strings.HasPrefix(s.rest(), block[1]) && block[1] != "<|end|>":
			// Many templates open the block in the prompt, so all that came before was thinking.
			s.at += len(block[1])
			s.groups = nil
		default:
			continue
		}
		s.answer = s.at
		return true
	}
	return false
}

// skipCode moves past a code block or span of Markdown. A block that is not closed takes the rest of
// the text, and a span the rest of its paragraph.
func (s *scanner) skipCode() {
	mark := s.text[s.at : s.at+1]
	width := s.run(mark)
	block := width >= 3
	if !block && mark == "~" {
		return
	}
	opened := s.at
	oneLine := true
	for !s.ended() {
		switch rest := s.rest(); {
		case !block && (strings.HasPrefix(rest, "\n\n") || strings.HasPrefix(rest, "\n\r\n")):
			return
		case rest[:1] == mark:
			startsLine := strings.HasSuffix(strings.TrimRight(s.text[opened:s.at], " \t>"), "\n")
			n := s.run(mark)
			after := strings.TrimLeft(s.rest(), " \t\r")
			endsLine := after == "" || after[0] == '\n'
			if n == width && (!block || oneLine) || block && n >= width && startsLine && endsLine {
				return
			}
		default:
			oneLine = oneLine && rest[0] != '\n'
			s.at++
		}
	}
}

// run moves past a run of one character and returns its length.
func (s *scanner) run(mark string) int {
	n := len(s.rest()) - len(strings.TrimLeft(s.rest(), mark))
	s.at += n
	return n
}

// maxLookBack is how much of the text before a call is read to tell whether it is quoted.
const maxLookBack = 240

// announcesExample matches a sentence that leads up to an example.
var announcesExample = regexp.MustCompile(`(?i)\b(example|e\.g\.|for instance|would|could|looks? like|like (this|so)|such as|syntax|says|said|wrote)[^.!?\n]*:$|\be\.g\.$`)

// intent matches phrases that share a word with those, and announce what the model is about to do.
var intent = regexp.MustCompile(`(?i)\b(I would (like|love|need|want) to|as you (said|wrote))\b`)

// quoted reports whether the message speaks of the calls and does not make them. A template puts
// calls on a line of their own or straight after the last sentence.
func (s *scanner) quoted(g group) bool {
	before := s.text[max(s.answer, g.start-maxLookBack, 0):g.start]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	lead := strings.TrimRight(before, space)
	after := strings.TrimLeft(s.text[g.end:], " \t\r")
	switch {
	case after != "" && after[0] != '\n' && !strings.HasPrefix(after, "<|"):
		return true
	case announcesExample.MatchString(intent.ReplaceAllString(lead, "")):
		return true
	case strings.HasSuffix(lead, ":") && startsProse(after):
		return true
	case strings.HasPrefix(strings.TrimSpace(line), ">"), strings.HasSuffix(lead, "<code>"), strings.HasSuffix(lead, "<pre>"):
		return true
	case strings.TrimSpace(line) == "":
		return lead != "" && (strings.HasPrefix(line, "    ") || strings.HasPrefix(line, "\t"))
	}
	last, _ := utf8.DecodeLastRuneInString(lead)
	if strings.ContainsRune(".!?…。！？", last) || strings.HasSuffix(lead, "|>") {
		return false
	}
	touches := len(lead) == len(before)
	if touches && last == '`' && strings.Count(line, "`")%2 == 0 {
		return false // It follows a span of code, which is closed.
	}
	return !touches || !unicode.In(last, unicode.Letter, unicode.Digit, unicode.So) && !strings.ContainsRune(":：)）", last)
}

func startsProse(text string) bool {
	text = strings.TrimLeft(text, space)
	return text != "" && text[0] != '<'
}
