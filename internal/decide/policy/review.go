package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Unmatched words a warning for each pattern that matches none of the tools.
func (p *Policy) Unmatched(tools []string) (warnings []string) {
	known := map[string]bool{}
	for _, name := range tools {
		known[name] = true
	}
	for i, rule := range p.Rules {
		for _, pattern := range rule.Tools {
			matches := func(name string) bool { return tool.Match(pattern, name) }
			if !known[pattern] && (!strings.ContainsAny(pattern, "*?") || !slices.ContainsFunc(tools, matches)) {
				warnings = append(warnings, fmt.Sprintf("policy.rules[%d]: the pattern %q matches no known tool; "+
					"check its spelling with `sidecar tools`, unless the tool is still to come, as an agent's own is", i, pattern))
			}
		}
	}
	return warnings
}

// Changes words how next differs from p. The order of rules does not count.
func (p *Policy) Changes(next *Policy) (changes []string) {
	if before, after := p.defaultWord(), next.defaultWord(); before != after {
		changes = append(changes, fmt.Sprintf("the default was %s and is now %s", before, after))
	}
	for _, rule := range p.missingFrom(next) {
		changes = append(changes, "removed "+rule)
	}
	for _, rule := range next.missingFrom(p) {
		changes = append(changes, "added "+rule)
	}
	return changes
}

func (p *Policy) defaultWord() string {
	if p.Default == nil {
		return "each tool's own"
	}
	return p.Default.String()
}

func (p *Policy) missingFrom(other *Policy) (missing []string) {
	has := map[string]bool{}
	for _, rule := range other.Rules {
		has[rule.String()] = true
	}
	for i, rule := range p.Rules {
		if !has[rule.String()] {
			missing = append(missing, fmt.Sprintf("policy.rules[%d]: %s", i, rule))
		}
	}
	return missing
}

// String words the whole rule.
func (r Rule) String() string {
	words := r.Decision.String() + " " + cmp.Or(strings.Join(r.Tools, ", "), "every tool")
	if r.When != nil {
		words += " when " + r.When.source
	}
	if r.Shadow {
		words += " in shadow mode"
	}
	if r.Reason != "" {
		words += " (" + r.Reason + ")"
	}
	return words
}
