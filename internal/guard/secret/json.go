package secret

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// longKey is the length from which a JSON key is searched for a call's literal credentials. Shorter
// keys are left alone, or the password "body" would rename a field.
const longKey = 20

// RedactJSON is Masker.RedactJSON with only the operator's secrets.
func (s *Set) RedactJSON(text string) string {
	return redactJSON(text, s.load().needles, nil, false)
}

// redactJSON masks known everywhere, and literal inside strings. With byName it also masks the
// fields that are sure to hold credentials.
func redactJSON(text string, known, literal []needle, byName bool) string {
	if !byName && len(literal) == 0 && !strings.Contains(text, `\`) {
		return mask(text, known)
	}
	var (
		out         strings.Builder
		done        int
		key         string
		depth, auth int // auth is the depth of the "auth" object that the scan is in, or 0.
	)
	replace := func(start, end int, with string) {
		out.WriteString(text[done:start])
		out.WriteString(quote(with))
		done = end
	}
	hidden := func() bool {
		return byName && Classify(Field{Name: key, InAuth: auth > 0}) == Certain
	}
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '{':
			if depth++; auth == 0 && key == "auth" {
				auth = depth
			}
		case c == '}':
			if depth--; depth < auth {
				auth = 0
			}
			key = ""
		case c == ',':
			key = ""
		case c == '-' || '0' <= c && c <= '9':
			end := len(text) - len(strings.TrimLeft(text[i:], "+-.0123456789eE"))
			if hidden() {
				replace(i, end, Mask)
			}
			i = end - 1
		case c == '"':
			end := closing(text, i+1, `"`)
			if end == len(text) {
				return mask(text, known, literal) // It is not JSON after all.
			}
			value, escaped := unquote(text[i : end+1])
			isKey := strings.HasPrefix(strings.TrimLeft(text[end+1:], " \t\r\n"), ":")
			masked := value
			switch {
			case !isKey && value != "" && hidden():
				masked = Mask
			case len(literal) > 0 && (!isKey || len(value) >= longKey):
				masked = mask(value, known, literal)
			case escaped:
				masked = mask(value, known)
			}
			if masked != value {
				replace(i, end+1, masked)
			}
			if i = end; isKey {
				key = value
			}
		}
	}
	if done > 0 {
		text = out.String() + text[done:]
	}
	return mask(text, known)
}

// closing finds the mark that ends a string whose content starts at from, or returns len(text).
func closing(text string, from int, mark string) int {
	for at := from; ; at++ {
		i := strings.Index(text[at:], mark)
		if i < 0 {
			return len(text)
		}
		at += i
		if before := text[from:at]; (len(before)-len(strings.TrimRight(before, `\`)))%2 == 0 {
			return at
		}
	}
}

func unquote(quoted string) (value string, escaped bool) {
	if !strings.Contains(quoted, `\`) {
		return quoted[1 : len(quoted)-1], false
	}
	decoded, _ := jsontext.AppendUnquote(nil, quoted) // On bad UTF-8 it still gives the rest.
	return string(decoded), true
}
