package catalog

import (
	"cmp"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// sameVerbs maps verbs that can stand for each other to one of them. It is stricter than senses, since a model is
// not told that an alias ran another tool.
var sameVerbs = map[string]string{
	"fetch": "get", "read": "get", "retrieve": "get", "lookup": "get", "show": "get", "view": "get",
	"find": "search", "add": "create", "new": "create", "edit": "update", "modify": "update", "remove": "delete", "execute": "run",
}

// MeansTheSame reports whether a name has the words of a tool's name, in any order where it has only two, but for
// a verb with the same sense.
func MeansTheSame(name, toolName string) bool {
	words := func(name string) []string {
		_, own := splitName(name)
		all := wire.Each(spelling.Words(own), func(w string) string { return cmp.Or(sameVerbs[w], w) })
		if len(all) == 2 {
			slices.Sort(all)
		}
		return all
	}
	return slices.Equal(words(name), words(toolName))
}
