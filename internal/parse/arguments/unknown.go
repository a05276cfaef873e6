package arguments

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// checkKeys refuses a key that the nodes which may describe v neither list nor allow outright. A tool
// ignores such a key, and a write then runs without the condition that the model meant it to have.
func (r *reading) checkKeys(nodes []*node, v any) {
	if len(nodes) == 0 || kindOf(v)&(isArray|isObject) == 0 {
		return
	}
	nodes = withAllBeside(nodes)
	switch v := v.(type) {
	case []any:
		for i, item := range v {
			var children []*node
			for _, n := range nodes {
				children = append(children, n.item(i))
			}
			r.enterItem(i)
			r.checkKeys(slices.DeleteFunc(children, func(n *node) bool { return n == nil }), item)
			r.leave()
		}
	case object:
		closed := listsAll(nodes, len(r.path) == 0)
		for _, m := range v {
			if !r.spend(len(nodes)) || r.fault != nil {
				return
			}
			if closed && !slices.ContainsFunc(nodes, func(n *node) bool { return n.keys.declares(m.key) }) {
				r.refuseKey(nodes, m.key)
			}
			var children []*node
			for _, n := range nodes {
				children = slices.AppendSeq(children, n.member(m.key))
			}
			r.enterKey(m.key)
			r.checkKeys(children, m.value)
			r.leave()
		}
	}
}

func withAllBeside(nodes []*node) []*node {
	all := slices.Clone(nodes)
	for i := 0; i < len(all); i++ {
		for _, other := range all[i].beside() {
			if !slices.Contains(all, other) {
				all = append(all, other)
			}
		}
	}
	return all
}

// listsAll reports whether the nodes list properties and say nothing of others. An empty list means "no
// parameters" at the top, and below that it is how some generators write "any object".
func listsAll(nodes []*node, top bool) (lists bool) {
	for _, n := range nodes {
		s := n.schema
		if n.keys.free || s.AdditionalProperties != nil && s.AdditionalProperties != false || s.UnevaluatedProperties != nil || s.PropertyNames != nil {
			return false
		}
		lists = lists || len(n.properties) > 0 || top && s.Properties != nil
	}
	return lists
}

func (r *reading) refuseKey(nodes []*node, key string) {
	known := map[string]int{}
	folded := spelling.Fold(text.Head(key, maxShownKey))
	for _, n := range nodes {
		for name := range n.properties {
			known[name] = text.Distance(folded, spelling.Fold(text.Head(name, maxShownKey)))
		}
	}
	advice := "It takes no arguments."
	if len(known) > 0 {
		nearest := slices.MinFunc(slices.Collect(maps.Keys(known)), func(a, b string) int { return cmp.Or(known[a]-known[b], cmp.Compare(a, b)) })
		advice = fmt.Sprintf("The nearest that it has is %q.", text.Clip(nearest, maxShownKey))
	}
	r.refuse(tool.CodeUnknownArgument, "it has no argument %q at %s, and would act without it. %s Send the call again with only the arguments that it has.",
		text.Clip(key, maxShownKey), r.place(), advice)
}
