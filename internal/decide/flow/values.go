package flow

import (
	"html"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// MaxValues is the most values of one call that are looked up. A call with more asks.
const MaxValues = 256

// Values lists what must be vouched for in a call's arguments: each value under a destination, and
// each link in the rest.
func Values(arguments []byte, destinations []string) []string {
	return valuesOf(arguments, destinations, func() bool { return false })
}

// valuesOf leaves values out once stopped holds.
func valuesOf(arguments []byte, destinations []string, stopped func() bool) (values []string) {
	seen := map[string]bool{}
	add := func(value string) {
		if value = strings.TrimSpace(value); value != "" && !seen[value] && len(values) <= MaxValues {
			seen[value], values = true, append(values, value)
		}
	}
	eachText(string(arguments), func(path, text string, isKey bool) {
		isDestination := func(d string) bool {
			if isKey {
				return within(path, d) && !fieldName.MatchString(text) // As in {"to": {"ann@example.com": "Ann"}}.
			}
			// A tool may take "ann@example.com" in place of {"mail": "ann@example.com"}.
			return within(path, d) || within(d, path)
		}
		if slices.ContainsFunc(destinations, isDestination) {
			add(text)
			return
		}
		for _, link := range links(text, func() bool { return len(values) > MaxValues || stopped() }) {
			add(link)
		}
	})
	return values
}

// within reports whether a dotted path is the other, or lies under it.
func within(path, other string) bool {
	return strings.HasPrefix(strings.ToLower(path)+".", strings.ToLower(other)+".")
}

// fieldName matches a key that names a part of a destination, and is none itself.
var fieldName = regexp.MustCompile(`^[A-Za-z_][A-Za-z_-]*\d?$`)

// maxPath is how much of a dotted path is kept, so that a long key costs nothing for each value under it.
const maxPath = 512

// eachText visits the keys, strings, numbers and each true of JSON text in order, each with the dotted
// path of keys that leads to it. It reports whether the text was JSON.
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
				walk(text.Head(strings.TrimPrefix(path+"."+text.Head(key, maxPath), "."), maxPath))
			}
			_, _ = decoder.ReadToken()
		case '[':
			for decoder.PeekKind() != ']' {
				walk(path)
			}
			_, _ = decoder.ReadToken()
		case '"', '0', 't':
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
	host + `(?:` + commonEndings + `)\b(?:\.\p{L}+)*`,
}, "|"))

// commonEndings are the top-level domains that make a bare name a link. Those that also end the names of
// files, such as md, py and sh, are left out.
const commonEndings = `com|net|org|edu|gov|io|co|info|biz|xyz|dev|app|ai|me|tv|gg|ly|online|site|top|club|shop|store|tech|cloud|icu|` +
	`ar|au|br|ca|ch|cn|cz|de|dk|es|eu|fi|fr|hk|ie|ir|jp|kr|mx|nl|nz|pt|ro|ru|se|sg|su|tk|tr|tw|ua|uk|us|vn|za`

// targetPattern finds a target in Markdown or HTML that starts with a host, in any way that a browser reads.
var targetPattern = regexp.MustCompile(`(?i)(?:\]\(|\]:|\b(?:href|src)\s*=)\s*["'<]?\s*([/\\]{2}` + linkRest + `+)`)

// unglue parts Markdown's links from their labels and from each other.
var unglue = strings.NewReplacer("](", " ](", ")[", ") [", ")![", ") ![")

// A word that is longer, or has more links and addresses, counts as one link. Each match may cost a pass over the word.
const (
	maxWordBytes = 8 << 10
	maxWordLinks = 32
)

func links(text string, stopped func() bool) (found []string) {
	if !strings.ContainsAny(text, `.:&/\`) {
		return nil
	}
	// A browser reads "https&#58;" as "https:". What only looks like an entity, as in "?a=1&copy=2", stays.
	text = unglue.Replace(entity.ReplaceAllStringFunc(text, html.UnescapeString))
	trim := func(link string) string { return strings.TrimRight(link, `.,;:!?)]'*`+"`") }
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\f\r<>\"", r) }) {
		if !strings.ContainsAny(word, ".:") {
			continue
		}
		if stopped() {
			return found
		}
		var matches [][]string
		if len(word) <= maxWordBytes {
			matches = linkPattern.FindAllStringSubmatch(word, maxWordLinks)
		}
		if len(matches) == maxWordLinks || len(word) > maxWordBytes && (strings.Contains(word, ".") || schemePattern.MatchString(word)) {
			found = append(found, word)
			continue
		}
		for _, match := range matches {
			if match[1] == "" {
				found = append(found, trim(match[0]))
			}
		}
	}
	for _, match := range targetPattern.FindAllStringSubmatch(text, -1) {
		found = append(found, trim(match[1]))
	}
	return found
}

var schemePattern = regexp.MustCompile(`(?i)://|(?:https?|mailto|javascript):`)

var entity = regexp.MustCompile(`&#\w+;?|&\w+;`)

var (
	// fetchable matches a URL of the network, and addressName the name of an argument that takes one, or a host.
	fetchable   = regexp.MustCompile(`(?i)(?:https?|wss?|s?ftps?|ssh|git):[/\\]+[^\s/\\]`)
	addressName = regexp.MustCompile(`(?i)(?:url|uri|link|href|host|hostname|domain|endpoint|website)s?$`)
)

// Given returns the call with what its arguments show. A read of which nobody has said where it sends anything has
// the addresses that it is given as its destinations, since fetching one can carry data out.
func (c Call) Given(arguments []byte) Call {
	if c.MayWrite || c.Sandboxed || c.Destinations != nil {
		return c
	}
	c.Destinations = []string{}
	eachText(string(arguments), func(path, text string, isKey bool) {
		isAddress := !isKey && strings.Contains(text, ".") && !strings.HasPrefix(text, "file:") && addressName.MatchString(path)
		if isAddress && len(c.Destinations) <= MaxValues && !slices.Contains(c.Destinations, path) {
			c.Destinations = append(c.Destinations, path)
		}
		c.fetches = c.fetches || strings.Contains(text, ":") && fetchable.MatchString(text)
	})
	return c
}
