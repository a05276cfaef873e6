package spelling

import (
	"regexp"
	"strings"
	"sync"
)

// maxToken is the length in bytes of the longest control token.
const maxToken = 96

// An opening tag counts only if it is known: any other might be an argument, or the tool's name.
var token = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:` +
		`<[|｜][\w▁:/.-]+[|｜]?>|<\w+\|>` + // <|call|>, <｜tool▁sep｜>, <tool_call|>
		`|</[\w:.|｜▁-]+>` +
		`|<(?:s|eos|bos|eot|pad|think|(?:start|end)_of_turn|(?:start|end)_function_call|(?:\w+:)?(?:tool|function)(?:_(?:calls?|use|name|sep))?|invoke|name|arguments|arg_key|arg_value)>` +
		`|\[/?(?:TOOL_CALLS|ARGS|INST|END_TOOL_REQUEST|TOOL_REQUEST)\])`)
})

// headerWords follow a token in a message header, as in "<|channel|>commentary".
var headerWords = []string{"assistant", "commentary", "analysis", "final", "json", "code"}

// Token returns the length of the control token or tag that s starts with, or 0. The words of a
// message header count as part of the token before them.
func Token(s string) int {
	if s == "" || s[0] != '<' && s[0] != '[' {
		return 0
	}
	end := len(token().FindString(s[:min(len(s), maxToken)]))
	if end == 0 || !strings.HasSuffix(s[:end], "|>") {
		return end
	}
	for at := end; ; {
		rest := strings.TrimPrefix(s[at:], " ")
		word := headerWord(rest)
		if word == "" {
			return end
		}
		at = len(s) - len(rest) + len(word)
		if at == len(s) || strings.IndexByte(" \t\r\n<{", s[at]) >= 0 {
			end = at
		}
	}
}

func headerWord(s string) string {
	for _, word := range headerWords {
		if strings.HasPrefix(s, word) {
			return word
		}
	}
	return ""
}

// StringDelimiters are the tokens that Gemma's templates put on both sides of a string.
var StringDelimiters = []string{`<|"|>`, "<escape>"}

// StringDelimiter returns the one of them that s starts with, or "".
func StringDelimiter(s string) string {
	for _, delimiter := range StringDelimiters {
		if strings.HasPrefix(s, delimiter) {
			return delimiter
		}
	}
	return ""
}
