package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

const (
	codeApproval   = "approval_required"
	noCapabilities = "{}"
)

func canonical(capabilities []byte) (string, error) {
	c, _, err := wasm.ParseCapabilities(wasm.CapabilitiesName, capabilities)
	return c.String(), err
}

// checkModule reads the tool once, so that what is registered is what was checked.
func (j *job) checkModule(ctx context.Context) (err error) {
	if j.module = readFile(j.root, j.artifact, wasm.MaxModuleBytes); j.module == nil {
		return flawf("invalid_wasm", "%s is larger than %d MiB.", j.artifact, wasm.MaxModuleBytes>>20)
	}
	declared := readFile(j.root, wasm.CapabilitiesName, maxSourceBytes)
	if declared == nil {
		declared = readFile(j.root, j.need.Name+"."+wasm.CapabilitiesName, maxSourceBytes)
	}
	if j.capabilities, err = canonical(declared); err != nil {
		return flawf("invalid_wasm", "%v", err)
	}
	if j.need.Capabilities = nil; j.capabilities != noCapabilities {
		j.need.Capabilities = json.RawMessage(j.capabilities)
	}
	if !j.o.ValidateWASM {
		return nil
	}
	loaded, err := j.o.WASM.Load(ctx, j.need.Name, j.module, declared)
	if err != nil {
		return cmp.Or(ctx.Err(), flawf("invalid_wasm", "The tool does not load: %v", err))
	}
	for _, warning := range loaded.Warnings {
		j.warn(warning)
	}
	var schema any
	_ = json.Unmarshal(loaded.Schema, &schema) // Load has compiled it.
	params, _ := json.Marshal(sample(schema, 0))
	output, err := loaded.Try(ctx, string(params))
	failure, _ := errors.AsType[*tool.Error](err)
	switch {
	case err == nil:
		j.log(fmt.Sprintf("The tool answered %s.", params), cmp.Or(output.Text, string(output.JSON)))
	case failure == nil || ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case failure.Code == "invalid_arguments":
		return flawf("invalid_wasm", `No arguments could be made up for a trial call; give the schema an "examples" list with one whole set. %s was refused: %v`, params, err)
	case failure.Code != "tool_error" || strings.Contains(failure.Message, "not implemented"):
		return flawf("invalid_wasm", "The tool failed on a trial call with %s: %v", params, err)
	default:
		j.warn(fmt.Sprintf("A trial call with %s, and with no capabilities, was answered with an error: %v", params, err))
	}
	return nil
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

// A registration is what the operator approves.
type registration struct {
	Name         string          `json:"name"`
	Capabilities json.RawMessage `json:"capabilities"`
}

func (r *registration) equals(other *registration) bool {
	if r == nil || r.Name != other.Name {
		return false
	}
	ours, err := canonical(r.Capabilities)
	theirs, otherErr := canonical(other.Capabilities)
	return err == nil && otherErr == nil && ours == theirs
}

// pending is a registration that waits, with its module in a file beside the record.
type pending struct {
	registration
	Digest string `json:"digest"`
	// Replaces is the digest of a tool of that name which the operator installed.
	Replaces string `json:"replaces,omitempty"`
}

func (p *pending) equals(other *registration) bool { return p != nil && p.registration.equals(other) }

func (p *pending) reason() string {
	capabilities, _ := canonical(p.Capabilities)
	reason := fmt.Sprintf("The built WASM tool %s asks for the capabilities %s.", p.Name, capabilities)
	if p.Replaces != "" {
		reason += " It would replace a tool of that name that another principal built, or the operator installed."
	}
	return reason
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// ownerFile is there while the tool of that name is one that a build installed.
func ownerFile(name string) string { return "tool-" + name + ".owner" }

// foreign gives the digest of an installed tool of that name, unless a build of the principal's made it.
func (b *Builder) foreign(ctx context.Context, name, principal string) (string, error) {
	installed, err := b.o.WASM.List(ctx)
	if i := slices.IndexFunc(installed, func(t wasm.Info) bool { return t.Name == name }); i >= 0 {
		if owner, _ := os.ReadFile(filepath.Join(b.o.Dir, ownerFile(name))); string(owner) != installed[i].Digest+principal || installed[i].Digest == "" {
			return cmp.Or(installed[i].Digest, "unreadable"), err
		}
	}
	return "", err
}

func (b *Builder) install(ctx context.Context, r *registration, module []byte, principal string) error {
	info, _, err := b.o.WASM.Install(ctx, r.Name, module, r.Capabilities)
	switch {
	case errors.Is(err, wasm.ErrNameTaken):
		return tool.Answerf(tool.InvalidParameters, "name_taken", "the tool was not registered: %v; repair the build with another name", err)
	case err != nil:
		return tool.Answerf(tool.ExecutionError, "register_failed", "the tool was not registered: %v", err)
	}
	_ = b.save(ownerFile(r.Name), []byte(info.Digest+principal)) // Without it, replacing the tool needs approval.
	return nil
}

// register installs the tool. What the operator has not seen goes to the gate first, as a call of its own.
func (j *job) register(ctx context.Context) error {
	j.enter(registering, "Registering the tool "+j.need.Name+".")
	wanted := &registration{j.need.Name, json.RawMessage(j.capabilities)}
	replaces, err := j.foreign(ctx, wanted.Name, j.record.Principal)
	if err != nil {
		return err
	}
	// A grant for this very call means that the operator was shown its arguments.
	if grant := j.call.Grant; grant != nil && !grant.Reach.Widened() && j.Requirement != nil {
		j.record.Approved = &registration{wanted.Name, j.Requirement.Capabilities}
	}
	if replaces == "" && (j.capabilities == noCapabilities || j.record.Approved.equals(wanted)) {
		err := j.install(ctx, wanted, j.module, j.record.Principal)
		j.result.Registered = err == nil
		return cmp.Or(err, j.saveRecord(j.record))
	}
	j.record.Pending = &pending{*wanted, digest(j.module), replaces}
	if err := cmp.Or(j.save(j.record.ID+".wasm", j.module), j.saveRecord(j.record)); err != nil {
		return err
	}
	request, _ := json.Marshal(arguments{Register: wanted, BuildID: j.record.ID}) // The capabilities are JSON.
	result := j.invoke(ctx, tool.Child{Name: ToolName, RawArguments: string(request), Budget: &tool.Budget{Name: string(j.call.ExecutionID) + "/register", Calls: 1}})
	j.result.Registered = result.Status == tool.OK
	if result.Escalation != nil {
		j.result.Escalation = wire.Escalation(result.Escalation)
	}
	switch result.Status {
	case tool.OK:
		return nil
	case tool.ApprovalRequired:
		return tool.Answerf(tool.PolicyViolation, codeApproval, "The tool is built and tested, but not registered: it needs the operator's approval. %s\n"+
			"Once that is given, call %s with %s, or repair the build with no error.", j.record.Pending.reason(), ToolName, request)
	}
	return result.Error
}

// registerPending is reached only with the operator's grant.
func (b *Builder) registerPending(ctx context.Context, call *tool.Call, r *record) (tool.Output, error) {
	b.mu.Lock()
	running := b.busy[r.ID] && b.feeds[call.Parent] == nil
	b.mu.Unlock()
	path := filepath.Join(b.o.Dir, r.ID+".wasm")
	module, _ := os.ReadFile(path)
	replaces, err := b.foreign(ctx, r.Pending.Name, r.Principal)
	if err != nil {
		return tool.Output{}, err
	}
	if running || digest(module) != r.Pending.Digest || replaces != "" && replaces != call.Traits.Bind {
		return tool.Output{}, tool.Answerf(tool.ExecutionError, "register_failed", "the build or the installed tool has changed since approval was asked; repair the build with no error")
	}
	approved := r.Pending.registration
	if err := b.install(ctx, &approved, module, r.Principal); err != nil {
		return tool.Output{}, err
	}
	r.Approved, r.Pending = &approved, nil
	_, _ = os.Remove(path), b.saveRecord(r) // At worst the operator is asked again.
	return summary{BuildID: r.ID, Name: approved.Name, Success: true, Registered: true, Phases: []string{"REGISTERING", "COMPLETE"}}.output(), nil
}
