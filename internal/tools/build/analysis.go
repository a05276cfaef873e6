package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

// analyze turns the description into a requirement. The model gets one more try after a faulty answer.
func (j *job) analyze(ctx context.Context) error {
	request := llm.Request{System: j.analysisPrompt(), Prompt: j.describe()}
	for {
		reply, err := j.ask(ctx, request)
		if err != nil {
			return err
		}
		err = j.adopt(reply.Text)
		if err == nil {
			return nil
		}
		if e, ok := errors.AsType[*tool.Error](err); ok && (e.Code != tool.CodeInvalidArguments || request.Turns != nil) {
			return err
		}
		if reply.Cut {
			err = errors.New("it was cut off at the token limit (builder.max_tokens) or by the provider")
		}
		if request.Turns != nil {
			return tool.Answerf(tool.ExecutionError, tool.CodeAnalysisFailed, "The model's answer is no requirement: %v.\n%s", err, text.Clip(reply.Text, 500))
		}
		j.log("The model's answer cannot be used, so it is asked again.", err.Error())
		request.Turns = []*llm.Turn{{Reply: reply, Results: declined(reply), Note: fmt.Sprintf("That cannot be used: %v. Answer with the JSON object alone.", err)}}
	}
}

// adopt makes an answer of the analysis the build's requirement, if it is one that can be built.
func (j *job) adopt(answer string) error {
	need, drafted, err := findRequirement(answer, &j.arguments)
	if err != nil {
		return err
	}
	j.reconcile(need)
	if err := j.fillIn(need); err != nil {
		return err
	}
	if err := checkExamples(j.Examples, need.Type); err != nil {
		return err
	}
	j.need = *need
	if len(j.Examples) == 0 {
		j.record.Examples = draftedExamples(drafted, need)
	}
	return nil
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
