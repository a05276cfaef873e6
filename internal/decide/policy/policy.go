// Package policy applies the operator's rules to a call: allow, ask or deny.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Policy is the config's "policy" block.
type Policy struct {
	// Default is the verdict where no rule matches. Nil leaves it to the tool.
	Default *tool.Verdict `yaml:"default"`
	Rules   []Rule        `yaml:"rules"`

	// index holds an *index of Rules, made by the first decision. Rules must not change after that.
	index atomic.Value
}

// Rule gives a verdict on the calls that it matches.
type Rule struct {
	// Tools holds patterns. Without any, the rule is for every tool.
	Tools    []string      `yaml:"tools"`
	When     *Condition    `yaml:"when"`
	Decision *tool.Verdict `yaml:"decision"`
	Reason   string        `yaml:"reason"`
	// Name stands for the rule in records and metrics. The default is its place in the list.
	Name string `yaml:"name"`
	// Shadow makes the rule decide nothing, and record what it would have decided.
	Shadow bool `yaml:"shadow"`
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
	// Script says that the call only makes others, so that the policy's default is left to those.
	Script  bool
	Session *tool.Session
	// Args gives the arguments with the schema's defaults. It is called only if a condition is.
	Args    func() map[string]any
	Shell   *tool.Shell
	Meaning tool.Meaning
}

// Decision is the policy's answer.
type Decision struct {
	Verdict tool.Verdict
	// Reason is empty for Allow.
	Reason string
	// By names the rule that gave the verdict, or is "policy.default".
	By string
	// Shadows holds the verdicts of the rules in shadow mode that match.
	Shadows []Shadow
	// Faults holds an error for each condition that could not be evaluated.
	Faults []error
}

// Shadow is what something in shadow mode would have decided.
type Shadow struct {
	Name    string
	Verdict tool.Verdict
	Reason  string
}

func (r *Rule) name(place int) string { return cmp.Or(r.Name, fmt.Sprintf("policy.rules[%d]", place)) }

// Applies reports whether a condition that restricts calls holds for one: as it is written, or in
// any reading of it. It also does where it cannot be evaluated.
func (c *Condition) Applies(in Input) bool {
	judged := call{Input: in, line: ReadLine(in.Shell), variables: variables(in)}
	holds, err := judged.anyGives(true, c, judged.line.Suspects, in.Meaning.Readings)
	return holds || err != nil || c.onCommands && !judged.line.Readable
}

// Decide gives the strictest verdict among the rules that match, or the default if none does.
func (p *Policy) Decide(in Input) Decision {
	d := Decision{Verdict: *cmp.Or(p.Default, &in.Default), By: "policy.default"}
	switch {
	case in.Script:
		d.Verdict = tool.Allow
	case d.Verdict == tool.Allow:
	case p.Default == nil:
		d.Reason = "This tool's default is to " + d.Verdict.String() + "."
	default:
		d.Reason = "No rule matches, and the policy's default is to " + d.Verdict.String() + "."
	}
	rules := p.indexed()
	candidates := rules.naming(in.Tool)
	if len(candidates) == 0 && (in.Shell == nil || !rules.guardsCommands) {
		return d
	}
	c := call{Input: in, line: ReadLine(in.Shell), variables: variables(in)}
	matched := false
	doubt := ""
	if rules.guardsCommands && !c.line.Readable {
		doubt = "The policy has rules on commands, and what this call will run cannot be told beforehand."
	}
	for _, i := range candidates {
		rule := &p.Rules[i]
		verdict := *rule.Decision
		if matched && verdict >= d.Verdict && !rule.Shadow {
			continue
		}
		matches, err := c.matches(rule)
		if err != nil {
			matches = verdict != tool.Allow
			d.Faults = append(d.Faults, fmt.Errorf("the condition of policy.rules[%d] failed on %s and counts as matched=%t: %w; "+
				`guard an optional key as in has(args.force) && args.force, or args.?force.orValue(false)`, i, in.Tool, matches, err))
		}
		switch {
		case rule.Shadow:
			if matches {
				d.Shadows = append(d.Shadows, Shadow{rule.name(i), verdict, rule.Reason})
			}
		case matches:
			matched, d.Verdict, d.By = true, verdict, rule.name(i)
			d.Reason = cmp.Or(rule.Reason, fmt.Sprintf("policy.rules[%d] says to %s.", i, verdict))
			if err != nil {
				d.Reason += " (Its condition could not be evaluated, which counts as a match.)"
			}
		case verdict != tool.Allow && doubt == "" && !c.globsGive(false, rule, c.line.Suspects):
			doubt = fmt.Sprintf("Whether policy.rules[%d] applies depends on the files that a glob matches. Naming them would settle it.", i)
		case verdict != tool.Allow && doubt == "" && c.matchesRespelled(rule):
			doubt = fmt.Sprintf("policy.rules[%d] applies to another spelling of a path in this command.", i)
		}
	}
	if d.Verdict == tool.Allow {
		d.Reason = doubt
		if doubt != "" {
			d.Verdict = tool.Ask
		}
	}
	return d
}

// A call is an Input while rules are tried on it.
type call struct {
	Input
	line      Line
	variables map[string]any
}

// matches tries a rule that names the call's tool.
func (c *call) matches(r *Rule) (bool, error) {
	switch {
	case *r.Decision == tool.Allow:
		return c.allowedBy(r)
	case r.When == nil:
		return true, nil
	}
	return c.anyGives(true, r.When, c.line.Suspects, c.Meaning.Readings)
}

func (c *call) allowedBy(r *Rule) (bool, error) {
	switch {
	case !c.line.Readable:
		return false, nil
	case r.When == nil:
		return true, nil
	case r.When.onCommands && c.Shell == nil && len(r.Tools) == 0, r.When.onPaths && c.Meaning.Paths == nil:
		return false, nil // all(…) holds for an empty list, which must not allow every other tool.
	}
	var readings []map[string]any
	if c.Meaning.Indirect {
		readings = c.Meaning.Readings
	}
	fails, err := c.anyGives(false, r.When, c.line.Commands, readings)
	if err == nil && !fails && slices.ContainsFunc(c.line.Commands, climbs) {
		if commands := respelled(c.line.Commands); commands != nil {
			fails, err = c.anyGives(false, r.When, commands, readings)
		}
	}
	return err == nil && !fails && c.globsGive(true, r, c.line.Commands), err
}

// anyGives reports whether the condition gives want for the call as written, or for one of the readings.
func (c *call) anyGives(want bool, when *Condition, commands any, readings []map[string]any) (bool, error) {
	c.variables["commands"] = commands
	got, err := when.holds(c.variables)
	if err != nil || got == want || !when.onArgs {
		return got == want, err
	}
	for _, reading := range readings {
		args := maps.Clone(c.variables["args"].(func() any)().(map[string]any))
		maps.Copy(args, reading)
		read := maps.Clone(c.variables)
		read["args"] = args
		if got, err := when.holds(read); err != nil || got == want {
			return got == want, err
		}
	}
	return false, nil
}

// matchesRespelled reports whether a rule may match once the paths in the commands are cleaned.
func (c *call) matchesRespelled(r *Rule) bool {
	if r.When == nil || !r.When.onCommands {
		return false
	}
	commands := respelled(c.line.Suspects)
	if commands == nil {
		return false
	}
	matches, err := c.anyGives(true, r.When, commands, c.Meaning.Readings)
	return matches || err != nil || !c.globsGive(false, r, commands)
}

// globsGive reports whether a rule that gave want for the words as written does so whatever the globs match.
func (c *call) globsGive(want bool, r *Rule, commands [][]string) bool {
	if len(c.line.globs) == 0 || r.When == nil || !r.When.onCommands {
		return true
	}
	var readings []map[string]any
	if !want {
		readings = c.Meaning.Readings
	}
	for _, extra := range extraMatches {
		if other, err := c.anyGives(!want, r.When, c.line.withGlobs(commands, extra), readings); other || err != nil {
			return false
		}
	}
	return true
}

// Refusal words a decision that denies a call of the tool.
func (d Decision) Refusal(name string) *tool.Error {
	return tool.Deniedf(tool.PolicyViolation, tool.CodePolicyDenied, "The policy does not allow this call of %s. %s", name, d.Reason)
}
