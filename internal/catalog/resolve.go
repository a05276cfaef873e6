package catalog

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Resolve finds the tool that a request's name means in its session's scope, and lists what was
// repaired to get there. Unless repair is set, only an exact name is found. If the answer may depend
// on a source that is still starting, it waits for that source.
func (c *Catalog) Resolve(ctx context.Context, request *tool.Request, repair bool) (*Entry, []tool.Repair, *tool.Error) {
	session := &request.Session
	c.introduce(session)
	for {
		s := c.current.Load()
		if session.ToolHost != "" && s.namespaces[session.ToolHost] == nil {
			return nil, nil, unknownHost(request.Name)
		}
		if e := s.exact(session, request.Name); e != nil && e.inScope(session) {
			return e, nil, nil
		}
		v := s.view(session)
		l := v.lookUp(request.Name)
		source := v.awaited(l, repair)
		if source == nil {
			return v.decide(request, l, repair)
		}
		if source.State == tool.Starting {
			select {
			case <-s.stale:
				continue
			case <-ctx.Done():
			}
		}
		if source.Locked != "" {
			return nil, nil, tool.Errorf(tool.Authentication, tool.CodeAuthFailed, "%s did not run: %s", quote(request.Name), source.Locked)
		}
		err := tool.Errorf(tool.Unavailable, tool.CodeServerDown, "%s did not run: its server %s is down: %s",
			quote(request.Name), source.Name(), cmp.Or(source.Reason, "it is still starting"))
		err.Retryable = true
		return nil, nil, err
	}
}

// Readings lists the normalised names that a name may stand for, the most literal first. The list
// ends with the first that is a tool's very name.
func (c *Catalog) Readings(session *tool.Session, name string) []string {
	s := c.current.Load()
	if s.exact(session, name) != nil {
		return []string{name}
	}
	var readings []string
	for _, f := range forms(name) {
		if s.exact(session, f.name) != nil {
			return append(readings, f.name)
		}
		readings = append(readings, fold(f.name))
	}
	return readings
}

// unknownHost refuses whatever the name is, since the host may have shadowed any tool.
func unknownHost(name string) *tool.Error {
	err := tool.Errorf(tool.Unavailable, tool.CodeToolHostUnknown,
		"%s did not run: the program that offers this session's tools (tool_host_id) has not registered them. Try again later.", quote(name))
	err.Retryable = true
	return err
}

// A lookup is all that a name could stand for.
type lookup struct {
	name  string
	forms []form
	// hits holds each tool once, in scope or not.
	hits []hit
	// exact means that there is one hit, and that a form is its very name.
	exact bool
}

type hit struct {
	match
	form *form
}

func (v view) lookUp(name string) *lookup {
	l := &lookup{name: name, forms: forms(name)}
	if e := v.exact(v.session, name); e != nil {
		l.hits, l.exact = []hit{{match{entry: e}, &l.forms[0]}}, true
		return l
	}
	seen := map[*Entry]bool{}
	for i := range l.forms {
		f := &l.forms[i]
		if e := v.exact(v.session, f.name); e != nil && len(l.hits) == 0 {
			l.hits, l.exact = []hit{{match{entry: e}, f}}, true
			return l
		}
		if aliased := v.aliased(f); aliased != nil && len(l.hits) == 0 {
			l.hits = aliased
			return l
		}
		for _, ns := range v.namespaces {
			for _, m := range ns.spellings()[fold(f.name)] {
				if !seen[m.entry] && !v.shadowed(m.entry) {
					seen[m.entry], l.hits = true, append(l.hits, hit{m, f})
				}
			}
		}
	}
	return l
}

// aliased returns the tools in scope to which the operator gave the form as a name.
func (v view) aliased(f *form) (hits []hit) {
	for _, ns := range v.namespaces {
		for _, m := range ns.spellings()[fold(f.name)] {
			if m.alias && v.offers(m.entry) && !slices.Contains(hits, hit{m, f}) {
				hits = append(hits, hit{m, f})
			}
		}
	}
	return hits
}

// awaited returns a source that is not up and without which the name cannot be resolved, or nil.
func (v view) awaited(l *lookup, repair bool) *tool.Source {
	if l.exact || !slices.ContainsFunc(v.sources, func(s tool.Source) bool { return s.State != tool.Up || s.Locked != "" }) {
		return nil
	}
	bare := l.forms[len(l.forms)-1].name
	if owner := v.owner(bare); owner != nil {
		listed := slices.ContainsFunc(l.hits, func(h hit) bool { return strings.HasPrefix(h.entry.Spec.Name, owner.Prefix) })
		hidden := !mayShow(v.session, owner.Prefix) || strings.HasPrefix(bare, owner.Prefix) && !v.session.Sees(bare)
		if owner.State == tool.Up && owner.Locked == "" || owner.State != tool.Starting && listed || hidden {
			return nil
		}
		return owner
	}
	if server, _ := splitName(bare); server != "" || bare == "" || !repair {
		return nil
	}
	// Any server may turn out to have a tool of this name.
	for i, s := range v.sources {
		if s.State == tool.Starting && v.reaches(&s) && mayShow(v.session, s.Prefix) {
			return &v.sources[i]
		}
	}
	return nil
}

func (v view) reaches(s *tool.Source) bool { return s.Host == "" || s.Host == v.session.ToolHost }

// owner returns the source whose prefix the name has: as it is written if possible, and then the longest.
func (v view) owner(name string) (owner *tool.Source) {
	for _, has := range []func(name, prefix string) bool{strings.HasPrefix, claims} {
		for i, s := range v.sources {
			if s.Prefix != "" && v.reaches(&s) && (owner == nil || len(s.Prefix) > len(owner.Prefix)) && has(name, s.Prefix) {
				owner = &v.sources[i]
			}
		}
		if owner != nil {
			break
		}
	}
	return owner
}

// mayShow is false only if no name with the prefix can be in the session's scope.
func mayShow(session *tool.Session, prefix string) bool {
	admits := func(pattern string) bool {
		i := strings.IndexAny(pattern, "*?")
		return strings.HasPrefix(pattern, prefix) || i >= 0 && strings.HasPrefix(prefix, pattern[:i])
	}
	covers := func(pattern string) bool { return strings.HasSuffix(pattern, "*") && tool.Match(pattern, prefix) }
	return !slices.ContainsFunc(session.Disabled, covers) &&
		!slices.ContainsFunc(session.Allowed, func(patterns []string) bool { return !slices.ContainsFunc(patterns, admits) })
}

// split parts the hits that are in scope from those that are not.
func (v view) split(l *lookup) (in, out []hit) {
	for _, h := range l.hits {
		if h.entry.inScope(v.session) {
			in = append(in, h)
		} else {
			out = append(out, h)
		}
	}
	return in, out
}

func (v view) decide(request *tool.Request, l *lookup, repair bool) (*Entry, []tool.Repair, *tool.Error) {
	in, out := v.split(l)
	name := quote(l.name)
	code, problem := tool.CodeToolNotFound, fmt.Sprintf("There is no tool named %s, so nothing ran.", name)
	switch {
	case len(in) > 1:
		code, problem = tool.CodeToolAmbiguous, fmt.Sprintf("The name %s could mean several tools, so nothing ran.", name)
	case len(in) == 1 && !slices.ContainsFunc(out, func(h hit) bool { return v.rivals(h, in[0]) }):
		if repair {
			return in[0].entry, in[0].repairs(), nil
		}
	case len(out) > 0 || v.withheld(l.name):
		code, problem = tool.CodeToolNotAvailable, fmt.Sprintf("The tool %s is not available in this session, so nothing ran.", name)
		if len(out) > 0 && !out[0].entry.offer.Covers(v.session, out[0].entry.Spec.Name) {
			problem += " " + out[0].entry.offer.Why
		}
	case l.forms[0].name == "" && len(l.name) <= maxNameBytes:
		problem = "The call has no tool name, so nothing ran."
	}
	err := tool.Errorf(tool.ToolNotFound, code, "%s", problem)
	suggested := v.suggest(l, in, request.RawArguments)
	for _, e := range suggested {
		err.Suggestions = append(err.Suggestions, e.Spec.Name)
	}
	err.Message += advice(suggested)
	return nil, nil, err
}

// withheld reports whether the name would be out of scope, on a source that has not listed its tools.
func (v view) withheld(name string) bool {
	if v.session.Sees(name) {
		return false
	}
	owner := v.owner(name)
	return owner != nil && owner.State != tool.Up
}

// rivals reports whether a tool out of scope is as likely meant as the one in scope, so that running
// the latter would swap it for a sibling. One that is merely not among the allowed tools was never
// shown to the model, and counts only if the name is closer to it. One that was disabled always counts.
func (v view) rivals(out, in hit) bool {
	return in.short && !out.short || out.entry.disabled || tool.MatchAny(v.session.Disabled, out.entry.Spec.Name)
}

func (h hit) repairs() []tool.Repair {
	name, repairs := h.entry.Spec.Name, slices.Clip(h.form.repairs)
	switch {
	case h.alias:
		return append(repairs, tool.Repair{Kind: "name_alias", Detail: "read the name as an alias of " + name})
	case h.short:
		return append(repairs, tool.Repair{Kind: "name_missing_prefix", Detail: "completed the name to " + name})
	case strings.EqualFold(name, h.form.name) && name != h.form.name:
		return append(repairs, tool.Repair{Kind: "name_case", Detail: "respelled the name as " + name})
	case name != h.form.name:
		return append(repairs, tool.Repair{Kind: "name_separator", Detail: "respelled the name as " + name})
	}
	return repairs
}

func advice(suggested []*Entry) string {
	if len(suggested) == 0 {
		return " Call one of the tools that you were given, by its exact name."
	}
	names := make([]string, len(suggested))
	for i, e := range suggested {
		names[i] = e.Spec.Name
	}
	best := suggested[0]
	return fmt.Sprintf(" Did you mean %s? Use the exact name.\n%s: %s\nParameters: %s",
		strings.Join(names, " or "), best.Spec.Name, summary(best.Spec.Description), best.Schema.Signature())
}

// sentenceEnd matches where a sentence ends, and the abbreviations that only look so.
var sentenceEnd = regexp.MustCompile(`(?i)\b(?:e\.g|i\.e|etc|vs)\.|([.!?](?: |$)|[。！？])`)

// summary gives the first whole sentences of a description, or nothing if even one is too long.
func summary(description string) string {
	const longest = 300
	var opening string
	for line := range strings.Lines(text.Head(strings.TrimSpace(description), 4*longest)) {
		line = strings.TrimSpace(line)
		if line == "" || opening != "" && strings.ContainsAny(line[:1], "-*#") {
			break
		}
		opening = strings.TrimSpace(opening + " " + line)
		if strings.ContainsAny(line[len(line)-1:], ".!?:") {
			break
		}
	}
	if len(opening) <= longest && strings.TrimRight(opening, ":,;：") == opening {
		return opening
	}
	end := 0
	for _, at := range sentenceEnd.FindAllStringSubmatchIndex(opening, -1) {
		if at[2] >= 0 && at[1] <= longest {
			end = at[1]
		}
	}
	return strings.TrimSpace(opening[:end])
}

func quote(name string) string { return fmt.Sprintf("%q", text.Clip(name, 200)) }
