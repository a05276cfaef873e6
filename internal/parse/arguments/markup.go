package arguments

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// These keys are folded. A file or a command may hold any text, such as a chat template.
var (
	verbatimKeys = []string{
		"cmd", "command", "commands", "chars", "script", "code", "patch", "diff", "filetext", "filecontent", "filecontents",
		"oldstring", "newstring", "oldstr", "newstr", "oldtext", "newtext",
	}
	pathKeys    = []string{"path", "filepath", "filename", "file"}
	contentKeys = []string{"content", "contents", "text", "data"}
)

// checkMarkup refuses a string in which a provider's parser has left a part of the call. key is the
// nearest key above v, and parameters are the tool's.
func (r *reading) checkMarkup(parameters *keys, key string, v any) {
	switch v := v.(type) {
	case string:
		if strings.Contains(v, "<") && (endsInMarkup(v) || swallowsParameter(parameters, key, v) || runsIntoParameter(parameters, key, v)) {
			r.refuse(tool.CodeLeakedMarkup, "the value at %s holds a piece of the call's own markup, so a parameter may be missing or spoiled. "+
				"Send the call again, with each parameter by itself and no tags of the call in a value.", r.place())
		}
	case []any:
		for i, item := range v {
			r.enterItem(i)
			r.checkMarkup(parameters, key, item)
			r.leave()
		}
	case object:
		for _, m := range v {
			if s, ok := m.value.(string); ok && !strings.Contains(s, "<") || r.isVerbatim(v, m.key) {
				continue
			}
			r.enterKey(m.key)
			r.checkMarkup(parameters, m.key, m.value)
			r.leave()
		}
	}
}

func (r *reading) isVerbatim(o object, key string) bool {
	folded := spelling.Fold(key)
	if key != "" && key == r.RawText || slices.Contains(verbatimKeys, folded) {
		return true
	}
	return slices.Contains(contentKeys, folded) && r.spend(len(o)) &&
		slices.ContainsFunc(o, func(m member) bool { return slices.Contains(pathKeys, spelling.Fold(m.key)) })
}

var (
	callTag = regexp.MustCompile(`^(?:\w+:|｜DSML｜ ?)?(?:invoke|parameter|function|function_calls?|tool_calls?|tool_use|arg_value)$`)
	// endTokens have no opening tag of the same name.
	endTokens = append([]string{"<tool_call|>", "<|tool_call_end|>", "<|tool_calls_section_end|>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>", "<end_function_call>"},
		spelling.StringDelimiters...)
)

// maxClosingTags is how many tags at the end of a value are looked at.
const maxClosingTags = 8

// endsInMarkup reports whether s ends in closing tags of a call that it did not open.
func endsInMarkup(s string) bool {
	if endsInMention(s) {
		return false
	}
	rest := s
	for range maxClosingTags {
		rest = strings.TrimRight(rest, " \t\r\n")
		if slices.ContainsFunc(endTokens, func(token string) bool { return strings.HasSuffix(rest, token) }) {
			return true
		}
		at := strings.LastIndex(rest, "</")
		if at < 0 || !strings.HasSuffix(rest, ">") {
			return false
		}
		name := rest[at+2 : len(rest)-1]
		if strings.ContainsAny(name, "<>\n") {
			return false
		}
		if callTag.MatchString(name) && unopened(s, name) {
			return true
		}
		rest = rest[:at]
	}
	return false
}

// endsInMention reports whether the only tag at the end of s is a word of a sentence, as in "what is
// </invoke>". A template puts no space before its tags.
func endsInMention(s string) bool {
	before, spaced := strings.CutSuffix(s[:max(strings.LastIndexByte(s, '<'), 0)], " ")
	last, _ := utf8.DecodeLastRuneInString(before)
	return spaced && unicode.IsLetter(last)
}

// unopened reports whether s closes an element before it has opened one, or more often.
func unopened(s, name string) bool {
	closing := "</" + name + ">"
	before, _, _ := strings.Cut(s, closing)
	return openings(before, name) == 0 || openings(s, name) < strings.Count(s, closing)
}

func openings(s, name string) (n int) {
	for _, next := range []string{">", " ", "=", "\n"} {
		n += strings.Count(s, "<"+name+next)
	}
	return n
}

// nextParameter matches a closing tag and then the opening of a parameter, in any format.
var nextParameter = regexp.MustCompile(`</((?:｜DSML｜ )?[\w:｜.-]+)>\s*<(?:(?:\w+:|｜DSML｜ ?)?parameter(?: name="|=)|arg_key>)?([\w.-]+)["<>]|<\|"\|>,\s*(\w+):`)

// maxBoundaries is how many places in a value that look like the next parameter are looked at.
const maxBoundaries = 16

// swallowsParameter reports whether s, the value of key, closes that key and opens another parameter.
func swallowsParameter(parameters *keys, key, s string) bool {
	if !strings.Contains(s, "</") && !strings.Contains(s, `<|"|>`) {
		return false
	}
	looked := 0
	for _, m := range nextParameter.FindAllStringSubmatch(s, -1) {
		closed, opened := m[1], m[2]+m[3]
		if opened == key || !parameters.exact[opened] || closed != "" && closed != key && !callTag.MatchString(closed) {
			continue
		}
		if closed == "" && strings.Index(s, `<|"|>`) == strings.Index(s, m[0]) || closed != "" && unopened(s, closed) {
			return true
		}
		looked++
		if looked == maxBoundaries {
			break
		}
	}
	return false
}

// lineOfParameter matches the opening of a parameter at the start of a line, where templates put it.
var lineOfParameter = regexp.MustCompile(`\n<(?:(?:\w+:|｜DSML｜ ?)?parameter(?: name="|=)|arg_key>)([\w.-]+)["<>]`)

// runsIntoParameter reports whether s, the value of key, goes on into another parameter with no closing tag
// before or after it.
func runsIntoParameter(parameters *keys, key, s string) bool {
	if !strings.Contains(s, "\n<") || strings.Contains(s, "parameter>") || strings.Contains(s, "</arg_value>") {
		return false
	}
	m := lineOfParameter.FindStringSubmatch(s)
	return m != nil && m[1] != key && parameters.exact[m[1]]
}
