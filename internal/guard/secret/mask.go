package secret

import (
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// maskAsValue matches the mask where a value belongs: as a whole text, after a name, or after a scheme such as Bearer.
// One in a sentence is only talk of it.
var maskAsValue = regexp.MustCompile(`(?i)^\s*\[REDACTED\]\s*$|=\s*\\*["']?\[REDACTED\]|:\s*\\*["']\[REDACTED\]|:\[REDACTED\]|` +
	`(?m:^[\s-]*[\w.-]+:\s+\[REDACTED\]\s*$)|(?:bearer|basic) \[REDACTED\]|://\[REDACTED\]@|>\[REDACTED\]</|=%5BREDACTED%5D`)

// WritesMask reports whether JSON arguments have the mask in place of a value, and gives the JSON Pointer of the first.
func WritesMask(arguments []byte) (pointer string, found bool) {
	if !strings.Contains(string(arguments), "REDACTED") {
		return "", false
	}
	decoder := jsontext.NewDecoder(strings.NewReader(string(arguments)))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return "", false
		}
		if token.Kind() == '"' && maskAsValue.MatchString(token.String()) {
			return string(decoder.StackPointer()), true
		}
	}
}
