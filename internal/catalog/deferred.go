package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// finderNamespace holds search_tools, and waitNamespace wait_call. Neither is a host's id or an owner's namespace. They come
// last in a view, so any other tool of such a name shadows them.
const finderNamespace, waitNamespace = "\xfe", "\xfd"

func isImplied(namespace string) bool {
	return namespace == finderNamespace || namespace == waitNamespace
}

const (
	defaultMatches = 5
	// maxOverviewBytes bounds what the description of search_tools says of the deferred tools.
	maxOverviewBytes = 1800
	maxMatchBytes    = 1500
)

func (e *Entry) deferred(session *tool.Session) bool {
	return !e.implied && tool.MatchAny(session.Deferred, e.Spec.Name)
}

// findable leaves out read_output, of which a truncated result tells.
func (e *Entry) findable(session *tool.Session) bool {
	return e.deferred(session) && (!e.Spec.Relays || e.Spec.Script)
}

// Shown returns the tools that a model is shown: those that are not deferred, by name, and then the
// found ones that are in scope, in their order.
func (c *Catalog) Shown(session *tool.Session, found []string) []*Entry {
	all := c.List(session)
	late := map[string]*Entry{}
	for _, name := range found {
		late[name] = nil
	}
	var shown []*Entry
	for _, e := range all {
		if e.implied && e.Spec.Name == tool.SearchTools {
			described := *e
			described.Spec.Description += overview(all, session)
			e = &described
		}
		if _, isFound := late[e.Spec.Name]; isFound {
			late[e.Spec.Name] = e
		} else if !e.deferred(session) {
			shown = append(shown, e)
		}
	}
	for _, name := range found {
		if late[name] != nil {
			shown = append(shown, late[name])
			delete(late, name)
		}
	}
	return shown
}

// overview says what there is to find, server by server.
func overview(all []*Entry, session *tool.Session) string {
	groups, total := map[string][]string{}, 0
	for _, e := range all {
		if e.findable(session) {
			groups[e.server] = append(groups[e.server], e.own)
			total++
		}
	}
	if total == 0 {
		return " There are none at present."
	}
	var lines strings.Builder
	for i, server := range slices.Sorted(maps.Keys(groups)) {
		line := fmt.Sprintf("\n%s (%d)", text.Clip(cmp.Or(server, "general"), 64), len(groups[server]))
		room := (maxOverviewBytes-lines.Len())/(len(groups)-i) - len(line)
		if lines.Len()+len(line) > maxOverviewBytes {
			fmt.Fprintf(&lines, "\nand %d more servers", len(groups)-i)
			break
		}
		lines.WriteString(line + sample(groups[server], room))
	}
	return fmt.Sprintf(" There are %d:%s", total, &lines)
}

// sample gives the names if they fit in room bytes, and otherwise their commonest words.
func sample(names []string, room int) string {
	if all := ": " + strings.Join(names, ", "); len(all) <= room {
		return all
	}
	counts := map[string]int{}
	for _, name := range names {
		for _, word := range spelling.Words(name) {
			if word[0] > '9' {
				counts[word]++
			}
		}
	}
	listed, separator := "", ": "
	for _, word := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		if len(listed)+len(separator)+len(word) > room {
			break
		}
		listed += separator + word
		separator = " "
	}
	return listed
}

func (c *Catalog) finderSource() tool.Source {
	spec := tool.Spec{
		Name:        tool.SearchTools,
		Description: "Find more tools, which you have not been shown. Then call one by its own name.",
		Schema: []byte(`{"type":"object","properties":{
"query":{"type":"string","minLength":1,"maxLength":4096,"description":"What you want to do, or a tool's name."},
"limit":{"type":"integer","minimum":1,"maximum":50,"default":5}},
"required":["query"],"additionalProperties":false}`),
		ReadOnly: true, Relays: true, Default: tool.Allow,
	}
	return tool.Source{Kind: tool.Builtin, ID: "search", Host: finderNamespace, Tools: []tool.Tool{tool.Func(spec, c.searchTools)}}
}

type searchArgs struct {
	Query string  `json:"query"`
	Limit float64 `json:"limit"`
}

// A foundTool is a match in the structured output of search_tools.
type foundTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

func (c *Catalog) searchTools(ctx context.Context, call *tool.Call, a searchArgs) (tool.Output, error) {
	c.AwaitStartFor(ctx, &call.Session)
	entries := slices.DeleteFunc(c.Search(&call.Session, a.Query), func(e *Entry) bool { return !e.findable(&call.Session) })
	entries = entries[:min(len(entries), cmp.Or(int(a.Limit), defaultMatches))]
	words := "These tools match, the best first. Call one by its name."
	if len(entries) == 0 {
		words = "No further tool matches. Try other words, or use one that you were shown."
	}
	found := []foundTool{}
	for _, e := range entries {
		match := foundTool{Name: e.Spec.Name, Description: text.Clip(call.Secrets.Redact(e.Spec.Description), maxMatchBytes)}
		// The names must reach the client, so no schema may make the output too large for a result.
		if len(e.Spec.Schema) <= 32<<10 && json.Valid(e.Spec.Schema) {
			match.Parameters = e.Spec.Schema
		}
		found = append(found, match)
		words += fmt.Sprintf("\n\n%s: %s\nParameters: %s", match.Name, match.Description, e.Schema.Signature())
	}
	structured, err := json.Marshal(map[string]any{"tools": found})
	return tool.Output{Text: words, JSON: structured}, err
}
