package catalog

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Override is one entry of the config's "tools" block.
type Override struct {
	ReadOnly   *bool         `yaml:"read_only"`
	Idempotent *bool         `yaml:"idempotent"`
	Timeout    time.Duration `yaml:"timeout"`
	Retry      tool.Retry    `yaml:"retry"`
	Repeats    *tool.Limit   `yaml:"repeats"`
	Disabled   *bool         `yaml:"disabled"`

	// Aliases are other names for the tool. A tool's own name always wins over one.
	Aliases []string `yaml:"aliases"`
	// KeyAliases maps a key that models send to the parameter that it means.
	KeyAliases map[string]string `yaml:"key_aliases"`
	// Schema replaces the tool's own.
	Schema SchemaText `yaml:"schema"`
	// CheckMarkup refuses values that hold a piece of the call's markup. The default is true.
	CheckMarkup *bool `yaml:"check_markup"`

	// EffectKey is a CEL expression. Calls with the same value are one effect, whoever makes them.
	EffectKey *policy.Expression `yaml:"effect_key"`
	// EffectWindow is how long they are. The default is 24h.
	EffectWindow time.Duration `yaml:"effect_window"`
	// NotAppliedWhen is a CEL expression over args and error. A failure for which it is true changed nothing.
	NotAppliedWhen *policy.Expression `yaml:"not_applied_when" empty:"refused"`
	// Deduplicates says that the tool's service acts once for each effect_id, and remembers one for this long.
	Deduplicates time.Duration `yaml:"deduplicates"`
	// Verify settles an unknown outcome by asking a read-only tool.
	Verify *effect.Verify `yaml:"verify" empty:"refused"`

	// Output says whether outsiders can write what the tool returns. The default is untrusted.
	Output *flow.Trust `yaml:"output"`
	// Destinations are the dotted paths of the arguments that say where it sends something. [] says that it has none.
	Destinations []string `yaml:"destinations" empty:"refused"`
	// Irreversible makes every call ask in a session that has read untrusted text.
	Irreversible *bool `yaml:"irreversible" empty:"refused"`
}

// Overrides is the config's "tools" block, by pattern. Where two patterns set the same thing for a
// tool, the one with more literal characters wins.
type Overrides map[string]Override

// over returns o with its gaps filled from weaker. A field is a gap while it has its zero value.
func (o Override) over(weaker Override) Override {
	retry := o.Retry.Over(weaker.Retry)
	o.KeyAliases = merged(o.KeyAliases, weaker.KeyAliases)
	fields := reflect.ValueOf(&o).Elem()
	for i := range fields.NumField() {
		if fields.Field(i).IsZero() {
			fields.Field(i).Set(reflect.ValueOf(weaker).Field(i))
		}
	}
	o.Retry = retry
	return o
}

// matcher returns a function that gives all that the patterns say of a tool.
func (o Overrides) matcher() func(name string) Override {
	literal := func(pattern string) int {
		return len(pattern) - strings.Count(pattern, "*") - strings.Count(pattern, "?")
	}
	weakestFirst := slices.SortedFunc(maps.Keys(o), func(a, b string) int {
		return cmp.Or(literal(a)-literal(b), len(b)-len(a), strings.Compare(a, b))
	})
	return func(name string) (all Override) {
		for _, pattern := range weakestFirst {
			if tool.Match(pattern, name) {
				all = o[pattern].over(all)
			}
		}
		return all
	}
}

func (o Overrides) apply(declared []*Entry) []*Entry {
	overrideOf := o.matcher()
	entries := make([]*Entry, len(declared))
	for i, d := range declared {
		e := *d
		over := overrideOf(e.Spec.Name).over(d.Settings)
		e.Settings = over
		e.useSchema()
		e.Spec.ReadOnly = *cmp.Or(over.ReadOnly, &e.Spec.ReadOnly)
		e.Spec.Idempotent = *cmp.Or(over.Idempotent, &e.Spec.Idempotent)
		e.Spec.MaxTimeout = cmp.Or(over.Timeout, e.Spec.MaxTimeout)
		e.Spec.Deduplicates = cmp.Or(over.Deduplicates, e.Spec.Deduplicates)
		e.Spec.Retry = over.Retry.Over(e.Spec.Retry)
		e.Spec.Repeats = cmp.Or(over.Repeats, e.Spec.Repeats)
		if over.Destinations != nil {
			e.Spec.Destinations = over.Destinations
		}
		e.disabled = over.Disabled != nil && *over.Disabled || e.Spec.Disabled
		if e.Spec.Like != "" {
			like := overrideOf(e.Spec.Like)
			e.disabled, e.Spec.Repeats = e.disabled || like.Disabled != nil && *like.Disabled, cmp.Or(e.Spec.Repeats, like.Repeats)
		}
		entries[i] = &e
	}
	return entries
}

// Override gives all that the operator has said of a tool, which need not be registered.
func (c *Catalog) Override(name string) Override {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.overrides.matcher()(name)
}

// Verifies reports whether the operator has said how to verify any tool.
func (c *Catalog) Verifies() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range c.overrides {
		if o.Verify != nil {
			return true
		}
	}
	return false
}
