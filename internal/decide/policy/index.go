package policy

import (
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// An index finds the rules that name a tool without trying the others.
type index struct {
	// A pattern is filed under its text before the first wildcard, or after the last if that is longer.
	byStart, byEnd map[string][]filed
	// guardsCommands says that some deny or ask rule, for whatever tool, reads commands.
	guardsCommands bool
}

type filed struct {
	pattern string
	rule    int
}

func (p *Policy) indexed() *index {
	if made, ok := p.index.Load().(*index); ok {
		return made
	}
	x := &index{byStart: map[string][]filed{}, byEnd: map[string][]filed{}}
	for i, rule := range p.Rules {
		if !rule.Shadow && *rule.Decision != tool.Allow && rule.When != nil && rule.When.onCommands {
			x.guardsCommands = true
		}
		if len(rule.Tools) == 0 {
			x.file("*", i)
		}
		for _, pattern := range rule.Tools {
			x.file(pattern, i)
		}
	}
	p.index.Store(x)
	return x
}

func (x *index) file(pattern string, rule int) {
	start := pattern[:strings.IndexAny(pattern+"*", "*?")]
	end := pattern[strings.LastIndexAny(pattern, "*?")+1:]
	if len(end) > len(start) {
		x.byEnd[end] = append(x.byEnd[end], filed{pattern, rule})
	} else {
		x.byStart[start] = append(x.byStart[start], filed{pattern, rule})
	}
}

// naming gives the positions of the rules that name the tool, in order.
func (x *index) naming(name string) (rules []int) {
	if len(x.byStart)+len(x.byEnd) == 0 {
		return nil
	}
	for cut := range len(name) + 1 {
		for _, bucket := range [][]filed{x.byStart[name[:cut]], x.byEnd[name[cut:]]} {
			for _, f := range bucket {
				if tool.Match(f.pattern, name) {
					rules = append(rules, f.rule)
				}
			}
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}
