package shell

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/process"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	bytesPerToken = 4
	// maxJSONOutput keeps output_json small enough for a result even if every byte needs an escape.
	maxJSONOutput = 256 << 10
)

// outcome is the output_json of both tools.
type outcome struct {
	Output   string       `json:"output"`
	ExitCode *int         `json:"exit_code,omitempty"`
	Sandbox  sandbox.Tier `json:"sandbox"`
	// SessionID is set while the command runs, and Background while only its children do.
	SessionID  int      `json:"session_id,omitempty"`
	Background int      `json:"background_session_id,omitempty"`
	Notes      []string `json:"notes,omitempty"`
}

const (
	askForHost = `To ask the operator for a host, repeat the call with "sandbox_permissions": "with_additional_permissions", ` +
		`"additional_permissions": {"network": ["HOST"]} and a justification.`
	askForMore = `The sandbox may have caused this failure: commands can write only to the workspace and $TMPDIR, cannot change git's hooks or most of its config, ` +
		`see no credentials, and reach neither the network nor the host's Unix sockets. If the command needs more, ask the operator: repeat the call with a justification and ` +
		`"sandbox_permissions": "with_additional_permissions" plus "additional_permissions" ({"fs_read": [...], "fs_write": [...], "network": [...]}), ` +
		`or "require_escalated" to run outside the sandbox.`
	askForSockets = `Commands have no Unix sockets here. In the full tier the operator can allow them with sandbox.unix_sockets.`
	shareSockets  = `A Unix socket that one command makes for the next must lie in $TMPDIR.`
)

// symptoms are how programs word, in lower case, the errors that the sandbox gives them.
var symptoms = []string{
	"permission denied", "operation not permitted", "read-only file system", "resource busy", "eacces", "eperm", "erofs",
	"network is unreachable", "could not resolve", "name resolution", "eai_again", "could not write config file",
}

// report takes the command's new output and words where it stands. The caller holds its turn.
func (s *Shell) report(c *command, w waiting) tool.Output {
	exited := closed(c.Exited())
	gone := closed(c.Gone())
	exited = exited || gone
	// Without its colours, the output may show a secret that they had split.
	output := c.secrets.Redact(rendered(text.Valid(c.output.take(gone || exited && !c.exitTold))))
	if c.tty {
		output = strings.ReplaceAll(output, "\r\n", "\n")
	}
	if !exited || c.exitTold && !gone {
		c.changes.Check()
	}
	changes := c.changes.Report()
	o := outcome{Sandbox: c.Tier, Notes: append(c.Notes(), changes.Notes...)}
	if slices.ContainsFunc(o.Notes, func(note string) bool { return strings.HasPrefix(note, process.RefusedHost) }) {
		o.Notes = append(o.Notes, askForHost)
	} else if exited && !c.exitTold && (c.ExitCode() != 0 || c.pipeNote() != "") && c.Tier.Confines() && blamesSandbox(output, c.root) {
		o.Notes = append(o.Notes, askForMore)
		if !s.sandbox.UnixSockets() {
			o.Notes = append(o.Notes, askForSockets)
		} else if strings.Contains(strings.ToLower(text.Tail(output, 16<<10)), "sock") {
			o.Notes = append(o.Notes, shareSockets)
		}
	}
	if exited && !c.exitTold {
		o.Notes = append(o.Notes, s.exitNotes(c, output)...)
	}
	if w.MaxTokens > 0 {
		output = cutMiddle(output, int(min(w.MaxTokens, 1<<20))*bytesPerToken)
	}
	o.Output = cutMiddle(output, maxJSONOutput)
	var status, gist string
	if exited {
		o.ExitCode, c.exitTold = new(c.ExitCode()), true
		status = fmt.Sprintf("Exit code %d.", c.ExitCode())
	}
	switch gist = status; {
	case gone:
		s.forget(c)
	case exited:
		s.keep(c)
		o.Background = c.id
		status += fmt.Sprintf(` It left processes in the background: write_stdin with session_id %d reads their output, and chars "\u0003" stops them.`, c.id)
	default:
		s.keep(c)
		o.SessionID = c.id
		status = fmt.Sprintf("Still running, with session_id %d. Use write_stdin to wait for it, or to send it input.", c.id)
	}
	if output != "" && !strings.HasSuffix(output, "\n") {
		output += "\n"
	}
	for _, note := range o.Notes {
		output += "[" + note + "]\n"
	}
	data, _ := json.Marshal(o) // It holds only text and numbers.
	return tool.Output{Text: output + "[" + status + "]", JSON: data, Gist: output + cmp.Or(gist, "running"), Changed: changes.Changed}
}

// exitNotes explain an exit code that would mislead.
func (s *Shell) exitNotes(c *command, output string) (notes []string) {
	if note := c.pipeNote(); note != "" {
		notes = append(notes, note)
	}
	if c.ExitCode() == 128+int(syscall.SIGXFSZ) || strings.Contains(output, "File size limit exceeded") {
		notes = append(notes, "A file grew past sandbox.max_disk_mb, or past the room that is left on the disk.")
	}
	defect := s.sandbox.Status().Defect
	if defect != "" && c.Tier.Confines() && (strings.Contains(output, "cross-device") || strings.Contains(output, "EXDEV")) {
		notes = append(notes, "In this machine's sandbox, "+defect+".")
	}
	return notes
}

// blamesSandbox reports whether a failure reads like one of the sandbox's making. What a command may
// not read does not exist for it, so a missing file counts if it lies outside the root.
func blamesSandbox(output, root string) bool {
	for line := range strings.Lines(strings.ToLower(text.Tail(output, 16<<10))) {
		if slices.ContainsFunc(symptoms, func(symptom string) bool { return strings.Contains(line, symptom) }) {
			return true
		}
		if strings.Contains(line, "no such file") && slices.ContainsFunc(strings.Fields(line), func(word string) bool {
			word = strings.TrimLeft(word, `'"‘`)
			return strings.HasPrefix(word, "/") && !strings.HasPrefix(word, strings.ToLower(root))
		}) {
			return true
		}
	}
	return false
}

func cutMiddle(s string, limit int) string {
	return text.CutMiddle(s, limit, func(_, n int) string { return fmt.Sprintf("\n[%d bytes of output are left out here.]\n", n) })
}
