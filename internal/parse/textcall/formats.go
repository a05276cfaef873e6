package textcall

import (
	"regexp"
	"strings"
)

// framings stand around calls and say nothing of them.
var framings = []string{
	"</tool_call>", "<tool_calls>", "</tool_calls>", "<function_calls>", "</function_calls>",
	"<minimax:tool_call>", "</minimax:tool_call>", "<seed:tool_call>", "</seed:tool_call>",
	"<｜tool▁calls▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>", "<｜end▁of▁sentence｜>",
	"<｜DSML｜function_calls>", "</｜DSML｜function_calls>", "<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>", "<｜DSML｜ calls>", "</｜DSML｜ calls>",
	"<|tool_calls_section_begin|>", "<|tool_call_end|>", "<|tool_calls_section_end|>",
	"<tool_call|>", "<|tool_response>", "<|call|>", "<|im_end|>", "<|observation|>", "<|eom_id|>", "<|eot_id|>", "<|eot|>", "</s>",
}

func (s *scanner) framing() bool { return s.take(framings...) }

// call adds the calls that come next to g, and reports whether there were any. Either way it stays
// behind what it has read.
func (s *scanner) call(g *group) bool {
	var calls []Call
	switch {
	case s.take("<tool_call>"):
		calls = s.tagged()
	case s.take("<function="):
		calls = s.function()
	case s.take(`<｜DSML｜invoke name="`):
		calls = s.invoke("｜DSML｜")
	case s.take(`<｜DSML｜ invoke name="`):
		calls = s.invoke("｜DSML｜ ")
	case s.take(`<invoke name="`):
		calls = s.invoke("")
	case s.take("[TOOL_CALLS]"):
		calls = s.mistral()
	case s.take("<｜tool▁call▁begin｜>"):
		calls = s.deepSeek()
	case s.take("<|tool_call_begin|>"):
		calls = s.named(s.name(), "<|tool_call_argument_begin|>")
	case s.take("<|tool_call>call:"):
		calls = s.named(s.name(), "")
	default:
		calls = s.harmony()
	}
	g.calls = append(g.calls, calls...)
	return len(calls) > 0
}

const maxName = 256

func (s *scanner) name() string {
	s.skipSpace()
	start := s.at
	for !s.ended() && s.at-start < maxName && isNameByte(s.text[s.at]) {
		s.at++
	}
	return s.text[start:s.at]
}

func isNameByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("_-.:/", c) >= 0
}

// cutOff is a call that the text ends in. Its arguments are refused even if the flag is lost.
func cutOff(name string) []Call { return []Call{{Name: name, Arguments: "{", CutOff: true}} }

// broken ends a call whose next part is missing. It is cut off if at most a piece of a tag is left.
func (s *scanner) broken(name string) []Call {
	s.skipSpace()
	const longestTag = 48
	rest := s.rest()
	if name == "" || len(rest) > longestTag || rest != "" && (!strings.ContainsAny(rest[:1], "<[") || strings.ContainsAny(rest, ">]")) {
		return nil
	}
	s.at = len(s.text)
	return cutOff(name)
}

// named reads a separator and then the arguments as one object.
func (s *scanner) named(name, separator string) []Call {
	if name == "" || !s.take(separator) || !s.next("{") {
		return s.broken(name)
	}
	body, whole := s.bracketed()
	if !whole && s.ended() {
		return cutOff(name)
	}
	return []Call{{Name: name, Arguments: body}}
}

// next skips white space, and reports whether the word follows.
func (s *scanner) next(word string) bool {
	s.skipSpace()
	return strings.HasPrefix(s.rest(), word)
}

// tagged reads what follows <tool_call>: JSON for Hermes, a function for Qwen, a name for GLM, or Python.
func (s *scanner) tagged() []Call {
	switch {
	case s.take("<function="):
		return s.function()
	case s.next("[") && !strings.HasPrefix(strings.TrimLeft(s.rest()[1:], space), "{"):
		return s.pythonicList()
	case s.next("{") || s.next("["):
		var calls []Call
		for s.next("{") || s.next("[") && len(calls) == 0 {
			more := s.objects()
			if more == nil {
				break
			}
			calls = append(calls, more...)
			s.take(",", ";")
		}
		return calls
	}
	start := s.at
	name := s.name()
	if strings.HasPrefix(s.rest(), "(") {
		s.at = start
		return s.pythonic()
	}
	if s.next("{") {
		return s.named(name, "")
	}
	return s.parameters(name, dialect{open: "<arg_key>", afterKey: "</arg_key>", beforeValue: "<arg_value>", close: "</arg_value>", end: "</tool_call>"})
}

// function reads what follows "<function=": Qwen's parameters, or Llama's JSON.
func (s *scanner) function() []Call {
	name := s.name()
	if !s.take(">") {
		return s.broken(name)
	}
	if s.next("{") {
		calls := s.named(name, "")
		s.take("</function>")
		return calls
	}
	return s.parameters(name, dialect{open: "<parameter=", afterKey: ">", close: "</parameter>", end: "</function>", padded: true})
}

func (s *scanner) invoke(prefix string) []Call {
	name := s.name()
	if !s.take(`">`) {
		return s.broken(name)
	}
	return s.parameters(name, dialect{open: "<" + prefix + `parameter name="`, afterKey: ">", close: "</" + prefix + "parameter>", end: "</" + prefix + "invoke>"})
}

func (s *scanner) mistral() []Call {
	if s.next("[") || s.next("{") {
		return s.objects()
	}
	name := s.name()
	if s.take("[CALL_ID]") {
		s.name()
	}
	s.take("[ARGS]")
	return s.named(name, "")
}

// deepSeek reads the form of V3.1, and that of V3 and R1, whose arguments stand in a code block.
func (s *scanner) deepSeek() []Call {
	const separator = "<｜tool▁sep｜>"
	if !s.take("function" + separator) {
		return s.named(s.name(), separator)
	}
	calls := s.named(s.name(), "```json")
	s.take("```")
	return calls
}

// harmonyHeader matches the header of a message with a recipient, which stands before or after the channel.
var harmonyHeader = regexp.MustCompile(`^(?:<\|start\|>assistant)?(?: ?to=([\w.:/-]+) ?)?<\|channel\|>\w+(?: to=([\w.:/-]+))? ?(?:<\|constrain\|>)? ?\w*\s*<\|message\|>`)

func (s *scanner) harmony() []Call {
	rest := strings.TrimLeft(s.rest(), space)
	if !strings.HasPrefix(rest, "<|start|>") && !strings.HasPrefix(rest, "<|channel|>") && !strings.HasPrefix(rest, "to=") {
		return nil
	}
	header := harmonyHeader.FindStringSubmatch(rest[:min(len(rest), 2*maxName)])
	if header == nil || header[1]+header[2] == "" || header[1] != "" && header[2] != "" && header[1] != header[2] {
		return nil
	}
	s.take(header[0])
	return s.named(strings.TrimPrefix(max(header[1], header[2]), "functions."), "")
}
