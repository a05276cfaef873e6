package text

import (
	"regexp"

	"mvdan.cc/sh/v3/syntax"
)

// A run is printable characters, or others, which syntax.Quote refuses for a POSIX shell.
var runs = regexp.MustCompile(`^$|[^\pC\pZ\x{FFFD}]+( +[^\pC\pZ\x{FFFD}]*)*|[\pC\pZ\x{FFFD}]+`)

// ShellWord quotes s as one word for any POSIX shell.
func ShellWord(s string) string {
	return runs.ReplaceAllStringFunc(s, func(run string) string {
		word, err := syntax.Quote(run, syntax.LangPOSIX)
		if err != nil {
			return "'" + run + "'" // It holds no quote.
		}
		return word
	})
}
