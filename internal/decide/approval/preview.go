package approval

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// PreviewText is what an approver is told beside the arguments. withDefaults gives those with the schema's
// defaults, and clean redacts a text.
func PreviewText(call *tool.Call, preview tool.Preview, withDefaults func() map[string]any, clean func(string) string) string {
	var words string
	switch {
	case preview.Text != nil:
		words = preview.Text()
	case call.Traits.Shell != nil && call.Traits.Shell.Unconfined:
		words = "Runs outside the sandbox, with all of the sidecar's rights."
	case call.Traits.Shell != nil && call.Traits.LeavesGuard != "":
		words = "Runs in the sandbox, with the further rights that it asks for."
	case call.Traits.Shell != nil:
		words = "Runs in the sandbox."
	case call.Spec.Kind != tool.Builtin:
		words = defaultsOf(call.Arguments, withDefaults())
	}
	const note = "\n[The preview is cut here.]"
	if words = clean(words); len(words) > tool.MaxPreviewBytes {
		return text.Head(words, tool.MaxPreviewBytes-len(note)) + note
	}
	return words
}

// defaultsOf names the arguments that a call leaves out and the schema has a value for.
func defaultsOf(sent json.RawMessage, all map[string]any) string {
	var given map[string]json.RawMessage
	_ = json.Unmarshal(sent, &given) // They were read as an object.
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if value, err := json.Marshal(all[name]); err == nil && given[name] == nil && all[name] != nil {
			lines = append(lines, fmt.Sprintf("%s is %s by default.", text.VisibleLine(name), value))
		}
	}
	return strings.Join(lines, "\n")
}
