package approval

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// CommandTool is the tool whose grants can have a command prefix.
const CommandTool = "exec_command"

func lineOf(arguments string) policy.Line {
	var a struct{ Cmd string }
	_ = json.Unmarshal([]byte(arguments), &a) // No line starts with any prefix.
	return policy.ReadLine(&tool.Shell{Line: a.Cmd})
}

var subcommand = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)

// SuggestPrefix gives the program that the arguments of a command run first, with its subcommand if it has one.
func SuggestPrefix(arguments string) string {
	commands := lineOf(arguments).Commands
	if len(commands) == 0 || len(commands[0]) == 0 {
		return ""
	}
	if words := commands[0]; len(words) > 1 && subcommand.MatchString(words[1]) {
		return strings.Join(words[:2], " ")
	}
	return commands[0][0]
}

// PrefixWarning says why a grant for a prefix would not cover the very call that was asked about, or nothing.
func PrefixWarning(toolName, arguments string, prefix []string) string {
	const then = " It would run once, and ask again the next time."
	switch line := lineOf(arguments); {
	case len(prefix) == 0:
		return ""
	case toolName != CommandTool:
		return "This call is no shell command, so no prefix matches it." + then
	case !line.StartsWith(prefix):
		return "The prefix does not match this command: each command of a line must start with it." + then
	case !line.Plain:
		return "No prefix matches this line, since it sets a variable or redirects." + then
	}
	return ""
}
