package mcpserver

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Scope is what a client is offered. `sidecar mcp` takes it from flags, and /mcp from the URL's query.
type Scope struct {
	// Tools holds patterns. Nil means all tools.
	Tools []string
	// Defer holds the patterns of tools that a client is shown only once search_tools has found them.
	Defer []string
	// HoldRepeats is the session's field of that name.
	HoldRepeats *bool
}

// scopeOf reads a query such as tools=read_file,mcp__billing__*&defer=mcp__*&hold_repeats=false.
func scopeOf(query url.Values) (Scope, error) {
	scope := Scope{Tools: patterns(query["tools"]), Defer: patterns(query["defer"])}
	if word := query.Get("hold_repeats"); word != "" {
		hold, err := strconv.ParseBool(word)
		if err != nil {
			return Scope{}, errors.New("hold_repeats must be true or false")
		}
		scope.HoldRepeats = &hold
	}
	return scope, nil
}

// patterns splits lists at their commas. It is nil only for no list, since an empty one means none.
func patterns(lists []string) []string {
	if lists == nil {
		return nil
	}
	return append([]string{}, strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' })...)
}

// Apply narrows a session to the scope.
func (s Scope) Apply(session *tool.Session) {
	session.Deferred, session.HoldRepeats = patterns(s.Defer), s.HoldRepeats
	if s.Tools != nil {
		session.Allowed = [][]string{patterns(s.Tools)}
	}
}
