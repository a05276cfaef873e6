package mcp

import (
	"fmt"
	"strings"
	"unicode"
)

// maxName is the longest tool name that every model provider takes.
const maxName = 64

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
