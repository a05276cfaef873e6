package secret

import (
	"regexp"
	"slices"
	"strings"
)

// The patterns find credentials that nobody has named, by their form or their place. A match has no space, quote or
// operator of a shell in it, so that a model cannot hide a command from an approver by dressing it as a credential.

// maxValue is the length past which a value is not waited for to its end.
const maxValue = 16 << 10

// issued has the prefixes that services give their credentials, by first letter, each with the least length of the rest.
var issued = func() (byLetter [256][]prefix) {
	for text, rest := range map[string]int{
		"ghp_": 20, "gho_": 20, "ghu_": 20, "ghs_": 20, "ghr_": 20, "github_pat_": 20, "glpat-": 20, "gldt-": 20, "glrt-": 20,
		"xoxb-": 20, "xoxp-": 20, "xoxa-": 20, "xoxr-": 20, "xapp-": 20, "sk_live_": 16, "sk_test_": 16, "rk_live_": 16, "whsec_": 24,
		"sk-": 32, "AIza": 35, "GOCSPX-": 20, "ya29.": 30, "npm_": 36, "pypi-": 50, "hf_": 30, "shpat_": 32, "dop_v1_": 40, "hvs.": 24,
		"dckr_pat_": 20, "lin_api_": 30, "AGE-SECRET-KEY-": 40, "gsk_": 40, "xai-": 60, "pplx-": 40, "r8_": 36, "dapi": 32, "ATATT3": 100,
		"sbp_": 40, "glsa_": 40, "ntn_": 40, "xoxc-": 20, "xoxd-": 20,
		// These begin a private key in base64, as Kubernetes keeps one.
		"LS0tLS1CRUdJTiBQUklWQVRFIEtF": 100, "LS0tLS1CRUdJTiBSU0EgUFJJVkFU": 100, "LS0tLS1CRUdJTiBFQyBQUklWQVRF": 100,
	} {
		byLetter[text[0]] = append(byLetter[text[0]], prefix{text, rest})
	}
	return byLetter
}()

type prefix struct {
	text string
	rest int
}

// mayStart has the bytes at which scan looks closer.
var mayStart = func() (set [256]bool) {
	for c := range set {
		set[c] = issued[c] != nil || strings.IndexByte(":=>@-eBb", byte(c)) >= 0
	}
	return set
}()

// A scanner finds the patterns in one text.
type scanner struct {
	text  string
	found []span
	// open is the first place from which more text could change what is found.
	open int
}

// scan leaves out the patterns of byWords for an approver.
func scan(text string, forApprover bool) scanner {
	s := scanner{text: text, open: len(text)}
	for at := 0; at < len(text); at++ {
		if !mayStart[text[at]] {
			continue
		}
		if !forApprover {
			s.byWords(at)
		}
		switch c := text[at]; {
		case c == ':' && (strings.HasPrefix(text[at:], "://") || strings.HasPrefix(text[at:], `:\/\/`)):
			s.url(at)
		case c == ':' || c == '=' || c == '>':
			at = max(at, s.named(at))
		case c == '@':
			s.mysql(at)
		case c == '-' && (at == 0 || text[at-1] != '-') && (at+1 == len(text) || text[at+1] == '-'):
			at = max(at, s.privateKey(at), s.flag(at))
		case c == 'e' && mayStartWith(text[at:], "eyJ") && s.startsWord(at):
			at = max(at, s.jwt(at))
		case issued[c] != nil && s.startsWord(at):
			at = max(at, s.prefixed(at))
		}
	}
	return s
}

// variable matches one of a shell's own or of the environment. Its value, as that of $IFS, can end a word and begin the next.
var variable = regexp.MustCompile(`\$(_|[A-Z][A-Z0-9_]{2,})\b`)

// add ends a match before a variable, so that "a$IFS-delete" hides no option.
func (s *scanner) add(start, end int) {
	if at := variable.FindStringIndex(s.text[start:end]); at != nil {
		end = start + at[0]
	}
	if start < end {
		s.found = append(s.found, span{start, end})
	}
}

// run gives the end of the bytes from start on that fit. If that is the text's, what stands from undecided on is open.
func (s *scanner) run(start, undecided int, fits func(byte) bool) int {
	end := start
	for end < len(s.text) && fits(s.text[end]) {
		end++
	}
	if end == len(s.text) && end-undecided < maxValue {
		s.open = min(s.open, undecided)
	}
	return end
}

// mayStartWith also holds for a text that ends within the prefix, since more of it may come.
func mayStartWith(text, prefix string) bool {
	return strings.HasPrefix(text, prefix[:min(len(prefix), len(text))])
}

// startsWord also holds after an escape such as \n.
func (s *scanner) startsWord(at int) bool {
	return at == 0 || !isTokenByte(s.text[at-1]) || at > 1 && s.text[at-2] == '\\'
}

func isTokenByte(c byte) bool { return isWordByte(c) || c == '-' }

func isBase64Byte(c byte) bool { return isWordByte(c) && c != '_' || c == '+' || c == '/' || c == '=' }

func isValueByte(c byte) bool { return c > ' ' && strings.IndexByte("\"'`\\,;|&<>(){}[]", c) < 0 }

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

// looksRandom tells what a machine made from a name or a phrase.
func looksRandom(s string) bool {
	if hasDigit(s) {
		return strings.ContainsFunc(s, func(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' })
	}
	upper := 0
	for _, c := range []byte(s) {
		if 'A' <= c && c <= 'Z' {
			upper++
		}
	}
	return len(s) >= 20 && upper*3 > len(s) && upper*4 < 3*len(s)
}

// isPlaceholder reports whether a value only stands for a credential, as in a manual or a template.
func isPlaceholder(value string) bool {
	lower := strings.ToLower(value)
	return value == "" || strings.IndexByte("$%*", value[0]) >= 0 && !looksRandom(value) || value[0] == '$' && value == strings.ToUpper(value) ||
		strings.Trim(lower, "x*.…") == "" || strings.HasPrefix(lower, "your") || slices.Contains([]string{"password", "pass", "passwd", "pwd", "token"}, lower)
}

func (s *scanner) prefixed(at int) int {
	for _, p := range issued[s.text[at]] {
		if len(s.text)-at < len(p.text) && strings.HasPrefix(p.text, s.text[at:]) {
			s.open = min(s.open, at)
		}
		if strings.HasPrefix(s.text[at:], p.text) {
			start := at + len(p.text)
			end := s.run(start, at, isTokenByte)
			// A name such as npm_config_fetch_retry_maxtimeout has no long part.
			rest := s.text[start:end]
			if len(rest) >= p.rest && strings.Count(rest, "_")*8 < len(rest) && strings.Count(rest, "-")*7 < len(rest) && (looksRandom(rest) || p.rest < 30 && !isPlaceholder(rest)) {
				s.add(at, end)
			}
			return end - 1
		}
	}
	return at
}

// jwt finds a signed token, unless its place says that the next call needs it, as for a cursor or in a link.
func (s *scanner) jwt(at int) int {
	end := s.run(at, at, func(c byte) bool { return isTokenByte(c) || c == '.' })
	token, lead := strings.TrimRight(s.text[at:end], "."), s.text[max(at-maxLead, 0):at]
	if strings.Count(token, ".") != 2 || !strings.Contains(token, ".eyJ") || len(token)-strings.LastIndexByte(token, '.') < 20 {
		return at + len(token) - 1
	}
	field := strings.TrimRight(lead, ` "'\`)
	name := strings.ToLower(nameBefore(strings.TrimRight(field, ":=")))
	inLink := strings.HasSuffix(lead, "/") || strings.HasSuffix(lead, "?"+name+"=") || strings.HasSuffix(lead, "&"+name+"=")
	isValue := strings.HasSuffix(field, ":") || strings.HasSuffix(field, "=")
	if needed := inLink || isValue && (field != strings.TrimRight(lead, " ") || isPaging(name) || strings.HasSuffix(name, "token")); !needed {
		s.add(at, at+len(token))
	}
	return end - 1
}

var (
	// hookAddress matches what stands before the credential in the URLs that hold one in their path.
	hookAddress = regexp.MustCompile(`^(hooks\.slack\.com/services/\w+/\w+/|discord(app)?\.com/api/webhooks/\d+/|api\.telegram\.org/bot\d+:)`)
	// port matches what follows the colon of a host, and not of a user.
	port = regexp.MustCompile(`^(\d*|[$%*].*|(?i:port))$`)
)

// url finds the password of a URL, a token that stands in place of its user, and that of a webhook.
func (s *scanner) url(colon int) {
	start := colon + len("://")
	if s.text[colon+1] == '\\' {
		start += 2
	}
	end := s.run(start, start, func(c byte) bool { return isValueByte(c) && c != '/' && c != '?' && c != '#' })
	pathEnd := s.run(end, start, func(c byte) bool { return isValueByte(c) && c != ':' && c != '@' })
	if address := hookAddress.FindString(s.text[start:min(pathEnd+1, len(s.text))]); address != "" {
		from := start + len(address)
		if to := s.run(from, start, isTokenByte); to-from >= 20 && looksRandom(s.text[from:to]) {
			s.add(from, to)
		}
		return
	}
	at := strings.LastIndexByte(s.text[start:end], '@')
	// People leave a / ? or # in a password unescaped.
	if host, after, _ := strings.Cut(s.text[start:end], ":"); at < 0 && strings.HasPrefix(s.text[pathEnd:], "@") && host != "" && !port.MatchString(after) {
		at = pathEnd - start
	}
	if at < 0 {
		return
	}
	user, password, _ := strings.Cut(s.text[start:start+at], ":")
	if len(user) >= 20 && looksRandom(user) && !strings.ContainsAny(user, ".@%") && (len(password) <= 1 || password == "x-oauth-basic") {
		s.add(start, start+len(user))
	} else if !isPlaceholder(password) && password != user {
		s.add(start+len(user)+1, start+at)
	}
}

// mysql finds the password in user:password@tcp(host).
func (s *scanner) mysql(at int) {
	if !strings.HasPrefix(s.text[at:], "@tcp(") && !strings.HasPrefix(s.text[at:], "@unix(") {
		return
	}
	start := at
	for start > 0 && isValueByte(s.text[start-1]) {
		start--
	}
	if _, password, _ := strings.Cut(s.text[start:at], ":"); !isPlaceholder(password) && !strings.HasPrefix(password, "//") {
		s.add(at-len(password), at)
	}
}

var (
	// keyHeader matches the first line of a private key in PEM or of PGP.
	keyHeader = regexp.MustCompile(`^-+BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----`)
	// escaped matches what belongs to a backslash before it.
	escaped = regexp.MustCompile(`^(u[[:xdigit:]]{4}|.)`)
)

// privateKey finds each line of a key, also where the line breaks are escapes, and where other text stands between
// the lines: a key's headers, quotes, or the margin that diff, grep or cat -n adds.
func (s *scanner) privateKey(at int) int {
	const begin, shortestLine, widestGap = "BEGIN ", 40, 200
	line, _, _ := strings.Cut(s.text[at:min(at+64, len(s.text))], "\n")
	words := strings.TrimLeft(line, "-")
	if !strings.HasPrefix(words, begin) && !strings.HasPrefix(begin, words) {
		return at
	}
	header := keyHeader.FindString(line)
	if header == "" {
		if at+len(line) == len(s.text) {
			s.open = min(s.open, at)
		}
		return at
	}
	done, found := at+len(header), false
	for end := done; end < len(s.text) && end-done < widestGap; {
		start := s.run(end, at, func(c byte) bool { return !isBase64Byte(c) })
		if s.text[start-1] == '\\' {
			start += len(escaped.FindString(s.text[start:min(start+len("u0000"), len(s.text))]))
		}
		end = s.run(start, at, isBase64Byte)
		switch word := s.text[start:end]; {
		case start-done >= widestGap, (word == "END" || word == "BEGIN") && s.text[start-1] == '-':
			return done - 1
		case len(word) >= shortestLine && (found || looksRandom(word)):
			s.add(start, end)
			done, found = end, true
		case found && len(word) >= 4 && !strings.ContainsAny(s.text[done:start], ",;&|}") && s.endsKeyLine(end, at):
			s.add(start, end)
			return end - 1
		}
	}
	if len(s.text)-done < widestGap && len(s.text)-at < maxValue {
		s.open = min(s.open, at)
	}
	return done - 1
}

func (s *scanner) endsKeyLine(end, key int) bool {
	rest := s.text[s.run(end, key, func(c byte) bool { return c == ' ' || c == '-' }):]
	return rest == "" || strings.IndexByte("\r\n\\\"'", rest[0]) >= 0 || rest[0] == 'E' && s.text[len(s.text)-len(rest)-1] == '-'
}
