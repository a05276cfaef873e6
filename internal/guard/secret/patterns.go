package secret

import (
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
		"dckr_pat_": 20, "lin_api_": 30, "AGE-SECRET-KEY-": 40,
	} {
		byLetter[text[0]] = append(byLetter[text[0]], prefix{text, rest})
	}
	return byLetter
}()

type prefix struct {
	text string
	rest int
}

// A scanner finds the patterns in one text.
type scanner struct {
	text  string
	found []span
	// open is the first place from which more text could change what is found.
	open int
}

func scan(text string) scanner {
	s := scanner{text: text, open: len(text)}
	for at := 0; at < len(text); at++ {
		switch c := text[at]; {
		case c == ':' && (strings.HasPrefix(text[at:], "://") || strings.HasPrefix(text[at:], `:\/\/`)):
			s.userinfo(at)
		case c == ':' || c == '=':
			at = max(at, s.named(at))
		case c == '@':
			s.mysql(at)
		case c == '-' && (at == 0 || text[at-1] != '-') && (at+1 == len(text) || text[at+1] == '-'):
			at = max(at, s.privateKey(at))
		case issued[c] != nil && s.startsWord(at):
			at = max(at, s.prefixed(at))
		}
	}
	return s
}

func (s *scanner) add(start, end int) { s.found = append(s.found, span{start, end}) }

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

// userinfo finds the password of a URL, and a token that stands in place of its user.
func (s *scanner) userinfo(colon int) {
	start := colon + len("://")
	if s.text[colon+1] == '\\' {
		start += 2
	}
	end := s.run(start, start, func(c byte) bool { return isValueByte(c) && c != '/' && c != '?' })
	at := strings.LastIndexByte(s.text[start:end], '@')
	if at < 0 {
		return
	}
	user, password, _ := strings.Cut(s.text[start:start+at], ":")
	if len(user) >= 20 && looksRandom(user) && !strings.ContainsAny(user, ".@%") && (password == "" || password == "x-oauth-basic") {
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

// privateKey finds each line of a key in PEM, also where the line breaks are escapes.
func (s *scanner) privateKey(at int) int {
	const begin, kind, shortestLine = "-----BEGIN ", "PRIVATE KEY-----", 40
	header, _, _ := strings.Cut(s.text[at:min(at+64, len(s.text))], "\n")
	i := strings.Index(header, kind)
	if !strings.HasPrefix(header, begin) || i < 0 {
		if at+len(header) == len(s.text) && (strings.HasPrefix(begin, header) || strings.HasPrefix(header, begin)) {
			s.open = min(s.open, at)
		}
		return at
	}
	end := at + i + len(kind)
	for lines := 0; ; lines++ {
		start := s.run(end, at, func(c byte) bool { return c <= ' ' || c == '\\' })
		for start < len(s.text) && s.text[start-1] == '\\' && (s.text[start] == 'n' || s.text[start] == 'r') {
			start = s.run(start+1, at, func(c byte) bool { return c <= ' ' || c == '\\' })
		}
		end = s.run(start, at, isBase64Byte)
		if end-start < shortestLine && (lines == 0 || end == start || (end-start)%2 != 0) {
			return start - 1
		}
		if s.add(start, end); end-start < shortestLine {
			return end - 1
		}
	}
}
