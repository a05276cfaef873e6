package mcp

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// maxName is the longest tool name that every model provider takes.
const maxName = 64

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// safeNames maps names to distinct ones of at most limit characters that providers accept. A name
// that is safe keeps itself. One that is too long, or would meet another, ends in a hash of itself.
func safeNames(names []string, limit int, clean func(string) string) map[string]string {
	count := map[string]int{}
	for _, name := range names {
		count[clean(name)]++
	}
	mapped := map[string]string{}
	for _, name := range names {
		safe := clean(name)
		if len(safe) > limit || safe == "" || safe != name && count[safe] > 1 {
			sum := sha256.Sum256([]byte(name))
			safe = fmt.Sprintf("%s-%x", safe[:min(len(safe), limit-9)], sum[:4])
		}
		mapped[name] = safe
	}
	return mapped
}

func cleanTool(name string) string { return unsafeInName.ReplaceAllString(name, "_") }

// cleanServer also takes out what would hide where the server's name ends.
func cleanServer(name string) string {
	return strings.Join(strings.FieldsFunc(cleanTool(name), func(r rune) bool { return r == '_' }), "_")
}

func isASCII(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
}

// ownNames starts the description of a tool whose listed name has lost letters, so that a model can tell what it is.
func ownNames(server, name string) string {
	if isASCII(server + name) {
		return ""
	}
	return fmt.Sprintf("%s (of %s). ", name, server)
}
