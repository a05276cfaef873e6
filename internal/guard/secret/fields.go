package secret

import (
	"regexp"
	"slices"
	"strings"
)

// A field's name says how much its value must look like a credential to be taken for one.
type naming int

const (
	otherName naming = iota
	// keyName is "key", which names an entry as often.
	keyName
	// hintName is one such as "auth" or STRIPE_KEY, whose value must be long and random.
	hintName
	// tokenName is one such as "token", which may also be a currency's or a model's.
	tokenName
	credentialName
)

// tokenOwners are the words before "token" that make it a credential. Any other, as in page_token, sync_token or
// upload_token, is taken for a value that the next call needs.
var tokenOwners = []string{"", "id", "bot", "app", "user", "admin", "oauth", "jwt", "service", "deploy", "personal", "github", "gh", "gitlab", "slack", "npm", "vault", "discord", "telegram"}

var pagingWords = []string{"page", "paging", "pagination", "next", "cursor", "continuation"}

// verdicts are what a form or a schema says of a field such as "password".
var verdicts = []string{"required", "optional", "incorrect", "mismatch", "disabled", "redacted"}

// plainKeys are the words that make a variable such as CACHE_KEY no credential.
var plainKeys = regexp.MustCompile(`PUB|IDEMPOTENCY|CACHE|GPG|HOST|SITE|OBJECT|S3|PARTITION|PRIMARY|SORT|ROUTING|PROJECT|STORAGE`)

func isPaging(lower string) bool {
	return slices.ContainsFunc(pagingWords, func(word string) bool { return strings.Contains(lower, word) })
}

func namingOf(name string) naming {
	// Most names are ruled out by their last two letters.
	if len(name) < 3 || !slices.Contains([]string{"en", "et", "ey", "rd", "wd", "se", "on", "ss", "th", "wt", "ng"}, strings.ToLower(name[len(name)-2:])) {
		return otherName
	}
	lower := strings.ToLower(name)
	owner, isToken := strings.CutSuffix(lower, "token")
	switch {
	case lower == "x-amz-security-token": // A signed link is handed out to be followed.
		return otherName
	case endsAsCredential(name):
		return credentialName
	case isToken && (slices.Contains(tokenOwners, strings.Trim(owner, "_-")) || strings.HasSuffix(name, "_TOKEN") && !isPaging(lower)),
		strings.HasSuffix(lower, "secret"), lower == "accountkey", lower == "pwd", strings.HasSuffix(name, "_PASS"), name == "SecretString":
		return tokenName
	case slices.Contains([]string{"auth", "_auth", "jwt", "x-auth-key", "secret_key_base"}, lower), strings.HasSuffix(name, "_KEY") && !plainKeys.MatchString(name):
		return hintName
	case lower == "key":
		return keyName
	}
	return otherName
}

// maxLead is how much of the text before a value is looked at.
const maxLead = 80

// pairName matches the name in {"name": "DB_PASSWORD", "value": …}, and its like in YAML and XML.
var pairName = regexp.MustCompile(`(?i)(?:name|key)["'\\]*[:=][\s"'\\]*[\w.-]+[\s"'\\,]+$`)

// flag finds the value in --name value.
func (s *scanner) flag(at int) int {
	if !s.startsWord(at) {
		return at
	}
	if end := s.run(at, at, isTokenByte); strings.HasPrefix(s.text[end:], " ") {
		return s.named(end)
	}
	return at
}

// named finds the value in name=value, name: value, "name": "value", name => value or <name>value. It gives the last place
// that needs no further look.
func (s *scanner) named(separator int) int {
	before := strings.TrimRight(s.text[max(separator-maxLead, 0):separator], " \t")
	bare := strings.TrimRight(before, `"'\`)
	name := nameBefore(bare)
	lead := bare[:len(bare)-len(name)]
	if rest, escaped := strings.CutPrefix(name, "u0026"); escaped {
		lead, name = "&", rest
	} else if strings.HasSuffix(lead, `\`) && name != "" {
		lead, name = " ", name[1:]
	}
	if strings.EqualFold(name, "value") {
		if paired := nameBefore(strings.TrimRight(lead, " \t\r\n\"'\\,")); namingOf(paired) != otherName && pairName.MatchString(lead) {
			name = paired
		}
	}
	naming := namingOf(name)
	if naming == otherName || s.text[separator] == '>' && !strings.HasSuffix(lead, "<") {
		return separator
	}
	if strings.HasPrefix(s.text[separator:], "=>") || strings.HasPrefix(s.text[separator:], ":=") {
		separator++
	}
	spaced := s.run(separator+1, len(s.text), func(c byte) bool { return c == ' ' || c == '\t' })
	start := spaced + len(s.text[spaced:]) - len(strings.TrimLeft(s.text[spaced:], `"'\`))
	quoted := start > spaced && s.text[start-1] != '\\'
	if !quoted && start > spaced {
		return separator
	}
	end := s.run(start, start, isValueByte)
	hasScheme := end < len(s.text) && s.text[end] == ' ' && slices.Contains([]string{"bearer", "basic", "token", "apikey", "bot"}, strings.ToLower(s.text[start:end]))
	if hasScheme {
		start = end + 1
		end = s.run(start, start, isValueByte)
	}
	value, next := s.text[start:end], s.text[end:min(end+1, len(s.text))]
	tight := s.text[separator] == '=' && start == separator+1
	var is bool
	switch {
	case isPlaceholder(value) || strings.Contains(value, "://") || next == "(" || next == "[":
	case s.text[separator] == ':' && start == separator+1 && strings.HasSuffix(lead, ":"): // A part of a name, as in an ARN.
	case tight && (strings.HasSuffix(lead, "?") || strings.HasSuffix(lead, "&")):
		is = naming == credentialName || len(value) >= 20 && looksRandom(value) || naming == tokenName && isToken(value)
	case naming == keyName, naming == tokenName && inPaging(lead):
	case hasScheme:
		is = len(value) >= distinctive && looksRandom(value)
	case naming == hintName:
		is = len(value) >= 20 && hasDigit(value) && looksRandom(value) && !isName(value) && !strings.HasPrefix(value, "0x")
	case tight && naming == credentialName && name == strings.ToUpper(name) && len(value) > distinctive && !isName(value):
		is = true // In an environment even a plain word is one.
	case s.text[separator] == ' ', s.text[separator] == '>' && strings.HasSuffix(lead, "<"):
		is = looksRandom(value) && isToken(value) && !isName(value) && value[0] != '-' && (s.text[separator] == ' ' || next == "<")
	case tight && next != "," && next != ")" && inDSN(lead):
		is = true
	case quoted && naming == credentialName && before != bare && len(value) >= distinctive && next != " " && !isName(value):
		is = !slices.Contains(verdicts, value) // In JSON even a plain word is one.
	case quoted:
		is = next != " " && !isName(value) && (isToken(value) || naming == credentialName && len(value) >= 6 && looksRandom(value))
	default: // It may be a program's variable or type, or a number in JSON.
		is = before == bare && !isName(value) && looksRandom(value) && isToken(value) && (tight || len(value) >= 16 || next == "" || next[0] < ' ')
	}
	if is {
		s.add(start, end)
	}
	if is || len(value) > 256 {
		return end - 1
	}
	return separator
}

// isToken leaves out short words, a currency's address, and the id of a payment card.
func isToken(value string) bool {
	card := strings.HasPrefix(value, "tok_") && strings.Count(value, "_") == 1 && len(value) == 28
	return (len(value) >= distinctive && hasDigit(value) || len(value) >= 16) && !strings.HasPrefix(value, "0x") && !card
}

// isName reports whether a value reads as the name of a variable or header, or as a path to one.
func isName(value string) bool {
	isBase64 := len(value) >= 40 && strings.Count(value, "/") < 4 && !strings.ContainsAny(value, "._-")
	if value[0] == '*' || value[0] == '/' && !isBase64 || strings.HasPrefix(value, "./") {
		return true
	}
	if slices.ContainsFunc([]string{"Key", "Token", "Secret", "Password"}, func(word string) bool { return strings.HasSuffix(value, word) }) {
		return true
	}
	if !hasDigit(value) {
		return !looksRandom(value) && (value != strings.ToLower(value) || strings.ContainsAny(value, "._"))
	}
	parts := strings.Split(value, ".")
	return len(parts) > 1 && !slices.ContainsFunc(parts, func(part string) bool { return len(part) >= 16 && hasDigit(part) }) && !strings.ContainsAny(value, "-!#@")
}

// inPaging reports whether the object that has just opened is about pages, as in "next": {"token": …}.
func inPaging(lead string) bool {
	outer, inner, ok := cutLast(lead, "{")
	return ok && !strings.Contains(inner, "}") && isPaging(strings.ToLower(nameBefore(strings.TrimRight(outer, ": \t\r\n"))))
}

func cutLast(s, separator string) (before, after string, found bool) {
	i := strings.LastIndex(s, separator)
	if i < 0 {
		return s, "", false
	}
	return s[:i], s[i+len(separator):], true
}

// inDSN reports whether the fields before are those of a connection string.
func inDSN(lead string) bool {
	lead = strings.ToLower(lead[strings.LastIndexAny(lead, "\n,(")+1:])
	return slices.ContainsFunc([]string{"host=", "server=", "dbname=", "user=", "uid=", "user id=", "database=", "data source="}, func(field string) bool { return strings.Contains(lead, field) })
}
