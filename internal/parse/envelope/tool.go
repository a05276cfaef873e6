package envelope

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Name is the name under which the envelope is listed.
const Name = "tool_call"

// Tool lists the envelope among the tools, so that a model knows of it.
func Tool() tool.Tool {
	return tool.Func(tool.Spec{
		Name:        Name,
		Description: "Make several independent tool calls at once. Each gets a result of its own.",
		Schema: []byte(`{"type":"object","properties":{"calls":{"type":"array","minItems":1,"maxItems":10,"items":{"type":"object","properties":{
"name":{"type":"string","description":"The tool to call."},
"arguments":{"type":"object","description":"Its arguments."}},"required":["name"],"additionalProperties":false}}},
"required":["calls"],"additionalProperties":false}`),
	}, func(context.Context, *tool.Call, struct{}) (tool.Output, error) {
		return tool.Output{}, errors.New("an envelope is opened by the chain and never dispatched")
	})
}

var anyObject = arguments.NewSchema([]byte(`{"type":"object"}`))

// parse mends the syntax of an envelope as that of any other arguments.
func parse(raw string, repair bool) (json.RawMessage, error) {
	object, _, err := anyObject.Read(raw, repair)
	if err != nil {
		return nil, fmt.Errorf("its arguments are not one complete JSON object of at most %d MiB and %d levels", tool.MaxArgumentBytes>>20, tool.MaxArgumentDepth)
	}
	return object, nil
}

// Join makes an envelope's one result of its children's. Its status is that of the child which most
// needs attention, and FAILED where some ran and others did not.
func Join(results []*tool.Result) *tool.Result {
	type child struct {
		ExecutionID tool.ExecutionID `json:"execution_id"`
		CallID      tool.CallID      `json:"call_id"`
		Tool        string           `json:"tool"`
		Status      string           `json:"status"`
		Text        string           `json:"text"`
		Output      json.RawMessage  `json:"output,omitempty"`
	}
	var (
		joined   = &tool.Result{Status: tool.OK, Tool: Name, Replayed: true}
		children []child
		sections []string
		bad      []*tool.Result
		ran      bool
	)
	for i, r := range results {
		status := strings.TrimPrefix(r.Status.String(), "CALL_STATUS_")
		children = append(children, child{r.ExecutionID, r.CallID, r.Requested, status, r.Text, r.JSON})
		sections = append(sections, fmt.Sprintf("[%d] %s: %s\n%s", i+1, r.Requested, status, r.Text))
		joined.Content, joined.Warnings = append(joined.Content, r.Content...), append(joined.Warnings, r.Warnings...)
		joined.Replayed, ran = joined.Replayed && r.Replayed, ran || r.Status == tool.OK || r.Status == tool.Failed
		if r.Status == tool.Running {
			joined.Status = tool.Running
		} else if r.Status != tool.OK {
			bad = append(bad, r)
		}
	}
	joined.Text = strings.Join(sections, "\n\n")
	joined.JSON, _ = json.Marshal(map[string]any{"results": children}) // Each child's output is valid JSON.
	if len(bad) == 0 || joined.Status == tool.Running {
		return joined
	}
	urgency := []tool.Status{tool.Skipped, tool.Refused, tool.Failed, tool.OutcomeUnknown, tool.ApprovalRequired}
	worst := slices.MaxFunc(bad, func(a, b *tool.Result) int { return slices.Index(urgency, a.Status) - slices.Index(urgency, b.Status) })
	joined.Status, joined.Escalation, joined.Error = worst.Status, worst.Escalation, tool.AsError(worst.Error)
	if ran && (worst.Status == tool.Refused || worst.Status == tool.Skipped) {
		joined.Status = tool.Failed
	}
	joined.Error.Retryable = joined.Error.Retryable && !ran
	joined.Error.Message = fmt.Sprintf("%d of its %d calls did not succeed. Do not repeat those that did.", len(bad), len(results))
	if worst.Status == tool.ApprovalRequired {
		joined.Error.Message, joined.Escalations = worst.Error.Message, tool.Asks(results)
	}
	return joined
}
