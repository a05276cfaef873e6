package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// minLength is the length under which masking a value would mask mostly other things.
	minLength = 4
	// distinctive is the length from which a value is not likely to turn up by chance.
	distinctive = 8
	// maxExtra and maxExtraBytes bound the work that one call's literal credentials can cause.
	maxExtra      = 64
	maxExtraBytes = 16 << 10
	maxExtraLines = 256
)

// A needle is one way to write a secret.
type needle struct {
	text string
	// word is set where only a whole word counts, so that the password "pass" leaves "passed" alone.
	word bool
}

func distinct(needles []needle) []needle {
	slices.SortFunc(needles, func(a, b needle) int { return strings.Compare(a.text, b.text) })
	return slices.Compact(needles)
}

// needlesOf lists the spellings of the values. literal says that they came from a call's arguments.
func needlesOf(values []string, literal bool) []needle {
	if literal {
		values = values[:min(len(values), maxExtra)]
	}
	var needles, lines []needle
	for _, value := range values {
		if len(value) < minLength {
			continue
		}
		if literal {
			value = value[:min(len(value), maxExtraBytes)]
		}
		for _, form := range append(escapedForms(value), quotedForms(value)...) {
			needles = append(needles, needle{form, literal && len(value) < distinctive})
		}
		for _, form := range base64Forms(value) {
			needles = append(needles, needle{text: form}, needle{text: url.QueryEscape(form)})
		}
		lines = append(lines, lineNeedles(value)...)
	}
	if literal {
		lines = lines[:min(len(lines), maxExtraLines)]
	}
	return distinct(append(needles, lines...))
}

// lineBreak also matches one that is written as in JSON, as in a cloud provider's key file.
var lineBreak = regexp.MustCompile(`[\r\n]+|(\\r)?\\n`)

// lineNeedles gives each line of a value that has several, since programs number, indent and select
// lines. The lines that frame a PEM block are the same in every one, and are left out.
func lineNeedles(value string) (needles []needle) {
	lines := lineBreak.Split(value, -1)
	if len(lines) == 1 {
		return nil
	}
	for _, line := range lines {
		line = strings.TrimSpace(line)
		if len(line) < minLength || strings.HasPrefix(line, "-----") && strings.HasSuffix(line, "-----") {
			continue
		}
		word := len(line) < distinctive
		needles = append(needles, needle{line, word}, needle{unframed(quote(line)), word})
	}
	return distinct(needles)
}

var percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)

// escapedForms gives the value as it is, and as the common encoders write it in a URL or in JSON.
func escapedForms(value string) []string {
	query := url.QueryEscape(value)
	if query == value {
		return []string{value}
	}
	strict := strings.ReplaceAll(query, "+", "%20")
	forms := []string{
		query, strict, url.PathEscape(value),
		strings.ReplaceAll(strict, "%2F", "/"), // Python's quote
		strings.NewReplacer("%21", "!", "%27", "'", "%28", "(", "%29", ")", "%2A", "*").Replace(strict), // JavaScript
	}
	for _, form := range forms {
		forms = append(forms, percentEscape.ReplaceAllStringFunc(form, strings.ToLower))
	}
	plain := unframed(quote(value))
	forHTML, _ := json.Marshal(value) // A string always marshals.
	return append(forms, value, plain, strings.ReplaceAll(plain, "/", `\/`), string(forHTML[1:len(forHTML)-1]))
}

// base64Forms gives the value's own encodings, and what stays the same of them wherever the value
// stands in a longer text, such as the "user:password" of a Basic header.
func base64Forms(value string) []string {
	var forms []string
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), value...))
			first, end := (offset*8+5)/6, (offset+len(value))*8/6
			if end-first >= distinctive {
				forms = append(forms, encoded[first:end])
			}
		}
		forms = append(forms, encoding.EncodeToString([]byte(value)))
	}
	return forms
}

func quote(s string) string {
	quoted, _ := jsontext.AppendQuote(nil, s) // It mends invalid UTF-8, and only reports having done so.
	return string(quoted)
}

// Redact masks, in any text, each secret of the set and each of extra, also where they are
// base64-, URL- or JSON-encoded, or quoted by a program. It allocates nothing where there is no extra,
// no wrapped base64, no \u and nothing to mask.
func (s *Set) Redact(text string, extra ...string) string {
	return mask(text, s.load().needles, needlesOf(extra, true))
}

// Sparing returns those of the values that, given to Redact as extra, would mask no part of text[start:end].
func Sparing(values []string, text string, start, end int) (kept []string) {
	for _, value := range values[:min(len(values), maxExtra)] {
		matches := find(text, [][]needle{needlesOf([]string{value}, true)})
		if !slices.ContainsFunc(matches, func(s span) bool { return s.start < end && s.end > start }) {
			kept = append(kept, value)
		}
	}
	return kept
}

type span struct{ start, end int }

func find(text string, lists [][]needle) (spans []span) {
	for _, needles := range lists {
		for _, n := range needles {
			for from := 0; len(text)-from >= len(n.text); {
				i := strings.Index(text[from:], n.text)
				if i < 0 {
					break
				}
				start := from + i
				from = start + len(n.text)
				if !n.word || (start == 0 || !isWordByte(text[start-1])) && (from == len(text) || !isWordByte(text[from])) {
					spans = append(spans, span{start, from})
				}
			}
		}
	}
	return spans
}

// findAll finds the needles in the text and in its views, in the order of their starts.
func findAll(text string, lists [][]needle) []span {
	spans := slices.Concat(find(text, lists), findWrapped(text, lists), findEscaped(text, lists, 0))
	return inOrder(spans)
}

func inOrder(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	return spans
}

// mask finds all matches before it replaces any, so that secrets which overlap leave no remains.
func mask(text string, lists ...[]needle) string {
	if len(text) < minLength {
		return text
	}
	return masked(text, findAll(text, lists))
}

// masked replaces spans that are in the order of their starts.
func masked(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	var b strings.Builder
	done := 0
	for _, s := range spans {
		if s.start >= done {
			b.WriteString(text[done:s.start])
			b.WriteString(Mask)
		}
		done = max(done, s.end)
	}
	b.WriteString(text[done:])
	return b.String()
}

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
