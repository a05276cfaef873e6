package arguments

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// string reads a quoted string.
//
// A backslash that starts no escape is kept: the model meant `\d+` or `C:\data`. But then `\n` in
// the same string may be a line feed or the start of `\new`, so such a mixture is refused.
func (p *parser) string() string {
	if p.atDelimiter() {
		return p.delimited()
	}
	quote := p.text[p.at : p.at+1]
	if quote == "'" {
		p.python = true
		p.repair("python_literal", pythonDetail)
	}
	if rest := p.text[p.at:]; strings.HasPrefix(rest, `"""`) || strings.HasPrefix(rest, "'''") {
		quote = rest[:3]
		p.repair("python_literal", pythonDetail)
	}
	p.at += len(quote)
	var b []byte
	var bare, escaped bool
	for start := p.at; p.at < len(p.text) && p.fault == nil; {
		switch c := p.text[p.at]; {
		case c == quote[0] && strings.HasPrefix(p.text[p.at:], quote):
			tail := p.text[start:p.at]
			p.at += len(quote)
			if bare && escaped {
				p.ambiguousEscape()
			}
			if b == nil {
				return tail
			}
			return string(append(b, tail...))
		case c == '\\' && p.at+1 < len(p.text):
			b = append(b, p.text[start:p.at]...)
			r, size, doubtful := p.escape(quote[0])
			if size == 0 {
				p.repair("invalid_escape", "kept a backslash that starts no escape")
				r, size, bare, p.bare = '\\', 1, true, true
			}
			escaped = escaped || doubtful
			p.drive = p.drive || doubtful && r < ' ' && endsInDrive(b)
			b = utf8.AppendRune(b, r)
			p.at += size
			start = p.at
		case c < ' ':
			p.repair("control_character", "escaped a raw control character in a string")
			p.at++
		default:
			p.at++
		}
	}
	p.expected("a closing quote")
	return ""
}

func (p *parser) atDelimiter() bool { return spelling.StringDelimiter(p.text[p.at:]) != "" }

// delimited reads a string in Gemma's syntax, which has no escapes.
func (p *parser) delimited() string {
	delimiter := spelling.StringDelimiter(p.text[p.at:])
	p.repair("string_delimiter", "read a template's string delimiters as quotes")
	s, rest, closed := strings.Cut(p.text[p.at+len(delimiter):], delimiter)
	p.at = len(p.text) - len(rest)
	if !closed {
		p.expected("a closing quote")
	}
	return s
}

// endsInDrive reports whether b ends in a word such as "C:".
func endsInDrive(b []byte) bool {
	n := len(b)
	return n >= 2 && b[n-1] == ':' && 'a' <= b[n-2]|0x20 && b[n-2]|0x20 <= 'z' && (n == 2 || b[n-3] == ' ')
}

func (p *parser) ambiguousEscape() {
	p.refuse(tool.CodeAmbiguousArguments, "a backslash at %s can be read in two ways. Write each literal backslash as two, and use only JSON's escapes.", p.place())
}

// escape reads the escape at p.at. Its size is 0 if there is none. It is doubtful if a writer who
// does not escape backslashes could have meant the characters themselves.
func (p *parser) escape(quote byte) (r rune, size int, doubtful bool) {
	rest := p.text[p.at:]
	c := rest[1]
	if i := strings.IndexByte(`"\/bfnrt`, c); i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[i]), 2, c != quote
	}
	if r, ok := hex(rest, 'u', 4); ok {
		if !utf16.IsSurrogate(r) {
			return r, 6, false
		}
		low, _ := hex(rest[6:], 'u', 4)
		if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
			return r, 12, false
		}
		p.refuse(tool.CodeInvalidJSON, "the string at %s has half of a surrogate pair. Write the character itself.", p.place())
		return r, 6, false
	}
	if c == '\'' {
		if quote != c {
			p.repair("invalid_escape", "removed a backslash before an apostrophe")
		}
		return '\'', 2, c != quote
	}
	r, ok := hex(rest, 'x', 2)
	size = 4
	if !ok {
		r, ok = hex(rest, 'U', 8)
		size = 10
	}
	switch {
	case ok && p.python:
		return r, size, true
	case ok, p.python && strings.IndexByte("av01234567\n", c) >= 0:
		p.ambiguousEscape() // Python would read an escape, and a regular expression or a shell would not.
	}
	return 0, 0, false
}

// hex reads an escape of a backslash, a letter and n hexadecimal digits.
func hex(s string, letter byte, n int) (rune, bool) {
	if len(s) < 2+n || s[0] != '\\' || s[1] != letter {
		return 0, false
	}
	code, err := strconv.ParseUint(s[2:2+n], 16, 21)
	return rune(code), err == nil && (letter == 'u' || utf8.ValidRune(rune(code)))
}
