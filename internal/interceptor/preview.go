package interceptor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func previewOf(ctx context.Context, p *pass) tool.Preview {
	if previewer, ok := p.entry.Tool.(tool.Previewer); ok {
		return previewer.Preview(ctx, &p.Call)
	}
	return tool.Preview{}
}

// previewText is what an approver is told beside the arguments.
func previewText(p *pass, preview tool.Preview) string {
	var words string
	switch {
	case preview.Text != nil:
		words = preview.Text()
	case p.Traits.Shell != nil && p.Traits.Shell.Unconfined:
		words = "Runs outside the sandbox, with all of the sidecar's rights."
	case p.Traits.Shell != nil && p.Traits.LeavesGuard != "":
		words = "Runs in the sandbox, with the further rights that it asks for."
	case p.Traits.Shell != nil:
		words = "Runs in the sandbox."
	case p.Spec.Kind != tool.Builtin:
		words = defaultsOf(p)
	}
	const note = "\n[The preview is cut here.]"
	if words = p.clean(words); len(words) > tool.MaxPreviewBytes {
		return text.Head(words, tool.MaxPreviewBytes-len(note)) + note
	}
	return words
}

// defaultsOf names the arguments that the call leaves out and the schema has a value for.
func defaultsOf(p *pass) string {
	var given map[string]json.RawMessage
	_ = json.Unmarshal(p.Arguments, &given) // They were read as an object.
	all := p.entry.Schema.WithDefaults(p.Arguments)
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if value, err := json.Marshal(all[name]); err == nil && given[name] == nil && all[name] != nil {
			lines = append(lines, fmt.Sprintf("%s is %s by default.", text.VisibleLine(name), value))
		}
	}
	return strings.Join(lines, "\n")
}
