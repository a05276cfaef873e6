package arguments

import (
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
