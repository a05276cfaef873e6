package arguments

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxEncodings is how many times over the arguments may have been encoded as a string.
	maxEncodings = 4
	// maxNumber bounds the length and the exponent of a number, which is validated as an exact fraction.
	maxNumber = 1000
)

// A parser reads JSON, and the departures from it that have one meaning. It never looks back.
type parser struct {
	*reading
	text string
	at   int
	// strict refuses what would need a repair.
	strict bool
	// noted holds the kinds of repair that are listed. Each is listed once, where it first occurs.
	noted map[string]bool
	// python is set once a string was in single quotes.
	python bool
	// bare is set once a backslash was kept as it is, and drive once one after "C:" was read as an escape.
	bare, drive bool
}

// parse reads all of text as one value. After a failure r.fault is set.
func (r *reading) parse(text string, strict bool) any {
	if !utf8.ValidString(text) {
		r.refuse(tool.CodeInvalidJSON, "the arguments are not valid UTF-8.")
		return nil
	}
	for encodings := 0; ; encodings++ {
		p := parser{reading: r, text: text, strict: strict}
		v := p.document()
		inner, encoded := v.(string)
		if !r.spend(len(text)/4) || r.fault != nil || !encoded || strict || encodings == maxEncodings || !looksEncoded(inner) {
			return v
		}
		r.note("double_encoded", "decoded JSON that was encoded as a string")
		text = inner
	}
}

func looksEncoded(s string) bool {
	s = strings.TrimSpace(s)
	return s == "" || s == "null" || s == "None" || strings.IndexByte("{[\"`", s[0]) >= 0
}

func (p *parser) repair(kind, detail string) {
	switch {
	case p.strict:
		p.refuse(tool.CodeInvalidJSON, "the arguments are not strict JSON at %s (%s). Send one JSON object and nothing else.",
			p.place(), strings.ReplaceAll(kind, "_", " "))
	case !p.noted[kind]:
		if p.noted == nil {
			p.noted = map[string]bool{}
		}
		p.noted[kind] = true
		p.note(kind, detail)
	}
}

// expected fails, without repeating the text: a model tends to copy what it is shown.
func (p *parser) expected(what string) {
	if p.at >= len(p.text) {
		p.refuse(tool.CodeArgumentsTruncated, "the arguments are cut off at %s, and nothing was guessed about the rest. "+
			"Send the whole call again, in smaller pieces if it is long.", p.place())
		return
	}
	p.refuse(tool.CodeInvalidJSON, "the arguments are not valid JSON: expected %s at %s (byte %d). Send one JSON object and nothing else.",
		what, p.place(), p.at)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *parser) peek() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *parser) document() any {
	if p.peek(); p.at == len(p.text) {
		return nil
	}
	p.skipFraming(true)
	v := p.value()
	for p.skipFraming(false); p.fault == nil && p.at < len(p.text); p.skipFraming(false) {
		first, ok := v.(object)
		if !ok || p.peek() != '{' {
			p.expected("the end of the text")
			break
		}
		switch next := p.value(); {
		case p.fault != nil:
		case equal(first, next):
			p.repair("repeated_object", "dropped a repeat of the same object")
		case len(first) == 0:
			p.repair("empty_object_first", "dropped an empty object before the arguments")
			v = next
		default:
			p.refuse(tool.CodeAmbiguousArguments, "the arguments hold several different objects. Make one call for each.")
		}
	}
	if p.bare && p.drive {
		p.ambiguousEscape()
	}
	return v
}

// skipFraming skips what may stand around a value: code fences, control tokens and a byte order mark.
func (p *parser) skipFraming(before bool) {
	for p.fault == nil {
		c := p.peek()
		rest := p.text[p.at:]
		switch n := spelling.Token(rest); {
		case n > 0:
			p.repair("leaked_token", "dropped a control token outside the arguments")
			p.at += n
		case c == '`':
			p.repair("code_fence", "removed a code fence")
			rest = strings.TrimLeft(rest, "`")
			// A word is the fence's language only if a value follows it.
			if after := strings.TrimLeft(rest, languageCharacters); before && !strings.HasPrefix(rest, "null") || strings.HasPrefix(strings.TrimSpace(after), "{") {
				rest = after
			}
			p.at = len(p.text) - len(rest)
		case p.at == 0 && strings.HasPrefix(rest, "\uFEFF"):
			p.repair("byte_order_mark", "removed a byte order mark")
			p.at += len("\uFEFF")
		default:
			return
		}
	}
}

const languageCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ5_"

func (p *parser) value() any {
	switch c := p.peek(); {
	case c == '"' || c == '\'' || p.atDelimiter():
		return p.string()
	case c == '-' || isDigit(c):
		return p.number()
	case c != '{' && c != '[' && c != '(':
		return p.literal()
	case len(p.path) >= tool.MaxArgumentDepth:
		p.tooDeep()
		return nil
	case c == '{':
		return p.object()
	case c == '[':
		return p.array(']')
	}
	p.repair("python_literal", pythonDetail)
	return p.array(')')
}

func (r *reading) tooDeep() {
	r.refuse(tool.CodeArgumentsTooDeep, "the arguments are nested deeper than the limit of %d levels.", tool.MaxArgumentDepth)
}

const pythonDetail = "read Python syntax as JSON"

func (p *parser) literal() any {
	start := p.at
	word := p.word()
	switch word {
	case "True", "False", "None":
		p.repair("python_literal", pythonDetail)
	case "true", "false", "null":
	default:
		if p.at < len(p.text) || len(p.path) == 0 {
			p.at = start
		}
		p.expected("a value")
		return nil
	}
	if word == "null" || word == "None" {
		return nil
	}
	return word == "true" || word == "True"
}

func (p *parser) word() string {
	start := p.at
	for ; p.at < len(p.text); p.at++ {
		c := p.text[p.at]
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && !isDigit(c) && c != '_' && c != '-' && c != '$' {
			break
		}
	}
	return p.text[start:p.at]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (p *parser) number() any {
	n, ok := scanNumber(p.text[p.at:])
	literal := p.text[p.at : p.at+n]
	p.at += n
	switch {
	case !ok:
		p.expected("a digit")
	case !numberInBounds(literal):
		p.refuse(tool.CodeNumberTooLarge, "the number at %s has more than %d characters or an exponent beyond %[2]d.", p.place(), maxNumber)
	}
	return json.Number(literal)
}

// scanNumber returns how much of s reads as a JSON number, and whether that much is a whole one.
func scanNumber(s string) (n int, ok bool) {
	skip := func(set string) bool {
		if n < len(s) && strings.IndexByte(set, s[n]) >= 0 {
			n++
			return true
		}
		return false
	}
	digits := func() bool {
		start := n
		for n < len(s) && isDigit(s[n]) {
			n++
		}
		return n > start
	}
	skip("-")
	ok = skip("0") || digits()
	if ok && skip(".") {
		ok = digits()
	}
	if ok && skip("eE") {
		skip("+-")
		ok = digits()
	}
	return n, ok
}

func numberInBounds(literal string) bool {
	if len(literal) > maxNumber {
		return false
	}
	i := strings.IndexAny(literal, "eE")
	if i < 0 {
		return true
	}
	exponent, err := strconv.Atoi(literal[i+1:])
	return err == nil && -maxNumber <= exponent && exponent <= maxNumber
}

// more reads what follows an element, and reports whether another one comes.
func (p *parser) more(end byte) bool {
	switch c := p.peek(); {
	case p.fault != nil:
		return false
	case c == ',':
		if p.at++; p.peek() != end {
			return true
		}
		p.repair("trailing_comma", "removed a trailing comma")
	case c != end:
		p.expected("a comma or " + strconv.Quote(string(end)))
		return false
	}
	p.at++
	return false
}

func (p *parser) array(end byte) any {
	items := []any{}
	if p.at++; p.peek() == end {
		p.at++
		return items
	}
	for more := true; more; more = p.more(end) {
		p.enterItem(len(items))
		items = append(items, p.value())
		p.leave()
		if end == ')' && len(items) == 1 && p.peek() == ')' {
			p.expected("a comma") // (1) is no tuple.
		}
	}
	return items
}

func (p *parser) object() any {
	if p.at++; p.peek() == '}' {
		p.at++
		return object{}
	}
	const few = 16
	members := make(object, 0, 4)
	var later map[string]bool // the keys after the first few
	for more := true; more; more = p.more('}') {
		key := p.key()
		p.enterKey(key)
		if members[:min(len(members), few)].index(key) >= 0 || later[key] {
			p.refuse(tool.CodeAmbiguousArguments, "the key at %s stands twice. Send it once.", p.place())
		}
		if len(members) == few {
			later = map[string]bool{}
		}
		if later != nil {
			later[key] = true
		}
		if p.fault == nil {
			members = append(members, member{key, p.value()})
		}
		p.leave()
	}
	return members
}

// key reads a key and its colon.
func (p *parser) key() (key string) {
	if c := p.peek(); c == '"' || c == '\'' || p.atDelimiter() {
		key = p.string()
	} else if key = p.word(); key == "" {
		p.expected("a key in double quotes")
	} else {
		p.repair("unquoted_key", "put a key in quotes")
	}
	if p.peek() != ':' {
		p.expected("a colon")
		return key
	}
	p.at++
	return key
}
