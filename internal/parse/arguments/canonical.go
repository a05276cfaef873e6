package arguments

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Canonical gives the same text for JSON that differs only in key order, white space and escapes.
// Numbers stay as written, and other text is returned as it is. Stored digests are made from this
// form, so it must not change.
func Canonical(raw string) string {
	v := jsontext.Value(raw)
	if len(raw) > tool.MaxArgumentBytes || v.Format(jsontext.ReorderRawObjects(true)) != nil {
		return raw
	}
	return string(v)
}

// TrimZeros drops the zeros that end the fraction of each number in canonical JSON, so that 50.0 reads
// as 50. A number with an exponent stays as written.
func TrimZeros(canonical string) string {
	if !strings.Contains(canonical, ".") {
		return canonical
	}
	var out strings.Builder
	copied := 0
	for decoder := jsontext.NewDecoder(strings.NewReader(canonical)); ; {
		token, err := decoder.ReadToken()
		if err != nil {
			return out.String() + canonical[copied:]
		}
		if token.Kind() != '0' {
			continue
		}
		if number := token.String(); strings.Contains(number, ".") && !strings.ContainsAny(number, "eE") {
			end := int(decoder.InputOffset())
			out.WriteString(canonical[copied : end-len(number)])
			out.WriteString(strings.TrimSuffix(strings.TrimRight(number, "0"), "."))
			copied = end
		}
	}
}
