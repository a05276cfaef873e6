// Package policy applies the operator's rules to a call: allow, ask or deny.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Policy is the config's "policy" block.
type Policy struct {
	// Default is the verdict where no rule matches. Nil leaves it to the tool.
	Default *tool.Verdict `yaml:"default"`
	Rules   []Rule        `yaml:"rules"`
}

// Rule gives a verdict on the calls that it matches.
type Rule struct {
	// Tools holds patterns. Without any, the rule is for every tool.
	Tools    []string      `yaml:"tools"`
	When     *Condition    `yaml:"when"`
	Decision *tool.Verdict `yaml:"decision"`
	Reason   string        `yaml:"reason"`
}

// Validate refuses a rule that could be mistaken for another.
func (r Rule) Validate() error {
	switch {
	case r.Decision == nil:
		return errors.New("the rule has no decision; add decision: allow, ask or deny")
	case len(r.Tools) == 0 && (r.Tools != nil || r.When == nil):
		return errors.New(`the rule names no tools; write tools: ["*"] for all of them`)
	}
	return nil
}

// Input is a call as the policy sees it.
type Input struct {
	Tool string
	// Default is the tool's own verdict.
	Default tool.Verdict
	Session *tool.Session
	// Args gives the arguments with the schema's defaults. It is called only if a condition is.
	Args  func() map[string]any
	Shell *tool.Shell
}

// Decision is the policy's answer.
type Decision struct {
	Verdict tool.Verdict
	// Reason is empty for Allow.
	Reason string
	// Faults holds an error for each condition that could not be evaluated.
	Faults []error
}

// Decide gives the strictest verdict among the rules that match, or the default if none does.
func (p *Policy) Decide(in Input) Decision {
	d := Decision{Verdict: *cmp.Or(p.Default, &in.Default)}
	switch {
	case d.Verdict == tool.Allow:
	case p.Default == nil:
		d.Reason = "This tool's default is to " + d.Verdict.String() + "."
	default:
		d.Reason = "No rule matches, and the policy's default is to " + d.Verdict.String() + "."
	}
	if in.Shell == nil && !slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.names(in.Tool) }) {
		return d
	}
	line, args := ReadLine(in.Shell), sync.OnceValue(func() any { return celValue(in.Args()) })
	matched, guardsCommands := false, false
	for i, rule := range p.Rules {
		verdict := *rule.Decision
		guardsCommands = guardsCommands || verdict != tool.Allow && rule.When != nil && rule.When.onCommands
		if matched && verdict >= d.Verdict {
			continue
		}
		matches, err := rule.matches(in, line, args)
		reason := cmp.Or(rule.Reason, fmt.Sprintf("policy.rules[%d] says to %s.", i, verdict))
		if err != nil {
			matches, reason = verdict != tool.Allow, reason+" (Its condition could not be evaluated, which counts as a match.)"
			d.Faults = append(d.Faults, fmt.Errorf("the condition of policy.rules[%d] failed on %s and counts as matched=%t: %w; "+
				`guard an optional key as in has(args.force) && args.force, or args.?force.orValue(false)`, i, in.Tool, matches, err))
		}
		if matches {
			matched, d.Verdict, d.Reason = true, verdict, reason
		}
	}
	if d.Verdict == tool.Allow {
		d.Reason = ""
		if guardsCommands && !line.Readable {
			d.Verdict, d.Reason = tool.Ask, "The policy has rules on commands, and what this call will run cannot be told beforehand."
		}
	}
	return d
}

func (r Rule) names(name string) bool { return len(r.Tools) == 0 || tool.MatchAny(r.Tools, name) }

func (r Rule) matches(in Input, line Line, args func() any) (bool, error) {
	commands := line.Suspects
	if *r.Decision == tool.Allow {
		// commands.all(…) holds for a call with no commands, which must not allow every other tool.
		if !line.Readable || in.Shell == nil && r.When != nil && r.When.onCommands && len(r.Tools) == 0 {
			return false, nil
		}
		commands = line.Commands
	}
	if !r.names(in.Tool) {
		return false, nil
	}
	if r.When == nil {
		return true, nil
	}
	return r.When.holds(map[string]any{"tool": in.Tool, "args": args, "session": sessionValue(in.Session), "commands": commands})
}
