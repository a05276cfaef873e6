package wire

import (
	"encoding/json"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// Command is what a shell tool's result says of its command.
type Command struct {
	// ExitCode is nil until the command has ended, and Process is not 0 while it runs.
	ExitCode *int `json:"exit_code"`
	Process  int  `json:"session_id"`
}

// CommandOf reads the result of a shell tool. For any other it gives the zero value.
func CommandOf(r *pb.ToolResult) (c Command) {
	if r.GetTool() == "exec_command" || r.GetTool() == "write_stdin" {
		_ = json.Unmarshal([]byte(r.GetOutputJson()), &c) // A call that was refused has no output.
	}
	return c
}

// Failed reports whether the command ended with a code other than 0.
func (c Command) Failed() bool { return c.ExitCode != nil && *c.ExitCode != 0 }
