package shell

import "github.com/toolsidecar/toolsidecar/internal/tool"

const noTimeout = "use yield_time_ms, which is how many milliseconds to wait for the command. It keeps running after that."

var execHabits = tool.Habits{
	KeyAliases: map[string]string{
		"command": "cmd", "cwd": "workdir", "working_directory": "workdir", "working_dir": "workdir",
		"description": "justification", "explanation": "justification",
	},
	Advice: map[string]string{
		"timeout": noTimeout, "timeout_ms": noTimeout, "timeout_seconds": noTimeout,
		"run_in_background": noTimeout, "is_background": noTimeout,
	},
	Argv: "cmd",
}

// Habits implements tool.Familiar.
func (execCommand) Habits() tool.Habits { return execHabits }

var stdinHabits = tool.Habits{Advice: map[string]string{"timeout": noTimeout, "timeout_ms": noTimeout}}

// Habits implements tool.Familiar.
func (writeStdin) Habits() tool.Habits { return stdinHabits }
