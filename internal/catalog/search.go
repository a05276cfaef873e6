package catalog

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Search returns the tools in the session's scope that match the query, best first. A tool that the
// query names comes first. The others are ranked by BM25, over their words and what those mean.
func (c *Catalog) Search(session *tool.Session, query string) []*Entry {
	v := c.current.Load().view(session)
	scores := map[*Entry]float64{}
	for _, t := range queryTerms(query) {
		var all, with float64
		for _, ns := range v.namespaces {
			all += float64(len(ns.byName))
			with += float64(len(ns.meanings().postings[t.feature]))
		}
		rarity := math.Log(1 + (all-with+0.5)/(with+0.5))
		for _, ns := range v.namespaces {
			for _, p := range ns.meanings().postings[t.feature] {
				scores[p.entry] += t.weight * rarity * p.weight
			}
		}
	}
	// A model may ask for several tools by name at once.
	names := strings.FieldsFunc(query, func(r rune) bool { return r == ' ' || r == ',' })
	for _, name := range names {
		if e := v.exact(session, name); e != nil && strings.ContainsAny(name, "_-.") {
			scores[e] = math.Inf(1)
		}
	}
	for _, h := range v.lookUp(query).hits {
		scores[h.entry] = math.Inf(1)
	}
	maps.DeleteFunc(scores, func(e *Entry, _ float64) bool { return !v.offers(e) })
	return slices.SortedFunc(maps.Keys(scores), func(a, b *Entry) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), byName(a, b)) })
}

// meanings finds the tools of a namespace by what they do.
type meanings struct {
	postings map[feature][]mention
}

type mention struct {
	entry *Entry
	// weight grows ever more slowly with the count of a feature, and is lower in a long text.
	weight float64
}

func newMeanings(entries map[string]*Entry) *meanings {
	// saturation and lengthBias are BM25's k1 and b.
	const saturation, lengthBias, usualDescription, usualParameters = 1.2, 0.5, 14, 14
	m := &meanings{postings: map[feature][]mention{}}
	lexicon := lexicon{}
	for _, e := range entries {
		counts := map[feature]float64{}
		count := func(words []string, weight float64) {
			for _, word := range words {
				for _, f := range lexicon.features(word) {
					counts[f] += weight
				}
			}
		}
		damped := func(words []string, usual float64) float64 {
			return 1 / (1 - lengthBias + lengthBias*float64(len(words))/usual)
		}
		name := keywords(e.own)
		description := keywords(text.Head(e.Spec.Description, maxDescriptionBytes))
		parameters := keywords(parameterText(e.Spec.Schema))
		count(name, 2.5)
		for _, word := range name {
			count(splitCompound(word, description), 1.5)
		}
		count(keywords(e.server), 1.2)
		count(description, damped(description, usualDescription))
		count(parameters, 0.35*damped(parameters, usualParameters))
		for f, n := range counts {
			m.postings[f] = append(m.postings[f], mention{e, n * (saturation + 1) / (n + saturation)})
		}
	}
	return m
}

// parameterText gathers the names, descriptions and enums of the parameters, at any depth.
func parameterText(schema json.RawMessage) string {
	var (
		root  any
		found []string
		walk  func(key string, node any)
	)
	walk = func(key string, node any) {
		switch node := node.(type) {
		case string:
			if key == "description" || key == "enum" || key == "const" {
				found = append(found, node)
			}
		case []any:
			for _, item := range node {
				walk(key, item)
			}
		case map[string]any:
			for _, name := range slices.Sorted(maps.Keys(node)) {
				if key == "properties" {
					found = append(found, name)
				}
				walk(name, node[name])
			}
		}
	}
	_ = json.Unmarshal(schema, &root) // A broken schema adds no words.
	walk("", root)
	return text.Head(strings.Join(found, " "), maxDescriptionBytes)
}
