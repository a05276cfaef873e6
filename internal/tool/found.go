package tool

import (
	"encoding/json"
	"slices"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// MaxFound bounds the tools that are added to what one session's model is shown.
const MaxFound = 100

// AddFound returns found with the tools that a result tells a model of: the matches of search_tools,
// read_output if the result was truncated, and wait_call if it is RUNNING. Beyond MaxFound the oldest go; they can still be called.
func AddFound(found []string, r *pb.ToolResult) []string {
	var output struct{ Tools []struct{ Name string } }
	if r.GetTool() == SearchTools {
		_ = json.Unmarshal([]byte(r.GetOutputJson()), &output) // A user's tool of that name may give anything.
	}
	add := func(name string) {
		if !slices.Contains(found, name) {
			found = append(slices.Clip(found), name)
		}
	}
	for _, match := range output.Tools {
		add(match.Name)
	}
	if r.GetStatus() == Running {
		add(WaitCall)
	}
	if r.GetTruncated() {
		add(ReadOutput)
	}
	return found[max(len(found)-MaxFound, 0):]
}
