package catalog

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/kljensen/snowball/english"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
)

// A feature is something that a word of a query and a word of a tool may have in common.
type feature struct {
	kind featureKind
	text string
}

type featureKind uint8

const (
	sameStem featureKind = iota
	// sameStart joins words that the stemmer keeps apart, such as "finance" and "financial".
	sameStart
	sameSense
	sameTopic
)

var featureWeights = [...]float64{sameStem: 1, sameStart: 0.3, sameSense: 0.45, sameTopic: 0.55}

// fillers say how something is asked for, and not what.
var fillers = setOf(`also anything anyone best could currently d give good great hello help hey hi im kindly know like ll looking lot m may maybe
	might much must need needed needs please plugin possible provide provides re really shall something specific specifically sure thank thanks
	thing things tool tools us use used user users using various ve want wanted wants way wondering would`)

// particles are stop words elsewhere, but tell tools apart: turn_on and turn_off, scale_up and scale_down.
var particles = setOf("up down off")

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

func keywords(s string) []string {
	return slices.DeleteFunc(spelling.Words(s), func(w string) bool { return fillers[w] || english.IsStopWord(w) && !particles[w] })
}

func stem(word string) string { return english.Stem(word, true) }

//go:embed thesaurus.txt
var thesaurusText string

// thesaurus gives the senses and topics of a stem.
var thesaurus = sync.OnceValue(func() map[string][]feature {
	all := map[string][]feature{}
	for line := range strings.Lines(thesaurusText) {
		kind, isGroup := map[byte]featureKind{'=': sameSense, '~': sameTopic}[line[0]]
		if !isGroup {
			continue
		}
		group := feature{kind, line}
		for word := range strings.FieldsSeq(line[1:]) {
			if s := stem(word); !slices.Contains(all[s], group) {
				all[s] = append(all[s], group)
			}
		}
	}
	return all
})

// A lexicon remembers the features of words, since stemming is slow.
type lexicon map[string][]feature

func (l lexicon) features(word string) []feature {
	const startBytes = 5
	if l[word] == nil {
		s := stem(word)
		l[word] = append([]feature{{sameStem, s}, {sameStart, s[:min(len(s), startBytes)]}}, thesaurus()[s]...)
	}
	return l[word]
}

type queryTerm struct {
	feature
	weight float64
}

// queryTerms counts a feature for more if several words of the query have it, up to twice.
func queryTerms(query string) (terms []queryTerm) {
	words := distinct(keywords(query))
	counts, lexicon := map[feature]float64{}, lexicon{}
	for _, word := range words {
		for _, f := range lexicon.features(word) {
			counts[f]++
		}
	}
	for f, n := range counts {
		terms = append(terms, queryTerm{f, featureWeights[f.kind] * min(0.6+0.4*n, 2)})
	}
	// Sums of floats depend on their order, and equal tools must rank alike each time.
	slices.SortFunc(terms, func(a, b queryTerm) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.text, b.text)) })
	return terms
}

// splitCompound finds the known words at the ends of a name without separators, such as "flightdeals".
func splitCompound(word string, description []string) (parts []string) {
	const shortest, longest = 4, 32
	known := func(part string) bool { return slices.Contains(description, part) || thesaurus()[stem(part)] != nil }
	if len(word) > longest || thesaurus()[stem(word)] != nil {
		return nil
	}
	for n := len(word) - 2; n >= shortest; n-- {
		for _, part := range []string{word[:n], word[len(word)-n:]} {
			if known(part) && !slices.ContainsFunc(parts, func(longer string) bool { return strings.Contains(longer, part) }) {
				parts = append(parts, part)
			}
		}
	}
	return parts
}
