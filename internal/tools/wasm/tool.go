package wasm

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"golang.org/x/time/rate"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	callTimeout    = time.Minute
	maxOutputBytes = 8 << 20
	// maxDepth is how many WASM tools may be running inside one another.
	maxDepth = 4
)

// Info describes a tool, or a file in the tools folder that is none.
type Info struct {
	Name, Description string
	Schema            json.RawMessage
	Capabilities      Capabilities
	// Digest is the SHA-256 of the file, in hex.
	Digest   string
	Size     int
	Warnings []string
	// Error says why the file did not load.
	Error string
}

// A Tool is a module that has been loaded. It is safe for concurrent use.
type Tool struct {
	Info
	manager  *Manager
	spec     tool.Spec
	schema   *arguments.Schema
	requests *rate.Limiter

	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	// prefix starts the names of the tool interface's exports.
	prefix       string
	initializers []string
}

// Spec implements tool.Tool.
func (t *Tool) Spec() tool.Spec { return t.spec }

// Run implements tool.Tool.
func (t *Tool) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	about, err := json.Marshal(struct {
		Execution tool.ExecutionID `json:"execution_id"`
		Session   string           `json:"session_id"`
		Principal string           `json:"principal"`
		Key       string           `json:"idempotency_key"`
	}{call.ExecutionID, call.Session.ID, call.Session.Principal, call.Key.String()})
	if err != nil {
		return tool.Output{}, err
	}
	return t.execute(&instance{tool: t, ctx: ctx, call: call, granted: t.Capabilities, secrets: t.manager.Secrets.With(call.Session.Credentials)}, string(call.Arguments), string(about))
}

func (t *Tool) execute(in *instance, params, about string) (tool.Output, error) {
	// A nested call uses the slot of the tool that waits for it, or the two could block each other.
	if parent, nested := in.ctx.Value(instanceKey{}).(*instance); nested {
		in.parent, in.depth = parent, parent.depth+1
	} else {
		select {
		case t.manager.slots <- struct{}{}:
			defer func() { <-t.manager.slots }()
		case <-in.ctx.Done():
			e := tool.Errorf(tool.Unavailable, tool.CodeWASMBusy, "it ended while waiting for one of the %d places for WASM calls (wasm.max_concurrent).", cap(t.manager.slots))
			e.Delivery = tool.Unsent
			return tool.Output{}, e
		}
	}
	var output, failure *string
	err := in.run(func() {
		paramsAt, paramsSize := in.give(params)
		aboutAt, aboutSize := in.give(about)
		response := in.export(t.prefix+"execute", paramsAt, paramsSize, 1, aboutAt, aboutSize)
		in.view(response, 24)
		if byte(in.word(response, 0)) != 0 {
			output = new(in.textAt(response+4, maxOutputBytes, "its output"))
		}
		if byte(in.word(response, 12)) != 0 {
			failure = new(in.textAt(response+16, maxOutputBytes, "its error"))
		}
	})
	var out tool.Output
	switch {
	case output == nil:
	case json.Valid([]byte(*output)):
		out.JSON = json.RawMessage(*output)
	default:
		out.Text = *output
	}
	switch {
	case (err != nil || failure != nil) && errors.Is(in.ctx.Err(), context.Canceled):
		return out, in.ctx.Err()
	case err != nil:
		return out, in.crash(err)
	case failure != nil && in.ctx.Err() != nil:
		return out, in.failed(tool.Timeout, tool.CodeTimeout, "its time ran out: "+*failure)
	case failure != nil && strings.TrimSpace(*failure) == "":
		return out, in.failed(tool.ExecutionError, tool.CodeToolError, "it gave no reason.")
	case failure != nil:
		return out, in.failed(tool.ExecutionError, tool.CodeToolError, *failure)
	}
	return out, nil
}

// crash is the failure of a tool that never answered.
func (in *instance) crash(err error) *tool.Error {
	// What it had done by then, nobody can tell the model.
	in.unanswered = in.unanswered || in.acted
	switch {
	case in.ctx.Err() != nil:
		return in.failed(tool.Timeout, tool.CodeTimeout, err.Error())
	case errors.Is(err, errMemory):
		return in.failed(tool.ResourceExhausted, tool.CodeMemoryLimit, err.Error())
	}
	return in.failed(tool.ExecutionError, tool.CodeWASMTrap, err.Error())
}

func (in *instance) failed(category tool.Category, code, message string) *tool.Error {
	e := tool.Answerf(category, code, "%s%s", message, in.evidence())
	if e.Final = true; in.unanswered {
		e.Delivery = tool.Lost
	}
	return e
}
