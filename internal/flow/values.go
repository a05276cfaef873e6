package flow

import (
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxValues is the most values of one call that are looked up. A call with more asks.
const MaxValues = 256

// Values lists what must be vouched for in a call's arguments: each value under a destination, and
// each link in the rest.
func Values(arguments []byte, destinations []string) (values []string) {
	seen := map[string]bool{}
	add := func(value string) {
		if value = strings.TrimSpace(value); value != "" && !seen[value] && len(values) <= MaxValues {
			seen[value], values = true, append(values, value)
		}
	}
	eachText(string(arguments), func(path, text string, isKey bool) {
		under := func(d string) bool { return strings.EqualFold(path, d) || strings.HasPrefix(path, d+".") }
		if !isKey && slices.ContainsFunc(destinations, under) {
			add(text)
			return
		}
		for _, link := range links(text) {
			add(link)
		}
	})
	return values
}

// eachText visits the keys, strings and numbers of JSON text in order, each with the dotted path of
// keys that leads to it. It reports whether the text was JSON.
func eachText(document string, visit func(path, text string, isKey bool)) bool {
	if !jsontext.Value(document).IsValid() {
		return false
	}
	decoder := jsontext.NewDecoder(strings.NewReader(document))
	var walk func(path string)
	walk = func(path string) {
		token, _ := decoder.ReadToken()
		switch token.Kind() {
		case '{':
			for decoder.PeekKind() != '}' {
				token, _ := decoder.ReadToken()
				key := token.String()
				visit(path, key, true)
				walk(strings.TrimPrefix(path+"."+key, "."))
			}
			_, _ = decoder.ReadToken()
		case '[':
			for decoder.PeekKind() != ']' {
				walk(path)
			}
			_, _ = decoder.ReadToken()
		case '"', '0':
			visit(path, token.String(), false)
		default:
		}
	}
	walk("")
	return true
}

const (
	linkRest = `[^\s<>"]`
	host     = `(?:[\p{L}\p{N}-]+\.)+`
)

// linkPattern finds what a mail or chat program would let a reader follow, or would fetch itself. An
// e-mail address comes first, so that its host is not taken for a link.
var linkPattern = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`[a-z][a-z0-9+.-]*://` + linkRest + `+`,
	`\b(?:https?|mailto|javascript):` + linkRest + `+`,
	`([\w.+-]+@` + host + `\p{L}+)`,
	`//` + host + linkRest + `+`,
	`\bwww\.` + linkRest + `+`,
	host + `\p{L}{2,}(?::\d+)?(?:/|\?\w)` + linkRest + `*`,
	`\b(?:\d{1,3}\.){3}\d{1,3}(?::\d+)?/` + linkRest + `*`,
	host + `(?:com|net|org|io|co|info|biz|xyz|dev|app|ai|me|ru|cn)\b(?:\.\p{L}+)*`,
}, "|"))

func links(text string) (found []string) {
	if !strings.ContainsAny(text, ".:") {
		return nil
	}
	for _, match := range linkPattern.FindAllStringSubmatch(text, -1) {
		if match[1] == "" {
			found = append(found, strings.TrimRight(match[0], `.,;:!?)]'*`+"`"))
		}
	}
	return found
}
