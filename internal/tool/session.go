package tool

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// The ids of the sessions of calls that name none, over gRPC and over MCP.
const (
	DefaultSession = "default"
	MCPSession     = "mcp"
)

// Session is who calls, and what they may see.
type Session struct {
	ID          string
	Turn        string
	Planning    bool
	Principal   string
	Labels      map[string]string
	ToolHost    string
	Credentials Credentials
	// HoldRepeats is nil where the session leaves it to the config.
	HoldRepeats *bool
	// Allowed holds lists of patterns. A tool in scope matches every list.
	Allowed  [][]string
	Disabled []string
	// Deferred holds the patterns of tools that are in scope and not listed.
	Deferred []string
	// Waits says that a call of the session has been answered RUNNING, which brings wait_call into scope.
	Waits bool
}

// The built-in tools that a client adds to what a model is shown.
const (
	SearchTools = "search_tools"
	ReadOutput  = "read_output"
	WaitCall    = "wait_call"
	RunScript   = "run_script"
)

// Sees reports whether the session's own patterns leave the tool in scope.
func (s *Session) Sees(name string) bool {
	for _, patterns := range s.Allowed {
		if !MatchAny(patterns, name) {
			return false
		}
	}
	return !MatchAny(s.Disabled, name)
}

// Names reports whether the session's scope asks for the tool by more than a wildcard.
func (s *Session) Names(name string) bool {
	return slices.ContainsFunc(slices.Concat(s.Allowed...), func(pattern string) bool { return strings.Trim(pattern, "*?") != "" && Match(pattern, name) })
}

// Narrow returns the session with its scope cut down to the patterns.
func (s *Session) Narrow(patterns []string) Session {
	narrow := *s
	narrow.Allowed = append(slices.Clip(s.Allowed), patterns)
	narrow.Deferred = nil // It would bring search_tools into the scope.
	return narrow
}

// MatchAny reports whether name matches one of the patterns.
func MatchAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if Match(pattern, name) {
			return true
		}
	}
	return false
}

// Match reports whether name matches a pattern in which "*" stands for any text and "?" for one
// character. Unlike path.Match it has no malformed patterns, so a typo cannot switch a rule off
// with an error that nobody reads.
func Match(pattern, name string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && pattern[p] == '?':
			_, size := utf8.DecodeRuneInString(name[n:])
			p, n = p+1, n+size
		case p < len(pattern) && pattern[p] == name[n]:
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// SharedLabel marks a session that callers share who do not know of each other. An approval there
// never lasts for the session.
const SharedLabel = "toolsidecar/shared"

// Shared reports whether callers who do not know of each other may meet in the session.
func (s *Session) Shared() bool {
	return s.ID == DefaultSession || s.ID == MCPSession || s.Labels[SharedLabel] != ""
}

// A Subject picks what is stored of a principal, of a session, or of a principal in a session.
type Subject struct{ Session, Principal string }

// Has reports whether what a principal did in a session belongs to the subject. The zero Subject has everything.
func (s Subject) Has(session, principal string) bool {
	return (s.Session == "" || s.Session == session) && (s.Principal == "" || s.Principal == principal)
}
