package secret

import (
	"regexp"
	"slices"
	"strings"
)

// These patterns know a credential only by the words before it. A model can put those words before any part of a
// command, as in `git push -o curl -u a:main`, so they are not applied to what an approver is shown.

// sessionLength is the least length of a token or a cookie that is taken for a credential. Shorter cookies are settings.
const sessionLength = 16

// byWords looks for those of the patterns that can start at a place.
func (s *scanner) byWords(at int) {
	switch c := s.text[at]; {
	case c == ':':
		s.cookieHeader(at)
	case c == '-' && at > 0 && s.text[at-1] == ' ':
		s.option(at)
	case c == 'B' || c == 'b':
		s.bearer(at)
	}
}

// bearer finds the token after the scheme, where no field's name stands before that.
func (s *scanner) bearer(at int) {
	const scheme = "Bearer "
	if !mayStartWith(s.text[at+1:], scheme[1:]) || !s.startsWord(at) {
		return
	}
	start := min(at+len(scheme), len(s.text))
	end := s.run(start, at, isValueByte)
	token := strings.TrimRight(s.text[start:end], ".:")
	isParameter := strings.Contains(strings.TrimRight(token, "="), "=")
	if isSessionValue(token) && !isName(token) && !isParameter {
		s.add(start, start+len(token))
	}
}

func isSessionValue(value string) bool {
	return len(value) >= sessionLength && looksRandom(value) && !isPlaceholder(value)
}

func (s *scanner) cookieHeader(colon int) {
	name := nameBefore(s.text[max(colon-maxLead, 0):colon])
	// An escape such as \n leaves its letter before the name.
	switch lower := strings.ToLower(name); {
	case strings.HasSuffix(lower, "set-cookie"):
		s.cookies(colon+1, colon, true)
	case strings.HasSuffix(lower, "cookie"):
		s.cookies(colon+1, colon, false)
	}
}

// cookies finds the values in a list of name=value. In Set-Cookie, only attributes follow the first. A token
// against forged requests is left, since the next call must repeat it in a header or a form.
func (s *scanner) cookies(from, undecided int, onlyFirst bool) {
	isOneOf := func(set string) func(byte) bool {
		return func(c byte) bool { return strings.IndexByte(set, c) >= 0 }
	}
	for more := true; more; {
		nameStart := s.run(from, undecided, isOneOf(` ;"'\[`))
		nameEnd := s.run(nameStart, undecided, func(c byte) bool { return isTokenByte(c) || c == '.' })
		if !strings.HasPrefix(s.text[nameEnd:], "=") {
			return
		}
		start := s.run(nameEnd+1, undecided, isOneOf(`"\`))
		end := s.run(start, undecided, func(c byte) bool { return isValueByte(c) || c == '|' || c == '[' || c == ']' })
		name, value := strings.ToLower(s.text[nameStart:nameEnd]), s.text[start:end]
		if isSessionValue(value) && !strings.Contains(name, "srf") {
			s.add(start, end)
		}
		from = s.run(end, undecided, isOneOf(`"\`))
		more = !onlyFirst && strings.HasPrefix(s.text[from:], ";")
	}
}

// A secretOption is one by which a program takes a credential on its command line.
type secretOption struct {
	// word is a quick test for program, which matches the command up to the option.
	word            string
	program, option *regexp.Regexp
	// find is given the place of the option and that of its value.
	find func(s *scanner, at, start int)
}

func optionOf(word, option string, find func(*scanner, int, int)) secretOption {
	program := `(?:^|[\s"'(;&|` + "`" + `]|bin/|\\n)` + word + `[\w-]* (?:[^;|\n]|\\\n)*$`
	return secretOption{word, regexp.MustCompile(program), regexp.MustCompile(`^(?:` + option + `)\\?["']?`), find}
}

var secretOptions = []secretOption{
	optionOf("curl", `-[fiksvLS]*[uU] ?|--(?:proxy-)?user[ =]`, (*scanner).userAndPassword),
	optionOf("curl", `-b |--cookie[ =]`, func(s *scanner, at, start int) { s.cookies(start, at, false) }),
	optionOf("mysql", `-p|--password=`, (*scanner).password),
	optionOf("mariadb", `-p|--password=`, (*scanner).password),
	optionOf("redis-cli", `-a |--pass `, (*scanner).password),
	optionOf("sshpass", `-p ?`, (*scanner).password),
}

// longestOption is enough of a text to hold any of them.
const longestOption = 24

func (s *scanner) option(at int) {
	lead, rest := s.text[max(at-lookBehind, 0):at], s.text[at:min(at+longestOption, len(s.text))]
	for _, o := range secretOptions {
		if !strings.Contains(lead, o.word) || !o.program.MatchString(lead) {
			continue
		}
		s.run(at, at, isTokenByte) // The option's name may not be whole yet.
		if option := o.option.FindString(rest); option != "" {
			s.run(at+len(option), at, func(c byte) bool { return c == '\\' }) // Nor may a quote that is escaped.
			o.find(s, at, at+len(option))
		}
	}
}

// ports matches the value of docker's or ssh's -p.
var ports = regexp.MustCompile(`^(\d{1,5}|[\d.:]+:\d+(/\w+)?)$`)

// otherOptions are those of find and cc that start with -p, since "mysql" may also be a file's name.
var otherOptions = []string{"-print", "-print0", "-printf", "-path", "-perm", "-prune", "-pthread", "-pipe"}

func (s *scanner) password(at, start int) {
	end := s.run(start, at, isValueByte)
	value := s.text[start:end]
	if len(value) >= minLength && !isPlaceholder(value) && !ports.MatchString(value) && !slices.Contains(otherOptions, s.text[at:end]) {
		s.add(start, end)
	}
}

// userAndPassword also finds a key that stands in place of the user.
func (s *scanner) userAndPassword(at, start int) {
	end := s.run(start, at, isValueByte)
	switch user, password, found := strings.Cut(s.text[start:end], ":"); {
	case !found, ports.MatchString(s.text[start:end]), strings.HasPrefix(password, "//"):
	case len(password) <= 1 && isSessionValue(user):
		s.add(start, start+len(user))
	case !isPlaceholder(password):
		s.add(end-len(password), end)
	}
}
