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

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

const noCapabilities = "{}"

func canonical(capabilities []byte) (string, error) {
	c, _, err := wasm.ParseCapabilities(wasm.CapabilitiesName, capabilities)
	return c.String(), err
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
		return tool.Answerf(tool.InvalidParameters, tool.CodeNameTaken, "the tool was not registered: %v; repair the build with another name", err)
	case err != nil:
		return tool.Answerf(tool.ExecutionError, tool.CodeRegisterFailed, "the tool was not registered: %v", err)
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
	if saved, err := j.readRecord(j.record.ID, j.call); err == nil {
		j.record = saved // It has the approval.
	}
	var told summary
	_ = json.Unmarshal(result.JSON, &told) // A call that did not run has told nothing.
	switch {
	case result.Status == tool.OK:
		return j.accept(verdict{passed: int(told.ExamplesPassed), checks: told.Checks, warnings: told.Warnings})
	case result.Error.Code == tool.CodeInvalidWASM || result.Error.Code == tool.CodeExamplesFailed:
		return flawf(result.Error.Code, "%s", result.Error.Message)
	case result.Status == tool.ApprovalRequired:
		return tool.Answerf(tool.PolicyViolation, tool.CodeApprovalRequired, "The tool is built and tested, but not registered: it needs the operator's approval. %s\n"+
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
		return tool.Output{}, tool.Answerf(tool.ExecutionError, tool.CodeRegisterFailed, "the build or the installed tool has changed since approval was asked; repair the build with no error")
	}
	approved := r.Pending.registration
	r.Approved = &approved
	if err := b.saveRecord(r); err != nil {
		return tool.Output{}, err
	}
	v, err := b.tryApproved(ctx, call, r, module)
	if err != nil {
		return tool.Output{}, err
	}
	if err := b.install(ctx, &approved, module, r.Principal); err != nil {
		return tool.Output{}, err
	}
	r.Pending = nil
	_, _ = os.Remove(path), b.saveRecord(r) // At worst the operator is asked again.
	return summary{
		BuildID: r.ID, Name: approved.Name, Success: true, Registered: true, Phases: []string{"REGISTERING", "COMPLETE"},
		ExamplesPassed: int32(v.passed), Checks: slices.Compact(slices.Sorted(slices.Values(v.checks))), Warnings: v.warnings,
	}.output(), nil
}

// tryApproved repeats the trial with the capabilities that the operator has just approved.
func (b *Builder) tryApproved(ctx context.Context, call *tool.Call, r *record, module []byte) (verdict, error) {
	if !b.tries(r) {
		return verdict{}, nil
	}
	loaded, err := b.o.WASM.Load(ctx, r.Approved.Name, module, r.Approved.Capabilities)
	if err != nil {
		return verdict{}, tool.Answerf(tool.ExecutionError, tool.CodeRegisterFailed, "the tool was not registered: %v", err)
	}
	v, err := try(ctx, loaded, r, call, func(message, _ string) { call.Progress(tool.Event{Text: message + "\n"}) })
	v.warnOfUnjudged()
	if problem, ok := errors.AsType[*flaw](v.flaw); ok {
		e := tool.Answerf(tool.ExecutionError, problem.code, "The tool's capabilities are approved, but it fails with them, so it is not registered. %v", problem)
		e.Final = true
		return v, e
	}
	return v, err
}
