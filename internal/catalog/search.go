package catalog

import (
	"math"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Search returns the tools in the session's scope that match the query, best first. A word counts
// most in a tool's own name, and more the fewer tools have it. A tool that the query names comes first.
func (c *Catalog) Search(session *tool.Session, query string) []*Entry {
	v := c.current.Load().view(session)
	words := stems(query)
	probes := appendProbes(nil, inName, 3, words)
	probes = appendProbes(probes, inServer, 1.5, words)
	probes = appendProbes(probes, inDescription, 1, words)
	probes = appendProbes(probes, inParameter, 0.4, words)

	var entries []*Entry
	named := map[*Entry]bool{}
	for _, h := range v.lookUp(query).hits {
		if named[h.entry] = true; v.offers(h.entry) {
			entries = append(entries, h.entry)
		}
	}
	slices.SortFunc(entries, byName)
	var found []ranked
	v.scan(probes, math.MaxInt, func(r ranked) {
		if !named[r.entry] && v.offers(r.entry) {
			found = append(found, r)
		}
	})
	slices.SortFunc(found, bestFirst)
	for _, r := range found {
		entries = append(entries, r.entry)
	}
	return entries
}
