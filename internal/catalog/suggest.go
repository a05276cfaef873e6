package catalog

import (
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxSuggestions = 3
	// The index picks a shortlist out of scanBudget postings, and only that is compared closely.
	shortlist  = 16
	scanBudget = 20_000
	// Longer arguments are not looked at for a suggestion.
	maxHintBytes = 256 << 10
	// A tool that scores less is not suggested: no suggestion is better than a misleading one.
	minScore = 0.3
)

// counterparts gives the built-in tools for names that models know from other frameworks.
var counterparts = []struct{ ours, theirs string }{
	{"exec_command", "bash shell sh terminal exec localshell shellcommand containerexec runcommand runshellcommand runterminalcmd " +
		"runterminalcommand runinterminal executecommand executebash runbash runshell executeshell powershell python"},
	{"search_files exec_command", "grep ripgrep grepsearch searchfilecontent findfiles filesearch"},
	{"read_file", "read view cat open viewfile openfile readtextfile fileread"},
	{"write_file", "write createfile writetofile savefile filewrite"},
	{"apply_patch read_file write_file", "strreplaceeditor strreplacebasededittool texteditor"},
	{"apply_patch write_file", "edit multiedit editfile strreplace replace replaceinfile searchreplace applydiff patch"},
	{"search_files list_dir", "glob"},
	{"list_dir", "ls listfiles listdirectory"},
	{"remote_trigger", "webfetch fetch fetchurl httprequest httpget curl browse openurl"},
}

// senses gives each stem of the common verbs a number, which is the same for verbs that mean much the same.
var senses = func() map[string]int {
	all := map[string]int{}
	for i, verbs := range []string{
		"get fetch read show view list retrieve", "search find lookup", "create add new insert",
		"update edit modify change set", "delete remove drop cancel destroy", "run execute call",
	} {
		for _, stem := range stems(verbs) {
			all[stem] = i + 1
		}
	}
	return all
}()

func synonyms(a, b string) bool { return senses[a] != 0 && senses[a] == senses[b] }

// A hint is what a call with a wrong name says about the tool that it wanted.
type hint struct {
	server, own string
	words       []string
	keys        []string
}

// suggest ranks the tools in scope for a name that did not resolve. matches are those that it does spell.
func (v view) suggest(l *lookup, matches []hit, raw string) []*Entry {
	h := readHint(l.forms[len(l.forms)-1].name, raw)
	var best []*Entry
	add := func(e *Entry) {
		if v.offers(e) && len(best) < maxSuggestions && !slices.Contains(best, e) {
			best = append(best, e)
		}
	}
	candidates := v.shortlist(h)
	for i, c := range candidates {
		candidates[i].score = v.score(h, c.document)
	}
	slices.SortFunc(candidates, bestFirst)
	for _, c := range candidates {
		if slices.ContainsFunc(matches, func(m hit) bool { return m.entry == c.entry }) {
			add(c.entry)
		}
	}
	if len(best) == 0 && len(matches) > 0 {
		add(slices.MinFunc(matches, func(a, b hit) int { return byName(a.entry, b.entry) }).entry)
	}
	for _, c := range counterparts {
		if h.server == "" && h.own != "" && strings.Contains(" "+c.theirs+" ", " "+h.own+" ") {
			for name := range strings.FieldsSeq(c.ours) {
				add(v.exact(v.session, name))
			}
		}
	}
	for _, c := range candidates {
		if c.score >= max(minScore, 0.55*candidates[0].score) {
			add(c.entry)
		}
	}
	return best
}

func readHint(name, raw string) *hint {
	h := &hint{}
	if i := strings.LastIndex(name, "__"); i > 0 && i+2 < len(name) {
		h.server, name = fold(serverOf(name[:i])), name[i+2:]
	}
	name = text.Head(name, 128)
	h.own, h.words = fold(name), stems(name)
	if len(raw) <= maxHintBytes {
		keys := arguments.Keys(raw)
		for _, key := range keys[:min(len(keys), 32)] {
			h.keys = append(h.keys, spelling.Fold(text.Head(key, 128)))
		}
	}
	return h
}

func (v view) shortlist(h *hint) []ranked {
	probes := appendProbes(nil, asTrigram, 0.5, trigrams(h.own))
	probes = appendProbes(probes, inName, 2, h.words)
	probes = appendProbes(probes, inDescription, 0.5, h.words)
	probes = appendProbes(probes, asParameter, 0.7, h.keys)
	probes = appendProbes(probes, inServer, 0.2, stems(h.server))
	top := make([]ranked, 0, shortlist+1)
	v.scan(probes, scanBudget, func(r ranked) {
		if (len(top) < shortlist || r.score > top[shortlist-1].score) && v.offers(r.entry) {
			i, _ := slices.BinarySearchFunc(top, r, bestFirst)
			top = slices.Insert(top, i, r)
			top = top[:min(len(top), shortlist)]
		}
	})
	return top
}

// score is about 1 for the same own name, and up to half as much again for arguments that fit. The
// server only breaks ties.
func (v view) score(h *hint, d *document) float64 {
	name := v.likeness(h.words, d)
	if longest := max(len(h.own), len(d.own)); longest-min(len(h.own), len(d.own)) <= 2 && h.own != "" {
		if typos := text.Distance(h.own, d.own); typos <= min(2, longest/4) {
			name = max(name, 1-0.1*float64(typos))
		}
	}
	if len(d.own) >= 6 && strings.Contains(h.own, d.own) {
		name = max(name, 0.5)
	}
	score := name + 0.5*fit(h.keys, d.parameters)
	// A model tends to follow a suggestion, so a tool that writes ranks lower unless its verb, or a
	// synonym, was used.
	isVerb := func(w string) bool { return alike(w, d.words[0]) || synonyms(w, d.words[0]) }
	if !d.entry.Spec.ReadOnly && name < 0.75 && (len(d.words) == 0 || !slices.ContainsFunc(h.words, isVerb)) {
		score *= 0.75
	}
	if score >= minScore && h.server != "" && h.server == fold(d.entry.server) {
		score += 0.05
	}
	return score
}

// likeness is the share of their words that two names have in common, with rare words counting for
// more. So a first word that a whole family of tools shares counts for next to nothing.
func (v view) likeness(words []string, d *document) float64 {
	var shared, total float64
	related := false
	description := strings.ToLower(text.Head(d.entry.Spec.Description, 512))
	for _, theirs := range d.words {
		total += v.rarity(term{inName, theirs})
	}
	for _, word := range words {
		if i := slices.IndexFunc(d.words, func(theirs string) bool { return alike(word, theirs) }); i >= 0 {
			weight := v.rarity(term{inName, d.words[i]})
			shared, total, related = shared+2*weight, total+weight, true
			continue
		}
		weight := v.rarity(term{inName, word})
		if total += weight; len(word) >= 3 && strings.Contains(description, word) {
			shared += weight * 0.7
		}
	}
	// Another verb of the same sense counts only beside a word that the names do share.
	if related && !slices.Contains(words, d.words[0]) && slices.ContainsFunc(words, func(w string) bool { return synonyms(w, d.words[0]) }) {
		shared += (total - shared) / 2
	}
	return 0.9 * min(shared/max(total, 1e-9), 1)
}

func alike(a, b string) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return a == b || len(a) >= 3 && a[0] > '9' && (strings.HasPrefix(b, a) || len(b) >= 5 && len(b)-len(a) <= 1 && text.Distance(a, b) <= 1)
}

// fit is 1 if the tool knows all the keys and requires no other, and 0 if it knows none.
func fit(keys []string, parameters map[string]bool) float64 {
	known, missing := 0, 0
	for key, required := range parameters {
		if slices.Contains(keys, key) {
			known++
		} else if required {
			missing++
		}
	}
	return float64(known) / float64(max(len(keys)+missing, 1))
}
