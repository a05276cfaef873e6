package mcpserver

import (
	"net/url"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Scope is what a client is offered. `sidecar mcp` takes it from flags, and /mcp from the URL's query.
type Scope struct {
	// Tools holds patterns. Nil means all tools.
	Tools []string
}

// scopeOf reads a query such as tools=read_file,mcp__billing__*.
func scopeOf(query url.Values) Scope { return Scope{Tools: patterns(query["tools"])} }

// patterns splits lists at their commas. It is nil only for no list, since an empty one means none.
func patterns(lists []string) []string {
	if lists == nil {
		return nil
	}
	return append([]string{}, strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' })...)
}

// Apply narrows a session to the scope.
func (s Scope) Apply(session *tool.Session) {
	if s.Tools != nil {
		session.Allowed = [][]string{patterns(s.Tools)}
	}
}
