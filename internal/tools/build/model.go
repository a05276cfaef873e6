package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/llm"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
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

// analyze turns the description into a requirement. The model gets one more try after a faulty answer.
func (j *job) analyze(ctx context.Context) error {
	request := llm.Request{System: analysisPrompt(), Prompt: j.describe()}
	for {
		reply, err := j.ask(ctx, request)
		if err != nil {
			return err
		}
		need, err := findRequirement(reply.Text, &j.arguments)
		if err == nil {
			j.reconcile(need)
			if err = j.settle(need); err == nil {
				j.need = *need
				return nil
			}
		}
		if e, ok := errors.AsType[*tool.Error](err); ok && (e.Code != "invalid_arguments" || request.Turns != nil) {
			return err
		}
		if reply.Cut {
			err = errors.New("it was cut off at the token limit (builder.max_tokens)")
		}
		if request.Turns != nil {
			return tool.Answerf(tool.ExecutionError, "analysis_failed", "The model's answer is no requirement: %v.\n%s", err, text.Clip(reply.Text, 500))
		}
		j.log("The model's answer cannot be used, so it is asked again.", err.Error())
		request.Turns = []*llm.Turn{{Reply: reply, Results: declined(reply), Note: fmt.Sprintf("That cannot be used: %v. Answer with the JSON object alone.", err)}}
	}
}

// reconcile lays the caller's word over the model's, and drops what of the model's then no longer fits.
func (j *job) reconcile(need *requirement) {
	j.override(need)
	need.Description = cmp.Or(need.Description, prose(j.Description))
	switch {
	case j.Language == "" && (need.Type == WASMTool || !possible(need.Type, need.Language)):
		need.Language = "" // Which language suits a tool depends on this machine.
	case j.Type == "" && !possible(need.Type, need.Language):
		need.Type = ""
	}
}

func declined(reply *llm.Reply) (results []llm.Result) {
	for range reply.Calls {
		results = append(results, llm.Result{Text: "There are no tools in this step.", Failed: true})
	}
	return results
}

const (
	nudge = "You have not called a tool yet, so nothing has been written. Do not plan or explain: call write_file or apply_patch now."
	cut   = "Your reply was cut off at the token limit, and its unfinished call was not run. Write less at a time: smaller files, or apply_patch."
)

// implement gives the model turns until the software passes the checks. problem is what a repair is about.
func (j *job) implement(ctx context.Context, problem, note string) error {
	request := llm.Request{System: j.systemPrompt(), Tools: j.tools}
	request.ParseCalls = func(said string) ([]llm.Call, string) { return j.parseCalls(ctx, said) }
	task := strings.TrimSpace(j.taskPrompt(problem) + "\n\n" + note)
	lastCheck, lastCall, acted, nudged, dropped := problem, "", false, false, 0
	for int(j.result.GetIterations()) < j.o.MaxIterations {
		var n int
		request.Turns, n = trim(request.Turns, j.o.MaxContextBytes)
		if request.Prompt, dropped = task, dropped+n; dropped > 0 {
			request.Prompt += fmt.Sprintf("\n\n[Your first %d turns are left out to save room. The files are as you left them.]", dropped)
		}
		j.result.Iterations++
		j.log(fmt.Sprintf("Turn %d of %d.", j.result.GetIterations(), j.o.MaxIterations), "")
		reply, err := j.ask(ctx, request)
		if err != nil {
			return err
		}
		if reply.Text != "" {
			j.log("The model wrote:", reply.Text)
		}
		turn := &llm.Turn{Reply: reply}
		request.Turns = append(request.Turns, turn)
		switch {
		case len(reply.Calls) > 0 || reply.Cut:
			acted = acted || len(reply.Calls) > 0
			failure, err := j.act(ctx, turn)
			if err != nil {
				return err
			}
			if turn.Note, lastCall = j.fetchIfChanged(ctx), cmp.Or(failure, lastCall); reply.Cut {
				j.log("The reply was cut off at the token limit (builder.max_tokens).", "")
				turn.Note, lastCall = strings.TrimSpace(cut+"\n"+turn.Note), "A reply was cut off at the token limit (builder.max_tokens)."
			}
		case !acted && nudged:
			return tool.Answerf(tool.ExecutionError, "stuck_planning", "The model is stuck in planning mode: it answered twice without calling a tool. Use a model that can call tools.")
		case !acted:
			j.log("The model called no tool, so it is told to.", "")
			turn.Note, nudged = nudge, true
		default:
			err := j.verify(ctx)
			flaw, ok := errors.AsType[*flaw](err)
			if !ok {
				return err
			}
			lastCheck, j.tried = flaw.message, j.manifests()
			turn.Note = "The sidecar checked your work, and it is not done.\n" + flaw.message + "\nFix that with the tools."
			if int(j.result.GetIterations()) < j.o.MaxIterations {
				j.enter(fixing, "The model is fixing it.")
			}
		}
	}
	return tool.Answerf(tool.ResourceExhausted, "max_iterations", "Maximum iterations exceeded (builder.max_iterations is %d). The last error: %s",
		j.o.MaxIterations, cmp.Or(lastCheck, lastCall, "none; the model was still calling tools. Repair the build to go on."))
}

// parseCalls leaves a call that was cut off among the others: the chain refuses it for its arguments.
func (j *job) parseCalls(ctx context.Context, said string) (calls []llm.Call, rest string) {
	scope := j.call.Session.Narrow(modelTools)
	scope.ToolHost = ""
	entries, rest := j.o.ParseCalls(ctx, &scope, said)
	for _, e := range entries {
		calls = append(calls, llm.Call{ID: string(e.ID), Name: e.Name, Arguments: e.Arguments})
	}
	return calls, rest
}

// act runs a turn's calls in order, and gives the text of the last that failed.
func (j *job) act(ctx context.Context, turn *llm.Turn) (failure string, _ error) {
	budget := &tool.Budget{Name: string(j.call.ExecutionID), Calls: j.o.MaxCalls}
	for i, call := range turn.Calls {
		if i >= maxCallsPerTurn {
			turn.Results = append(turn.Results, llm.Result{Text: fmt.Sprintf("Not run: a reply may make %d calls.", maxCallsPerTurn), Failed: true})
			continue
		}
		j.log("The model calls "+call.Name+".", call.Arguments)
		result := j.invoke(ctx, tool.Child{Name: call.Name, RawArguments: call.Arguments, ID: tool.CallID(call.ID), Only: modelTools, Root: j.dir, Budget: budget})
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
	return failure, nil
}

func shorten(s string, limit int) string {
	return text.CutMiddle(s, limit, func(int, int) string { return "\n[The middle is left out. Read or print a smaller part to see it.]\n" })
}

// trim fits the turns into a number of bytes: it shortens old results first, then drops the oldest
// turns, and at last shortens the newest turn's results.
func trim(turns []*llm.Turn, limit int) (_ []*llm.Turn, dropped int) {
	const brief = 400
	size := 0
	for _, t := range turns {
		size += t.Size()
	}
	abridge := func(t *llm.Turn) {
		for i := 0; i < len(t.Results) && size > limit; i++ {
			if r := &t.Results[i]; len(r.Text) > 2*brief {
				size -= len(r.Text)
				r.Text = shorten(r.Text, brief)
				size += len(r.Text)
			}
		}
	}
	for _, t := range turns[:max(len(turns)-1, 0)] {
		abridge(t)
	}
	for ; size > limit && len(turns) > 1; turns, dropped = turns[1:], dropped+1 {
		size -= turns[0].Size()
	}
	if len(turns) == 1 {
		abridge(turns[0])
	}
	return turns, dropped
}
