package arguments

import (
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxSignature      = 2000
	maxSignatureDepth = 4
)

// A signer writes a schema in the notation of TypeScript, which is short and which models know well.
type signer struct{ left int }

func signature(root *node) string {
	s := signer{left: maxSignature}
	return text.Clip(s.describe(root, 0), maxSignature)
}

func (s *signer) describe(n *node, depth int) string {
	if s.left--; s.left < 0 {
		return "…"
	}
	if n == nil {
		return "any"
	}
	if values := n.values(); values != nil {
		return listValues(values, " | ")
	}
	var parts []string
	if own := s.describeOwn(n, depth); own != "" {
		parts = append(parts, own)
	}
	for _, part := range n.all {
		parts = append(parts, s.describe(part, depth))
	}
	for _, union := range n.unions {
		var branches []string
		for _, branch := range union {
			branches = append(branches, s.describe(branch, depth))
		}
		parts = append(parts, strings.Join(slices.Compact(branches), " | "))
	}
	if parts = slices.DeleteFunc(parts, func(p string) bool { return p == "any" }); len(parts) == 0 {
		return "any"
	}
	return strings.Join(parts, " & ")
}

func (s *signer) describeOwn(n *node, depth int) string {
	var types []string
	switch {
	case n.own == 0:
		return "never"
	case n.schema.Types != nil:
		types = n.schema.Types.ToStrings()
	case len(n.properties) > 0:
		types = []string{"object"}
	}
	for i, name := range types {
		switch {
		case depth >= maxSignatureDepth:
		case name == "object" && (len(n.properties) > 0 || n.schema.AdditionalProperties == false):
			types[i] = s.describeObject(n, depth)
		case name == "array" && n.items != nil:
			item := s.describe(n.items, depth+1)
			if strings.Contains(item, " | ") && !strings.HasPrefix(item, "{") {
				item = "(" + item + ")"
			}
			types[i] = item + "[]"
		}
	}
	return strings.Join(types, " | ")
}

// describeObject puts the required keys first, and marks the others with "?".
func (s *signer) describeObject(n *node, depth int) string {
	var required, optional []string
	for _, key := range slices.Sorted(maps.Keys(n.properties)) {
		name, description := string(appendJSON(nil, key)), s.describe(n.properties[key], depth+1)
		if slices.Contains(n.schema.Required, key) {
			required = append(required, name+": "+description)
		} else {
			optional = append(optional, name+"?: "+description)
		}
	}
	return "{" + strings.Join(append(required, optional...), ", ") + "}"
}
