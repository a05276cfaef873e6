package text

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeBOM gives UTF-8 with no byte order mark for text that starts with one. Any other stays as it is.
func DecodeBOM(data []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // A flaw becomes U+FFFD.
	return decoded
}
