package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// ToolName is the tool through which every build runs.
const ToolName = "build_software"

// ErrNoModel is the refusal of a build that needs a model where none is configured.
var ErrNoModel = errors.New("the build cannot start")

// modelTools are what the model works with.
var modelTools = []string{"exec_command", "write_stdin", "read_file", "write_file", "list_dir", "apply_patch", "remote_trigger"}

// Spec implements tool.Tool.
func (*Builder) Spec() tool.Spec {
	return tool.Spec{
		Name: ToolName,
		Description: "Have software written, built and tested. A wasm_tool becomes a tool that you can call. " +
			"Give description, source_dir or repair. It takes minutes.",
		Schema: []byte(`{"type":"object","properties":{
"description":{"type":"string","minLength":1,"maxLength":65536,"description":"What to build, with its inputs and outputs."},
"type":{"type":"string","description":"wasm_tool, cli_binary, library, script or web_service."},
"language":{"type":"string","description":"rust, python, typescript, javascript, go or bash. For wasm_tool: rust or go."},
"name":{"type":"string","maxLength":256},
"requirement":{"type":"object","description":"In place of a description.","properties":{
"name":{"type":"string"},"description":{"type":"string","minLength":1},"software_type":{"type":"string"},"language":{"type":"string"},
"input_spec":{"type":"string"},"output_spec":{"type":"string"},"dependencies":{"type":"array","items":{"type":"string"}},
"capabilities":{"type":"object","description":"What a wasm_tool may do, as in its capabilities file."}},
"required":["description"],"additionalProperties":false},
"examples":{"type":"array","maxItems":50,"description":"Checks. input: JSON or stdin. args: arguments, or method and path.",
"items":{"type":"object","properties":{"args":{"type":"array","items":{"type":"string"}},"input":{},"output":{},"hidden":{"type":"boolean"}},"additionalProperties":false}},
"source_dir":{"type":"string","minLength":1,"maxLength":4096,"description":"A project to build as it is."},
"repair":{"type":"object","description":"Go on with an earlier build.","properties":{"build_id":{"type":"string"},"error":{"type":"string","maxLength":65536}},
"required":["build_id"],"additionalProperties":false},
"register":{"type":"object","description":"Only as a result tells you.",
"properties":{"name":{"type":"string"},"capabilities":{"type":"object"}},"required":["name","capabilities"],"additionalProperties":false},
"build_id":{"type":"string"}},
"additionalProperties":false}`),
		Default:  tool.Ask,
		Unlisted: []string{"requirement"},
		// The operator approves a name and its capabilities, so a build that is sent again can use the approval.
		Cosmetic: []string{"build_id"},
	}
}

type arguments struct {
	Description string        `json:"description,omitempty"`
	Type        Type          `json:"type,omitempty"`
	Language    Language      `json:"language,omitempty"`
	Name        string        `json:"name,omitempty"`
	Requirement *requirement  `json:"requirement,omitempty"`
	SourceDir   string        `json:"source_dir,omitempty"`
	Repair      *repair       `json:"repair,omitempty"`
	Register    *registration `json:"register,omitempty"`
	BuildID     string        `json:"build_id,omitempty"`
	Examples    []example     `json:"examples,omitempty"`
}

type repair struct {
	BuildID string `json:"build_id"`
	Error   string `json:"error,omitempty"`
}

// A plan is a call, with all that can be known of it without a model.
type plan struct {
	arguments
	model *llm.Client
	// record is the earlier build, for repair and register.
	record *record
	// need is complete unless there is a Description.
	need   requirement
	source string
	tools  []*tool.Spec
}

func (b *Builder) plan(call *tool.Call) (*plan, error) {
	p := new(plan)
	if err := call.Decode(&p.arguments); err != nil {
		return nil, err
	}
	inputs := slices.DeleteFunc([]bool{p.Description != "", p.Requirement != nil, p.SourceDir != "", p.Repair != nil, p.Register != nil}, func(given bool) bool { return !given })
	if len(inputs) != 1 || p.BuildID != "" && p.Register == nil {
		return nil, tool.Invalid("give exactly one of description, requirement, source_dir and repair")
	}
	var err error
	if p.Register != nil {
		p.record, err = b.readRecord(p.BuildID, call)
		if err == nil && !p.record.Pending.equals(p.Register) {
			err = tool.Invalid("the build %s has no tool of that name and those capabilities waiting to be registered", p.BuildID)
		}
		return p, err
	}
	if p.SourceDir == "" {
		if p.model, err = llm.New(b.o.Model); err != nil {
			return nil, &tool.Error{Category: tool.ExecutionError, Code: tool.CodeModelNotConfigured, Message: fmt.Sprintf("%v. Only source_dir works without one.", err)}
		}
		scope := call.Session.Narrow(modelTools)
		scope.ToolHost = ""
		if p.tools = b.o.Tools(&scope); !slices.ContainsFunc(p.tools, func(s *tool.Spec) bool {
			return s.Name == "write_file" || s.Name == "apply_patch" || s.Name == "exec_command"
		}) {
			return nil, tool.Answerf(tool.PolicyViolation, tool.CodeToolsOutOfScope, "a build works with the session's own tools, and none of write_file, apply_patch and exec_command is in its scope")
		}
	}
	switch {
	case p.Requirement != nil:
		p.need = *p.Requirement
	case p.SourceDir != "":
		p.source, p.need, err = b.examine(call, p.SourceDir, p.Language)
	case p.Repair != nil:
		if p.record, err = b.readRecord(p.Repair.BuildID, call); err == nil {
			p.need, err = p.record.Requirement, b.checkRepair(p)
		}
	}
	if err != nil {
		return nil, err
	}
	p.override(&p.need)
	if p.Description != "" {
		err = checkPair(p.Type, p.Language)
	} else {
		err = b.fillIn(&p.need)
	}
	return p, cmp.Or(err, checkExamples(p.Examples, p.need.Type))
}

func (b *Builder) checkRepair(p *plan) error {
	was := p.record.Requirement
	switch {
	case was.Language == "" || !isFolder(b.folder(p.record.ID)):
		return tool.Answerf(tool.ResourceNotFound, tool.CodeBuildNotFound, "the build %s has no files: it ended before it made any, or they were removed. Start a new build", p.record.ID)
	case cmp.Or(p.Type, was.Type) != was.Type || cmp.Or(p.Language, was.Language) != was.Language:
		return tool.Invalid("the build %s is a %s in %s, and a repair cannot change that", p.record.ID, was.Type, was.Language)
	case len(withExamples(p.record.Examples, p.Examples)) > maxExamples:
		return tool.Invalid("the build %s has %d examples already, and may have %d", p.record.ID, len(p.record.Examples), maxExamples)
	}
	return nil
}

func (a *arguments) override(r *requirement) {
	r.Name, r.Type, r.Language = cmp.Or(a.Name, r.Name), cmp.Or(a.Type, r.Type), cmp.Or(a.Language, r.Language)
}

// fillIn decides what a requirement leaves open, and refuses one that cannot be built here.
func (b *Builder) fillIn(r *requirement) error {
	if r.Name = safeName(r.Name); r.Type == "" {
		if r.Type = WASMTool; !possible(WASMTool, cmp.Or(r.Language, Go)) {
			r.Type = Script
		}
	}
	if r.Language == "" {
		r.Language = preferredLanguage(r.Type)
	}
	if err := checkPair(r.Type, r.Language); err != nil {
		return err
	}
	if r.Type != WASMTool || !isObject(r.Capabilities) {
		r.Capabilities = nil
	}
	if r.Type != WASMTool {
		return nil
	}
	if _, _, err := wasm.ParseCapabilities("capabilities", r.Capabilities); err != nil {
		return tool.Invalid("%v", err)
	}
	if err := wasm.CheckName(r.Name); err != nil {
		return tool.Invalid("%v", err)
	}
	for _, source := range b.o.Sources() {
		taken := source.Prefix != "" && strings.HasPrefix(r.Name, source.Prefix) ||
			slices.ContainsFunc(source.Tools, func(t tool.Tool) bool { return strings.EqualFold(t.Spec().Name, r.Name) })
		if taken && source.Kind != tool.WASM && b.o.AutoRegister {
			return tool.Answerf(tool.InvalidParameters, tool.CodeNameTaken, "the tool name %q is taken by the source %s; give another name", r.Name, source.Name())
		}
	}
	return nil
}

// Inspect implements tool.Inspector.
func (b *Builder) Inspect(call *tool.Call) (tool.Traits, error) {
	p, err := b.plan(call)
	if err != nil {
		return tool.Traits{}, err
	}
	traits := tool.Traits{Timeout: b.o.Timeout + time.Minute, Bind: p.source}
	switch {
	case p.Register != nil:
		traits.LeavesGuard, traits.Bind = p.record.Pending.reason(), p.record.Pending.Replaces
	case b.o.Sandbox.Status().Tier == sandbox.None:
		traits.LeavesGuard = "This machine has no sandbox, so the build would run the project's code unconfined."
	default:
		if path := b.o.Sandbox.Unguarded(b.folder("new"), sandbox.Permissions{}); path != "" {
			traits.Ask = fmt.Sprintf("The sandbox's landlock tier cannot keep the build from %s.", path)
		}
	}
	return traits, nil
}

// Run implements tool.Tool.
func (b *Builder) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	p, err := b.plan(call)
	if err == nil && p.Register == nil && p.source != call.Traits.Bind {
		err = tool.Invalid("source_dir changed while the call waited; send it again")
	}
	if err == nil && p.Register != nil {
		return b.registerPending(ctx, call, p.record)
	}
	var j *job
	if err == nil {
		j, err = b.open(call, p)
	}
	if err != nil {
		e := tool.AsError(err)
		e.Delivery, e.Final = tool.Unsent, true
		return tool.Output{}, e
	}
	return j.run(ctx)
}

// summary is what a model is told of a build.
type summary struct {
	BuildID        string   `json:"build_id"`
	Name           string   `json:"name"`
	Success        bool     `json:"success"`
	Artifact       string   `json:"artifact_path"`
	Iterations     int32    `json:"iterations"`
	Error          string   `json:"error"`
	Phases         []string `json:"phases"`
	Registered     bool     `json:"registered"`
	Warnings       []string `json:"validation_warnings,omitempty"`
	Skipped        []string `json:"skipped_checks,omitempty"`
	Checks         []string `json:"checks,omitempty"`
	ExamplesPassed int32    `json:"examples_passed,omitempty"`
	RunCommand     string   `json:"run_command,omitempty"`
	Summary        string   `json:"summary,omitempty"`
}

func (s summary) output() tool.Output {
	data, _ := json.Marshal(s) // It holds only text and numbers.
	return tool.Output{JSON: data, Gist: fmt.Sprint(s.Name, s.Success, s.Phases)}
}
