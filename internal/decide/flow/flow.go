// Package flow decides whether a call may send something out of a session that has read untrusted text.
// It looks only at where the call's values came from, and asks no model.
package flow

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Mode says what becomes of a sink in an exposed session.
type Mode string

// The modes. Ask lets a sink run if its values are vouched for, and Strict never does.
const (
	Off    Mode = "off"
	Ask    Mode = "ask"
	Strict Mode = "strict"
)

// UnmarshalText reads a mode.
func (m *Mode) UnmarshalText(text []byte) error {
	*m = Mode(strings.ToLower(string(text)))
	if *m != Off && *m != Ask && *m != Strict {
		return fmt.Errorf("want off, ask or strict, not %q", text)
	}
	return nil
}

// Trust says whether a tool's output is the operator's own.
type Trust bool

// UnmarshalText reads "trusted" or "untrusted".
func (t *Trust) UnmarshalText(text []byte) error {
	word := strings.ToLower(string(text))
	if word != "trusted" && word != "untrusted" {
		return fmt.Errorf("want trusted or untrusted, not %q", text)
	}
	*t = word == "trusted"
	return nil
}

// Settings is the config's "flow" block.
type Settings struct {
	// Mode is off, ask or strict.
	Mode Mode `yaml:"mode" empty:"refused"`
	// TrustUserText lets the user's own messages vouch for the values in them.
	TrustUserText bool `yaml:"trust_user_text"`
	// Trusted holds patterns of values that are always vouched for, such as "*@example.com".
	Trusted []Pattern `yaml:"trusted"`
	// Shadow makes flow decide nothing, and record what it would have decided.
	Shadow bool `yaml:"shadow"`
}

// Warning speaks of a block that was written to guard, and does not.
func (s *Settings) Warning() string {
	if s.Mode == "" && (s.TrustUserText || s.Shadow || len(s.Trusted) > 0) {
		return "flow is off, because it has no mode; write mode: ask, strict or off"
	}
	return ""
}

// On reports whether anything is to be kept or decided.
func (s *Settings) On() bool { return s.Mode == Ask || s.Mode == Strict }

// Call is a call as flow sees it.
type Call struct {
	MayWrite, Sandboxed, Irreversible bool
	// Destinations is nil where nobody has said whether the tool has any.
	Destinations []string
	// Parameters are the tool's top-level arguments, where its schema lists them all.
	Parameters []string
	// fetches says that a read is given a URL.
	fetches bool
}

// IsSink reports whether the call can carry something out, or do harm outside the sandbox.
func (c Call) IsSink() bool {
	return len(c.Destinations) > 0 || c.fetches || c.MayWrite && (!c.Sandboxed || c.Irreversible)
}

// misnamed reports whether no destination is one of the tool's arguments, as after a slip in the config.
func (c Call) misnamed() bool {
	for _, d := range c.Destinations {
		if slices.ContainsFunc(c.Parameters, func(name string) bool { return within(d, name) }) {
			return false
		}
	}
	return len(c.Destinations) > 0 && len(c.Parameters) > 0
}

// AlwaysAsks says why a sink asks in an exposed session whatever its values are, or returns "".
func (s *Settings) AlwaysAsks(c Call) string {
	switch {
	case s.Mode == Strict:
		return "flow.mode is strict"
	case c.Irreversible:
		return "the tool is irreversible"
	case c.Destinations == nil:
		return "the config does not say which of the tool's arguments are destinations"
	case c.MayWrite && c.misnamed():
		return "the tool has no argument that the config names as a destination (" + strings.Join(c.Destinations, ", ") + ")"
	}
	return ""
}

// Untrusted returns those of the values that match no trusted pattern.
func (s *Settings) Untrusted(values []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
		return !strays.MatchString(value) && slices.ContainsFunc(s.Trusted, func(p Pattern) bool { return p.matcher.MatchString(normal(value)) })
	})
}

// strays matches a link that does not stay where it starts: it climbs with "..", or holds a second link.
var strays = regexp.MustCompile(`(?i)(?:/|%2f|%5c)(?:\.|%2e){2}(?:[/?#;]|%2f|%5c|$)|/.*(?::|%3a)(?:/|%2f){2}`)

// A Pattern matches whole values. Its "*" stays within one part of an address, so that
// "*@example.com" matches neither a list that ends in such an address nor a link that holds one.
type Pattern struct{ matcher *regexp.Regexp }

// UnmarshalText reads a pattern.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	pattern := normal(string(text))
	_, afterScheme, hasScheme := strings.Cut(pattern, "://")
	if !hasScheme {
		afterScheme = pattern
	}
	head, path := pattern, ""
	if i := strings.IndexByte(afterScheme, '/'); i >= 0 {
		head, path = pattern[:len(pattern)-len(afterScheme)+i], afterScheme[i:]
	}
	expand := func(part, star string) string { return strings.ReplaceAll(regexp.QuoteMeta(part), `\*`, star) }
	p.matcher, err = regexp.Compile(`^` + expand(head, `[A-Za-z0-9._+'-]*`) + expand(path, `[^\s\\]*`) + `$`)
	return err
}

// normal puts a value without a path in lower case, as mail and host names are compared. It leaves
// all but ASCII alone, since some other letters have ASCII ones as their lower case.
func normal(value string) string {
	if strings.Contains(value, "/") {
		return value
	}
	return lowerASCII(value)
}

func lowerASCII(s string) string {
	lower := []byte(s)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c | 0x20
		}
	}
	return string(lower)
}

// Same reports whether two values are one destination.
func Same(a, b string) bool { return normal(a) == normal(b) }
