package catalog

import (
	"slices"
	"strings"
	"unicode"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxNameBytes is the longest name that is repaired or compared.
	maxNameBytes = 1024
	mcpPrefix    = "mcp__"
	apiPrefix    = "api__"
)

// splitName takes mcp__SERVER__OWN apart. Any other name is all own.
func splitName(name string) (server, own string) {
	if rest, ok := strings.CutPrefix(name, mcpPrefix); ok {
		if server, own, _ = strings.Cut(rest, "__"); server != "" && own != "" {
			return server, own
		}
	}
	return "", name
}

func serverOf(prefix string) string {
	return strings.TrimFunc(strings.TrimPrefix(strings.TrimPrefix(prefix, mcpPrefix), apiPrefix), isNameSeparator)
}

func isNameSeparator(r rune) bool { return spelling.IsSeparator(r) || r == '/' || r == ':' }

// fold is spelling.Fold for tool names, in which all separators are alike.
func fold(name string) string {
	parts := strings.FieldsFunc(name, isNameSeparator)
	return spelling.Fold(strings.Join(parts, "_"))
}

// A match is a tool that a folded name stands for.
type match struct {
	entry *Entry
	// short means that the name lacks the tool's prefix, or a part of it.
	short bool
	// alias means that the operator gave the tool this name.
	alias bool
}

func spellings(entries map[string]*Entry) map[string][]match {
	all := make(map[string][]match, 2*len(entries))
	add := func(name string, m match) {
		if key := fold(name); key != "" {
			all[key] = append(all[key], m)
		}
	}
	for name, e := range entries {
		add(name, match{entry: e})
		for _, alias := range e.Settings.Aliases {
			add(alias, match{entry: e, alias: true})
		}
		if e.server != "" {
			add(e.server+"_"+e.own, match{entry: e, short: true})
			add(e.own, match{entry: e, short: true})
		}
		if own := e.Spec.Unmapped; own != "" {
			add(strings.TrimSuffix(name, e.own)+own, match{entry: e})
			add(e.server+"_"+own, match{entry: e, short: true})
			add(own, match{entry: e, short: true})
		}
	}
	return all
}

// A form is a called name after some of what was wrapped round it has been taken off.
type form struct {
	name    string
	repairs []tool.Repair
}

var peelers = []struct {
	kind, detail string
	peel         func(string) string
}{
	{"name_leaked_token", "dropped control tokens from the name", withoutTokens},
	{"name_format_word", "dropped a format word after the name", withoutFormat},
	{"name_doubled", "dropped a repeat of the name", withoutRepeats},
	{"name_provider_prefix", "dropped a provider's prefix from the name", withoutProvider},
	{"name_index_suffix", "dropped a call index from the name", withoutIndex},
}

// forms lists the ways to read a name, the most literal first. Each is tried, because a tool's real
// name may itself look doubled or prefixed. There is always one.
func forms(name string) []form {
	if len(name) > maxNameBytes {
		return []form{{}}
	}
	last := form{name: trim(name)}
	if last.name != name {
		last.repairs = []tool.Repair{{Kind: "name_whitespace", Detail: "dropped white space around the name"}}
	}
	all := []form{last}
	for range 2 {
		for _, p := range peelers {
			if peeled := trim(p.peel(last.name)); peeled != last.name {
				last = form{peeled, append(slices.Clip(last.repairs), tool.Repair{Kind: p.kind, Detail: p.detail})}
				all = append(all, last)
			}
		}
	}
	return all
}

func trim(name string) string {
	return strings.TrimFunc(name, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200B' || r == '\uFEFF' })
}

// withoutTokens leaves a name alone if different names stand between its tokens.
func withoutTokens(name string) string {
	var pieces []string
	start := 0
	for i := 0; i <= len(name); i++ {
		n := spelling.Token(name[i:])
		if n == 0 && i < len(name) {
			continue
		}
		if piece := trim(name[start:i]); piece != "" {
			pieces = append(pieces, piece)
		}
		start = i + n
		i += max(n-1, 0)
	}
	// In these templates a word that is not the name comes before the first token.
	if len(pieces) > 1 && (strings.HasPrefix(name, "assistant<|channel|>") || strings.HasPrefix(name, "function<｜tool▁sep｜>")) {
		pieces = pieces[1:]
	}
	// A header may name the tool again, as in "NAME<|channel|>commentary to=functions.NAME".
	pieces = slices.CompactFunc(pieces, func(a, b string) bool { return withoutProvider(a) == withoutProvider(b) })
	if len(pieces) == 1 {
		return pieces[0]
	}
	return name
}

// withoutFormat drops what follows the name in a header of Harmony's, whose tokens a server has removed.
func withoutFormat(name string) string {
	for {
		rest := strings.TrimRightFunc(name, unicode.IsLetter)
		word := strings.ToLower(name[len(rest):])
		if trim(rest) == rest || !slices.Contains([]string{"json", "code", "commentary", "analysis"}, word) {
			return name
		}
		name = trim(rest)
	}
}

func withoutRepeats(name string) string {
	if fields := slices.Compact(strings.Fields(name)); len(fields) == 1 {
		name = fields[0]
	}
	if name == "" {
		return name
	}
	period := strings.Index((name + name)[1:], name) + 1
	return name[:period]
}

// providers are the namespaces in which models are shown their tools. Any other may be a server's.
var providers = []string{"functions", "function", "tools", "tool", "default_api"}

func withoutProvider(name string) string {
	if inner, ok := strings.CutPrefix(name, "<function="); ok && strings.HasSuffix(inner, ">") {
		return strings.TrimSuffix(inner, ">")
	}
	rest := strings.TrimPrefix(name, "to=")
	if i := strings.IndexAny(rest, ".:/="); i > 0 && slices.Contains(providers, strings.ToLower(rest[:i])) {
		return strings.TrimLeft(rest[i+1:], ":")
	}
	return rest
}

func withoutIndex(name string) string {
	if rest := strings.TrimRight(name, "0123456789"); rest != name && strings.HasSuffix(rest, ":") {
		return strings.TrimSuffix(rest, ":")
	}
	return name
}

// claims reports whether name starts with some spelling of a source's prefix. The server's name
// alone counts only before a separator that does not merely join words: "git.log", not "git_log".
func claims(name, prefix string) bool {
	if strings.HasPrefix(name, prefix) {
		return true
	}
	whole, server := fold(prefix), fold(serverOf(prefix))
	for i, r := range name[:min(len(name), 2*len(prefix))] {
		if !isNameSeparator(r) && !unicode.IsUpper(r) {
			continue
		}
		strong := strings.ContainsRune("./:", r) || strings.HasPrefix(name[i:], "__")
		if head := fold(name[:i]); head == whole || strong && head == server {
			return true
		}
	}
	return false
}
