package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

// checkModule reads the tool once, so that what is registered is what was checked.
func (j *job) checkModule(ctx context.Context) error {
	j.module = readFile(j.root, j.artifact, wasm.MaxModuleBytes)
	if j.module == nil {
		return flawf(tool.CodeInvalidWASM, "%s is larger than %d MiB.", j.artifact, wasm.MaxModuleBytes>>20)
	}
	declared := readFile(j.root, wasm.CapabilitiesName, maxSourceBytes)
	if declared == nil {
		declared = readFile(j.root, j.need.Name+"."+wasm.CapabilitiesName, maxSourceBytes)
	}
	capabilities, _, err := wasm.ParseCapabilities(wasm.CapabilitiesName, declared)
	if err != nil {
		return flawf(tool.CodeInvalidWASM, "%v", err)
	}
	j.capabilities, j.need.Capabilities = capabilities.String(), nil
	if j.capabilities != noCapabilities {
		j.need.Capabilities = json.RawMessage(j.capabilities)
	}
	if err := j.doubt(j.checkSecrets(capabilities)); err != nil || !j.tries(j.record) {
		return err
	}
	loaded, err := j.o.WASM.Load(ctx, j.need.Name, j.module, declared)
	if err != nil {
		return cmp.Or(ctx.Err(), flawf(tool.CodeInvalidWASM, "The tool does not load: %v", err))
	}
	for _, warning := range loaded.Warnings {
		j.warn(warning)
	}
	v, err := try(ctx, loaded, j.record, j.call, j.log)
	if err != nil {
		return err
	}
	if !j.o.AutoRegister || j.record.Approved.equals(&registration{j.need.Name, json.RawMessage(j.capabilities)}) {
		v.warnOfUnjudged() // Otherwise they are run again, once the operator has approved.
	}
	if err := j.accept(v); err != nil {
		return err
	}
	return j.doubt(checkPlaceholders(loaded))
}

// tries reports whether a build's tool is loaded and called before it is registered.
func (b *Builder) tries(r *record) bool {
	return b.o.ValidateWASM || slices.ContainsFunc(r.Examples, func(e keptExample) bool { return !e.Drafted })
}

func checkPlaceholders(loaded *wasm.Tool) error {
	switch {
	case strings.Contains(loaded.Description, guest.PlaceholderDescription):
		return flawf(tool.CodeUntouchedScaffold, "The tool's description is still the scaffold's placeholder. Say what the tool does: a model chooses it by that.")
	case sameJSON(string(loaded.Schema), guest.PlaceholderSchema):
		return flawf(tool.CodeUntouchedScaffold, `The tool's schema is still the scaffold's placeholder. Name and describe its parameters, and add an "examples" list.`)
	}
	return nil
}

func (b *Builder) checkSecrets(c wasm.Capabilities) error {
	configured := slices.Collect(maps.Keys(b.o.Secrets()))
	for _, wanted := range c.Secrets.Allowed {
		if !slices.ContainsFunc(configured, func(name string) bool { return tool.Match(wanted, name) }) {
			return flawf(tool.CodeInvalidWASM, "%s names the secret %q, which is not configured. %s", wasm.CapabilitiesName, wanted, b.describeSecrets())
		}
	}
	return nil
}

// try puts the build's examples to a tool, or else makes one call with arguments from its schema. The tool
// has those of its capabilities that the operator has approved, as far as they only read.
func try(ctx context.Context, loaded *wasm.Tool, r *record, call *tool.Call, log func(message, details string)) (verdict, error) {
	var approved wasm.Capabilities
	if r.Approved != nil {
		approved, _, _ = wasm.ParseCapabilities(wasm.CapabilitiesName, r.Approved.Capabilities) // It was read before it was approved.
	}
	v, err := judge(r.Examples, func(e example) (answer, error) {
		trial, err := loaded.Try(ctx, call, approved, cmp.Or(string(e.Input), "{}"))
		a := answer{output: cmp.Or(string(trial.JSON), trial.Text), withheld: trial.Withheld}
		if err != nil {
			a.failure = "It failed: " + err.Error()
		}
		return a, ctx.Err()
	}, log)
	if err != nil || v.flaw != nil {
		return v, err
	}
	if v.passed > 0 {
		v.checks = append(v.checks, "trial_call")
		return v, nil
	}
	var schema map[string]any
	_ = json.Unmarshal(loaded.Schema, &schema) // Load has compiled it.
	params, _ := json.Marshal(sample(schema, 0))
	trial, err := loaded.Try(ctx, call, approved, string(params))
	failure, _ := errors.AsType[*tool.Error](err)
	switch {
	case ctx.Err() != nil || err != nil && failure == nil:
		return v, cmp.Or(ctx.Err(), err)
	case trial.Withheld:
		log(fmt.Sprintf("The trial call with %s shows nothing yet: a trial may only read, and only what the operator has approved.", params), "")
	case err == nil:
		log(fmt.Sprintf("The tool answered %s.", params), cmp.Or(trial.Text, string(trial.JSON)))
		v.checks = append(v.checks, "trial_call")
	case failure.Code == tool.CodeInvalidArguments:
		v.flaw = flawf(tool.CodeInvalidWASM, `No arguments could be made up for a trial call; give the schema an "examples" list with one whole set. %s was refused: %v`, params, err)
	case failure.Code != tool.CodeToolError || strings.Contains(failure.Message, "not implemented"):
		v.flaw = flawf(tool.CodeInvalidWASM, "The tool failed on a trial call with %s: %v", params, err)
	case r.Scaffolded:
		v.flaw = flawf(tool.CodeInvalidWASM, `The tool answered a trial call with an error. Mend it, or give the schema an "examples" list with arguments that work. %s gave: %v`, params, err)
	default:
		v.warnings = append(v.warnings, fmt.Sprintf("A trial call with %s was answered with an error: %v", params, err))
	}
	return v, nil
}

func (v *verdict) warnOfUnjudged() {
	if v.unjudged > 0 {
		v.warnings = append(v.warnings, fmt.Sprintf("%d of the examples could not be checked: a trial may only read, and only what the operator has approved.", v.unjudged))
	}
}

// sample makes up a value for a schema, from its own examples where it has any.
func sample(schema any, depth int) any {
	s, _ := schema.(map[string]any)
	first := func(key string) (any, bool) {
		if list, ok := s[key].([]any); ok && len(list) > 0 {
			return list[0], true
		}
		return s[key], s[key] != nil
	}
	for _, key := range []string{"examples", "enum"} {
		if value, ok := first(key); ok {
			return value
		}
	}
	for _, key := range []string{"const", "default"} {
		if s[key] != nil {
			return s[key]
		}
	}
	if depth > 10 {
		return nil
	}
	atLeast := func(key string, least float64) float64 {
		n, _ := s[key].(float64)
		return max(n, least)
	}
	switch kind, _ := first("type"); {
	case kind == "object" || s["properties"] != nil || depth == 0:
		properties, _ := s["properties"].(map[string]any)
		required, _ := s["required"].([]any)
		value := map[string]any{}
		for _, name := range required {
			value[fmt.Sprint(name)] = sample(properties[fmt.Sprint(name)], depth+1)
		}
		return value
	case kind == "array":
		return slices.Repeat([]any{sample(s["items"], depth+1)}, int(min(atLeast("minItems", 1), 3)))
	case kind == "integer" || kind == "number":
		return atLeast("minimum", atLeast("exclusiveMinimum", 0)+1)
	case kind == "boolean":
		return false
	}
	for _, key := range []string{"anyOf", "oneOf"} {
		if option, ok := first(key); ok {
			return sample(option, depth+1)
		}
	}
	return strings.Repeat("a", int(min(atLeast("minLength", 1), 1000)))
}
