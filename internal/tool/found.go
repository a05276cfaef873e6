package tool

import (
	"encoding/json"
	"slices"
)

// MaxFound bounds the tools that are added to what one session's model is shown.
const MaxFound = 100

// AddFound returns found with the tools that a result tells a model of: the matches of search_tools, and
// read_output if the result was truncated. Beyond MaxFound the oldest go; they can still be called.
func AddFound(found []string, toolName, outputJSON string, truncated bool) []string {
	var output struct{ Tools []struct{ Name string } }
	if toolName == SearchTools {
		_ = json.Unmarshal([]byte(outputJSON), &output) // A user's tool of that name may give anything.
	}
	add := func(name string) {
		if !slices.Contains(found, name) {
			found = append(slices.Clip(found), name)
		}
	}
	for _, match := range output.Tools {
		add(match.Name)
	}
	if truncated {
		add(ReadOutput)
	}
	return found[max(len(found)-MaxFound, 0):]
}
