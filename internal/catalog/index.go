package catalog

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxDescriptionBytes is how much of a description is searched.
const maxDescriptionBytes = 4096

// An index finds the tools of a namespace that a wrong name may have meant. It compiles no schema.
type index struct {
	docs     []document
	postings map[term][]posting
}

type document struct {
	entry *Entry
	// own is the folded own name, and words are its stems.
	own   string
	words []string
	// parameters says for each folded top-level key whether it is required.
	parameters map[string]bool
}

type term struct {
	field field
	text  string
}

type field uint8

const (
	inName field = iota
	inServer
	inDescription
	// asParameter holds the name of each parameter whole.
	asParameter
	// asTrigram holds each three bytes of the own name, to find it in spite of a typo.
	asTrigram
)

type posting struct {
	doc int32
	// weight is lower where the field has many terms.
	weight float32
}

func newIndex(entries map[string]*Entry) *index {
	x := &index{postings: map[term][]posting{}}
	for i, name := range slices.Sorted(maps.Keys(entries)) {
		e := entries[name]
		d := document{entry: e, own: fold(e.own), words: stems(e.own), parameters: parametersOf(e.Spec.Schema)}
		add := func(f field, usual int, texts []string) {
			texts = distinct(texts)
			weight := float32(1 / (0.75 + 0.25*float64(len(texts))/float64(usual)))
			for _, t := range texts {
				x.postings[term{f, t}] = append(x.postings[term{f, t}], posting{int32(i), weight})
			}
		}
		add(inName, 2, d.words)
		add(inServer, 1, stems(e.server))
		add(inDescription, 12, stems(text.Head(e.Spec.Description, maxDescriptionBytes)))
		folded := make(map[string]bool, len(d.parameters))
		for key, required := range d.parameters {
			folded[spelling.Fold(key)] = required
		}
		d.parameters = folded
		add(asParameter, 4, slices.Collect(maps.Keys(folded)))
		add(asTrigram, 12, trigrams(d.own))
		x.docs = append(x.docs, d)
	}
	return x
}

func parametersOf(schema json.RawMessage) map[string]bool {
	var top struct {
		Properties map[string]json.RawMessage `json:"properties"`
		Required   []string                   `json:"required"`
	}
	_ = json.Unmarshal(schema, &top) // A broken schema ranks by what could be read of it.
	parameters := make(map[string]bool, len(top.Properties))
	for key := range top.Properties {
		parameters[key] = false
	}
	for _, key := range top.Required {
		parameters[key] = true
	}
	return parameters
}

func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

var stopWords = strings.Fields("a an and are as at be by for from i in is it its me my of on or that the this to with")

// stems returns the words that carry meaning, cut so that "creates", "created" and "creating" are one.
func stems(s string) []string {
	words := slices.DeleteFunc(spelling.Words(s), func(w string) bool { return slices.Contains(stopWords, w) })
	for i, word := range words {
		for _, suffix := range [...]string{"ies", "ing", "ed", "es", "s", "e", "y"} {
			if stem, ok := strings.CutSuffix(word, suffix); ok && len(stem) >= 3 && !strings.HasSuffix(word, "ss") {
				words[i] = stem
				break
			}
		}
	}
	return words
}

func trigrams(s string) (grams []string) {
	if s == "" {
		return nil
	}
	s = "^" + text.Head(s, 64) + "$"
	for i := range len(s) - 2 {
		grams = append(grams, s[i:i+3])
	}
	return grams
}

// A probe is a term to look for, and how much it counts.
type probe struct {
	term
	weight float64
}

func appendProbes(probes []probe, f field, weight float64, texts []string) []probe {
	for _, t := range distinct(texts) {
		probes = append(probes, probe{term{f, t}, weight})
	}
	return probes
}

// rarity is high for a term that few of the tools have.
func (v view) rarity(t term) float64 {
	var all, with float64
	for _, ns := range v.namespaces {
		x := ns.index()
		all, with = all+float64(len(x.docs)), with+float64(len(x.postings[t]))
	}
	return math.Log(1 + (all-with+0.5)/(with+0.5))
}

type ranked struct {
	*document
	score float64
}

func bestFirst(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.entry.Spec.Name, b.entry.Spec.Name))
}

// scan calls visit for each tool that has one of the terms, in scope or not. It reads the rarest
// terms first, and stops reading once it has seen budget postings on a namespace.
func (v view) scan(probes []probe, budget int, visit func(ranked)) {
	for _, ns := range v.namespaces {
		x := ns.index()
		slices.SortStableFunc(probes, func(a, b probe) int { return len(x.postings[a.term]) - len(x.postings[b.term]) })
		scores, left := make([]float32, len(x.docs)), budget
		for _, p := range probes {
			weight := float32(p.weight * v.rarity(p.term))
			for _, posting := range x.postings[p.term] {
				scores[posting.doc] += weight * posting.weight
			}
			if left -= len(x.postings[p.term]); left <= 0 {
				break
			}
		}
		for i, score := range scores {
			if score > 0 {
				visit(ranked{&x.docs[i], float64(score)})
			}
		}
	}
}
