// Package script is the tool run_script: JavaScript that calls other tools.
//
// A script runs in rounds. The engine runs until the script can only wait, the chain makes the calls that it has
// started, and the engine is given their results in the order in which they were started. So a script that is
// given the same results does the same again.
package script

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// Settings is the config's "scripts" block. Each limit holds for one run of a script.
type Settings struct {
	// MaxCalls is how many calls it may start.
	MaxCalls int `yaml:"max_calls"`
	// MemoryMB bounds its heap, with the results that it holds.
	MemoryMB int `yaml:"memory_mb"`
	// CPU bounds the processor time of its own code.
	CPU time.Duration `yaml:"cpu"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{MaxCalls: 1000, MemoryMB: 64, CPU: 10 * time.Second} }

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.MaxCalls < 1 || s.MaxCalls > 10_000 || s.MemoryMB < 4 || s.MemoryMB > 2048 || s.CPU <= 0 {
		return errors.New("max_calls must be from 1 to 10000, memory_mb from 4 to 2048, and cpu more than 0")
	}
	return nil
}

const (
	maxRunning   = 64
	maxCodeChars = 1 << 20
	// progressInterval is how often a script tells how far it has come.
	progressInterval = time.Second
)

const description = `Run JavaScript that calls your other tools, for work with many calls or large results. code is the body of an async function. ` +
	"`await tools.NAME(args)` gives a tool's structured output, else its text, or throws an Error with a `code`. " +
	`You see only what you return or console.log. Start independent calls together, as in ` +
	"`await Promise.all(ids.map(id => tools.refund({id})))`" + `: they then need one approval. ` +
	`Integers past 2^53 are BigInts. There are no files, network, modules or timers.`

// Runner is the tool.
type Runner struct {
	journal  *journal.Journal
	settings atomic.Pointer[Settings]
	running  atomic.Int64
	engines  engines
}

// New makes the tool. It reads long outputs from the journal.
func New(j *journal.Journal, s Settings) *Runner {
	r := &Runner{journal: j}
	r.Reload(s)
	return r
}

// Reload gives new settings to the scripts that start from now on.
func (r *Runner) Reload(s Settings) { r.settings.Store(&s) }

// Close ends the process that waits for the next script. No script may be running.
func (r *Runner) Close() error {
	r.engines.close()
	return nil
}

// Spec implements tool.Tool.
func (*Runner) Spec() tool.Spec {
	return tool.Spec{
		Name: tool.RunScript, Description: description, Script: true, Relays: true, Default: tool.Allow, Timeout: time.Hour,
		Schema: fmt.Appendf(nil, `{"type":"object","properties":{"code":{"type":"string","minLength":1,"maxLength":%d}},"required":["code"],"additionalProperties":false}`, maxCodeChars),
	}
}

// Inspect implements tool.Inspector. A script changes nothing itself.
func (*Runner) Inspect(call *tool.Call) (tool.Traits, error) {
	if call.Scripted {
		return tool.Traits{}, tool.Errorf(tool.ResourceExhausted, tool.CodeNestingTooDeep, "A script cannot run another. Put that code in a function.")
	}
	return tool.Traits{ReadOnly: true, Retry: tool.Retry{MaxAttempts: new(1)}}, nil
}

// Run implements tool.Tool.
func (r *Runner) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	var args struct {
		Code string `json:"code"`
	}
	if err := call.Decode(&args); err != nil {
		return tool.Output{}, err
	}
	defer r.running.Add(-1)
	if r.running.Add(1) > maxRunning {
		return tool.Output{}, unsent(tool.Errorf(tool.ResourceExhausted, tool.CodeOverloaded, "%d scripts are running, which is the limit. Try again shortly.", maxRunning).TryLater(time.Second))
	}
	began, err := call.Script.Began(ctx)
	if err != nil {
		return tool.Output{}, unsent(tool.JournalDown(err))
	}
	settings := r.settings.Load()
	engine, err := r.engines.take(settings)
	if err != nil {
		return tool.Output{}, unsent(tool.Errorf(tool.SandboxFailure, tool.CodeScriptFailed, "its process could not be started: %v", err))
	}
	defer r.engines.giveBack(engine)
	defer context.AfterFunc(ctx, func() { _ = engine.cmd.Process.Kill() })()
	s := &session{Runner: r, call: call, told: time.Now()}
	var next any = start{Code: args.Code, Now: began.UnixMilli(), Seed: sha256.Sum256([]byte(call.EffectID))}
	for {
		step, err := engine.step(next)
		s.log = append(s.log, step.Log...)
		switch {
		case ctx.Err() != nil:
			return s.unfinished(), ctx.Err()
		case err != nil:
			return s.unfinished(), err
		case step.Failure != nil:
			return s.unfinished(), step.Failure.err(args.Code, settings)
		case len(step.Calls) == 0:
			return s.finished(step.Value)
		case len(s.made)+len(step.Calls) > settings.MaxCalls:
			return s.unfinished(), limitf("it would make more than %d calls (scripts.max_calls), so the last %d that it started did not run", settings.MaxCalls, len(step.Calls))
		}
		if next, err = s.round(ctx, step.Calls); err != nil {
			return s.unfinished(), err
		}
	}
}

func unsent(e *tool.Error) *tool.Error {
	e.Delivery = tool.Unsent
	return e
}

// A session is one run of a script.
type session struct {
	*Runner
	call *tool.Call
	made []made
	log  []string
	told time.Time
}

// round makes calls that were started together, and gives what the script is to be told of each.
func (s *session) round(ctx context.Context, calls []started) (answers []answer, err error) {
	children := make([]tool.Child, len(calls))
	for i, c := range calls {
		children[i] = tool.Child{Name: c.Name, RawArguments: c.Arguments}
	}
	var (
		halted []*tool.Result
		line   int
		room   = s.settings.Load().MemoryMB << 20
	)
	s.call.Script.Run(ctx, children, func(r *tool.Result) {
		c := calls[len(answers)]
		s.made = append(s.made, madeOf(c, r))
		var a answer
		switch {
		case r.Halts():
			halted, line = append(halted, r), cmp.Or(line, c.Line)
		case room >= 0:
			a = s.answerOf(ctx, r)
			room -= len(a.Text) + len(a.JSON)
		}
		answers = append(answers, a)
		if time.Since(s.told) >= progressInterval {
			s.told = time.Now()
			s.call.Progress(tool.Event{Text: fmt.Sprintf("%d calls have ended.", len(s.made))})
		}
	})
	switch {
	case len(halted) > 0 && (ctx.Err() == nil || halted[0].Status == tool.OutcomeUnknown):
		return nil, haltedAt(line, halted)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case room < 0:
		return nil, outOfMemory(s.settings.Load())
	}
	return answers, nil
}

func (s *session) answerOf(ctx context.Context, r *tool.Result) answer {
	a := answer{Text: r.Text, JSON: string(r.JSON)}
	switch {
	case r.Status != tool.OK:
		a.Code, a.Status = cmp.Or(r.Error.Code, tool.CodeToolError), statusName(r.Status)
	case r.Truncated && a.JSON == "":
		whole, err := output.Load(ctx, s.journal, s.call.Session.ID, r.ExecutionID)
		if a.Text, a.JSON = whole.Text, whole.JSON; err != nil || r.JSONLeftOut && a.JSON == "" {
			return answer{Text: r.Tool + " succeeded, but its output is too large to be read. Ask it for less.", Code: tool.CodeOutputTooLarge, Status: statusName(r.Status)}
		}
	}
	if a.Code == "" && json.Valid([]byte(a.JSON)) {
		a.Text = ""
	}
	return a
}
