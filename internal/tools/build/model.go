package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

const (
	// maxResultBytes is how much of a tool's result the model is shown.
	maxResultBytes = 16 << 10
	// maxCallsPerTurn bounds what one reply can make the builder do, refusals included.
	maxCallsPerTurn = 64
)

func (j *job) ask(ctx context.Context, request llm.Request) (*llm.Reply, error) {
	request.Retrying = func(why string) { j.log(why, "") }
	request.Prompt = j.clean(request.Prompt)
	reply, err := j.model.Complete(ctx, request)
	if err == nil {
		j.result.TokenUsage.InputTokens += reply.InputTokens
		j.result.TokenUsage.OutputTokens += reply.OutputTokens
	}
	return reply, err
}

const (
	nudge = "You have not called a tool yet, so nothing has been written. Do not plan or explain: call write_file or apply_patch now."
	cut   = "Your reply was cut off at the token limit or by the provider, and its unfinished call was not run. Write less at a time: smaller files, or apply_patch."
)

// A dialogue is what implement knows of the turns so far.
type dialogue struct {
	// lastCheck is the last flaw, and lastCall the text of the last call that failed.
	lastCheck *flaw
	lastCall  string
	// unchecked says that the model has called a tool since the last check.
	acted, nudged, unchecked bool
}

// implement gives the model turns until the software passes the checks. problem is what a repair is about.
func (j *job) implement(ctx context.Context, problem, note string) error {
	request := llm.Request{System: j.systemPrompt(), Tools: j.tools}
	request.ParseCalls = func(said string) ([]llm.Call, []llm.Call, string) { return j.parseCalls(ctx, said) }
	task := strings.TrimSpace(j.taskPrompt(problem) + "\n\n" + note)
	d, dropped := new(dialogue), 0
	for j.turnsLeft() > 0 {
		var n int
		request.Turns, n = trim(request.Turns, j.o.MaxContextBytes)
		request.Prompt, dropped = task, dropped+n
		if dropped > 0 {
			request.Prompt += fmt.Sprintf("\n\n[Your first %d turns are left out to save room. The files are as you left them.]", dropped)
		}
		j.result.Iterations++
		j.log(fmt.Sprintf("Turn %d of %d.", j.result.GetIterations(), j.o.MaxIterations), "")
		reply, err := j.ask(ctx, request)
		if err != nil {
			return err
		}
		turn := &llm.Turn{Reply: reply}
		request.Turns = append(request.Turns, turn)
		if done, err := j.answerTurn(ctx, d, turn); done || err != nil {
			return err
		}
		turn.Note = strings.TrimSpace(fmt.Sprintf("%s\n[Turns left: %d.]", turn.Note, j.turnsLeft()))
	}
	if d.unchecked {
		j.log("The model has no turn left, so its work is checked as it stands.", "")
		if done, err := j.review(ctx, d); done || err != nil {
			return err
		}
	}
	return j.giveUp(d)
}

func (j *job) turnsLeft() int { return j.o.MaxIterations - int(j.result.GetIterations()) }

// answerTurn runs a reply's calls, or checks the work if it has none, and notes in the turn what the model is to hear.
func (j *job) answerTurn(ctx context.Context, d *dialogue, turn *llm.Turn) (done bool, _ error) {
	if turn.Text != "" {
		j.log("The model wrote:", turn.Text)
		j.result.Summary = text.Clip(j.clean(turn.Text), maxDetails)
		j.hear(turn.Text)
	}
	switch {
	case len(turn.Calls) > 0 || turn.Cut:
		d.acted, d.unchecked = d.acted || len(turn.Calls) > 0, d.unchecked || len(turn.Calls) > 0
		failure, err := j.act(ctx, turn)
		if err != nil {
			return false, err
		}
		turn.Note, d.lastCall = j.fetchIfChanged(ctx), cmp.Or(failure, d.lastCall)
		if turn.Cut {
			j.log("The reply was cut off at the token limit (builder.max_tokens) or by the provider.", "")
			turn.Note, d.lastCall = cut+"\n"+turn.Note, "A reply was cut off at the token limit (builder.max_tokens) or by the provider."
		}
	case !d.acted && !d.nudged && j.doubted == nil && j.turnsLeft() > 0:
		j.log("The model called no tool, so it is told to.", "")
		turn.Note, d.nudged = nudge, true
	case !d.acted && d.nudged && j.before == "" && j.doubted == nil:
		return false, tool.Answerf(tool.ExecutionError, tool.CodeStuckPlanning, "The model is stuck in planning mode: it answered twice without calling a tool. Use a model that can call tools.")
	default:
		if done, err := j.review(ctx, d); done || err != nil {
			return done, err
		}
		turn.Note = "The sidecar checked your work, and it is not done.\n" + d.lastCheck.message + "\nFix that with the tools."
		if j.turnsLeft() > 0 {
			j.enter(fixing, "The model is fixing it.")
		}
	}
	return false, nil
}

// review checks the model's work. A flaw is no error, and is kept in the dialogue.
func (j *job) review(ctx context.Context, d *dialogue) (done bool, _ error) {
	if j.before != "" && j.before == j.fingerprint() {
		return false, flawf(tool.CodeNothingChanged, "The repair changed no file, so the reported error is still there.\nThe model wrote: %s", cmp.Or(j.result.GetSummary(), "nothing"))
	}
	err := j.verify(ctx)
	problem, ok := errors.AsType[*flaw](err)
	if !ok {
		return true, err
	}
	d.lastCheck, d.unchecked, j.tried = problem, false, j.manifests()
	return false, nil
}

func (j *job) giveUp(d *dialogue) error {
	e := tool.Answerf(tool.ResourceExhausted, tool.CodeMaxIterations, "Maximum iterations exceeded (builder.max_iterations is %d). The last error: ", j.o.MaxIterations)
	if d.lastCheck == nil {
		e.Message += cmp.Or(d.lastCall, "none; the model called no tool.")
		return e
	}
	e.Message += d.lastCheck.message
	switch d.lastCheck.code {
	case tool.CodeExamplesFailed, tool.CodeVacuousTests:
		e.Category, e.Code = tool.ExecutionError, d.lastCheck.code
	case tool.CodeUntouchedScaffold:
		if d.lastCall != "" {
			e.Message += "\nThe last call that failed: " + d.lastCall
		}
	}
	return e
}

func (j *job) parseCalls(ctx context.Context, said string) (calls, unfinished []llm.Call, rest string) {
	scope := j.call.Session.Narrow(modelTools)
	scope.ToolHost = ""
	entries, rest := j.o.ParseCalls(ctx, &scope, said)
	for _, e := range entries {
		call := llm.Call{ID: string(e.ID), Name: e.Name, Arguments: e.Arguments}
		if e.CutOff {
			unfinished = append(unfinished, call)
		} else {
			calls = append(calls, call)
		}
	}
	return calls, unfinished, rest
}

// act runs a turn's calls in order, and gives the text of the last that failed.
func (j *job) act(ctx context.Context, turn *llm.Turn) (failure string, _ error) {
	budget := &tool.Budget{Name: string(j.call.ExecutionID), Calls: j.o.MaxCalls}
	child := func(call llm.Call, cutOff bool) tool.Child {
		return tool.Child{Name: call.Name, RawArguments: call.Arguments, ID: tool.CallID(call.ID), CutOff: cutOff, Only: modelTools, Root: j.dir, Budget: budget}
	}
	for i, call := range turn.Calls {
		if i >= maxCallsPerTurn {
			turn.Results = append(turn.Results, llm.Result{Text: fmt.Sprintf("Not run: a reply may make %d calls.", maxCallsPerTurn), Failed: true})
			continue
		}
		j.log("The model calls "+call.Name+".", call.Arguments)
		result := j.invoke(ctx, child(call, false))
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		shown := shorten(result.Text, min(maxResultBytes, j.o.MaxContextBytes/4))
		if result.Status != tool.OK {
			failure = shown
			j.log(cmp.Or(result.Tool, "The call")+" did not succeed.", shown)
		}
		turn.Results = append(turn.Results, llm.Result{Text: shown, Failed: result.Status != tool.OK})
	}
	// The chain refuses and records these. The model hears of them in the turn's note.
	for _, call := range turn.Unfinished[:min(len(turn.Unfinished), maxCallsPerTurn)] {
		j.log("The model's call of "+call.Name+" was cut off.", j.invoke(ctx, child(call, true)).Text)
	}
	return failure, nil
}
