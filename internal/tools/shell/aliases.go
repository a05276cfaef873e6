package shell

import "github.com/toolsidecar/toolsidecar/internal/tool"

const noTimeout = "use yield_time_ms, which is how many milliseconds to wait for the command. It keeps running after that."

var execAliases = tool.Aliases{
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

// Aliases implements tool.Aliased.
func (execCommand) Aliases() tool.Aliases { return execAliases }

var stdinAliases = tool.Aliases{Advice: map[string]string{"timeout": noTimeout, "timeout_ms": noTimeout}}

// Aliases implements tool.Aliased.
func (writeStdin) Aliases() tool.Aliases { return stdinAliases }
