package secret

import (
	"bytes"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maskAsValue matches the mask where a value belongs: as a whole line, after a name or a scheme such as Bearer, or in a list or URL.
// One in a sentence is only talk of it.
var maskAsValue = regexp.MustCompile(`(?im)^\s*\[REDACTED\]\s*$|=>?\s*\\*["']?\[REDACTED\]|:\s*\\*["']\[REDACTED\]|:\[REDACTED\]|` +
	`^[\s-]*[\w.-]+:\s+\[REDACTED\]\s*(?:$|#)|(?:bearer|basic|--[\w-]+) \[REDACTED\]|://\S*\[REDACTED\]|>\[REDACTED\]</|=%5BREDACTED%5D|` +
	`\[\s*\\*["']\[REDACTED\]|,\[REDACTED\]| -[apu] ?\\*["']?\[REDACTED\]`)

// RefuseMask refuses the JSON arguments of a write that has the mask in place of a value, as when a model sends back
// what it has read. It gives nil for any others.
func RefuseMask(arguments []byte) *tool.Error {
	if !bytes.Contains(arguments, []byte("REDACTED")) {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(arguments))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		if token.Kind() == '"' && maskAsValue.MatchString(token.String()) {
			return tool.Errorf(tool.InvalidParameters, tool.CodeRedactedValue, "The call did not run: %s in %q only stands for a secret that you were not shown, and writing it "+
				"would destroy that. Use an edit or a partial update that leaves this value out.", Mask, text.Clip(string(decoder.StackPointer()), 200))
		}
	}
	return nil
}
