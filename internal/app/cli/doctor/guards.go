package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxNamed is how many tools one finding names.
const maxNamed = 5

// traits are those of a tool once the config's overrides are applied.
type traits struct {
	readOnly bool
	// needsHold says that only a hold keeps a model from making its effect twice.
	needsHold bool
}

// guards reviews the guards that a config must switch on. It finds no faults, since a config without
// them is valid, and the agent's own tools are unknown until the agent runs.
func (r *report) guards(c *config.Config, d *daemon.Daemon) {
	tools := map[string]traits{}
	for _, source := range d.Sources() {
		for _, t := range source.Tools {
			spec := t.Spec()
			override := d.Override(spec.Name)
			readOnly := *cmp.Or(override.ReadOnly, &spec.ReadOnly)
			idempotent := *cmp.Or(override.Idempotent, &spec.Idempotent)
			disabled := spec.Disabled || override.Disabled != nil && *override.Disabled
			// The other built-in tools change only the workspace, where the model can look for itself.
			external := source.Kind != tool.Builtin || spec.Name == "remote_trigger"
			harmless := readOnly || idempotent || disabled || !external
			tools[spec.Name] = traits{readOnly: readOnly, needsHold: !harmless && override.EffectKey == nil}
		}
	}
	r.holds(c, tools)
	r.flow(c)
	r.names(c, tools)
}

func (r *report) holds(c *config.Config, tools map[string]traits) {
	switch hold := c.Chain.Effects.HoldRepeats; {
	case hold == nil:
		r.add(OK, "effects", "repeats are held, unless a session allows them", "")
		return
	case *hold:
		r.add(OK, "effects", "repeats are held in every session", "")
		return
	}
	var open []string
	for name, t := range tools {
		if t.needsHold {
			open = append(open, name)
		}
	}
	if len(open) == 0 {
		return
	}
	slices.Sort(open)
	r.add(Warning, "effects", "unless its session sets hold_repeats, a model can repeat a lost write of "+some(open),
		"Take effects.hold_repeats: false out, or give each tool an effect_key.")
}

func (r *report) flow(c *config.Config) {
	switch flow := c.Chain.Flow; {
	case !flow.On():
		r.add(Warning, "flow", "it is off, so a tool's output can steer where a write goes", "Set flow: {mode: ask}; with shadow: true it only records what it would ask.")
	case flow.Shadow:
		r.add(OK, "flow", string(flow.Mode)+", in shadow: it records, and holds nothing back", "")
	default:
		r.add(OK, "flow", string(flow.Mode), "")
	}
}

// names warns of each guard that guards nothing, because it names no tool that is known.
func (r *report) names(c *config.Config, tools map[string]traits) {
	known := slices.Collect(maps.Keys(tools))
	check := func(subject, owner string, patterns ...string) {
		for _, pattern := range patterns {
			if !slices.ContainsFunc(known, func(name string) bool { return tool.Match(pattern, name) }) {
				r.add(Warning, subject, fmt.Sprintf("%s names %q, which matches no known tool", owner, pattern),
					"Check its spelling with `sidecar tools`, unless it is one of the agent's own functions.")
			}
		}
	}
	for _, quota := range c.Chain.Quotas {
		check("quotas", quota.Name, quota.Tools...)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Chain.Approvers)) {
		check("approvers", name, c.Chain.Approvers[name].Tools...)
	}
	for _, pattern := range slices.Sorted(maps.Keys(c.Tools)) {
		override := c.Tools[pattern]
		if override.EffectKey != nil {
			check("effects", "an effect_key", pattern)
		}
		if override.Destinations != nil || override.Irreversible != nil {
			check("flow", "an entry under tools", pattern)
		}
		if override.Verify == nil {
			continue
		}
		check("effects", "a verify", pattern)
		check("effects", "the verify of "+pattern, override.Verify.Tool)
		if t, ok := tools[override.Verify.Tool]; ok && !t.readOnly {
			r.add(Warning, "effects", fmt.Sprintf("the verify of %s names %s, which may write", pattern, override.Verify.Tool),
				"Name a read-only tool, or set read_only: true for it under tools.")
		}
	}
}
