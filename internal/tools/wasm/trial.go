package wasm

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Trial is the outcome of Try.
type Trial struct {
	tool.Output
	// Withheld says that the tool asked for something that its capabilities cover, and that the trial did not give.
	Withheld bool
}

var errWithheld = errors.New("this is a trial call, which may only read, and only what the operator has approved")

// Try calls the tool for the builder's call, with no effect and so with no need of the gate: of its capabilities it
// has only those that read and that approved covers too. The error is a *tool.Error unless ctx was cancelled. Its code
// is "tool_error" if the tool itself answered with an error, and "invalid_arguments" if params does not fit its schema.
func (t *Tool) Try(ctx context.Context, call *tool.Call, approved Capabilities, params string) (Trial, error) {
	checked, _, invalid := t.schema.Read(params, true)
	if invalid != nil {
		return Trial{}, invalid
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in := &instance{tool: t, ctx: ctx, call: call, granted: t.Capabilities, approved: &approved, secrets: t.manager.Secrets.With(call.Session.Credentials)}
	output, err := t.execute(in, string(checked), "{}")
	return Trial{output, in.withheld}, err
}

// withholds reports whether this is a trial that does not give something which the tool's capabilities cover.
func (in *instance) withholds(covered func(approved *Capabilities) bool) bool {
	if in.approved == nil || covered(in.approved) {
		return false
	}
	in.withheld = true
	return true
}
