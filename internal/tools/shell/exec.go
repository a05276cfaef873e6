package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	execYield = 10 * time.Second
	// maxLineBytes is what Linux takes as one argument.
	maxLineBytes = 128<<10 - 1
)

type execCommand struct{ *Shell }

// sandbox_permissions has no enum, since it is read in any letter case.
func (execCommand) Spec() tool.Spec {
	return tool.Spec{
		Name: "exec_command",
		Description: "Run a shell command in a sandbox: it writes only to the workspace and $TMPDIR, and reaches only allowed hosts. " +
			"If it outlasts yield_time_ms you get a session_id for write_stdin.",
		Schema: []byte(`{"type":"object","properties":{
"cmd":{"type":"string","minLength":1},
"workdir":{"type":"string","maxLength":4096},
"tty":{"type":"boolean","default":false,"description":"Needed to send it input."},
"shell":{"type":"string","maxLength":4096},
"login":{"type":"boolean","default":false},
"yield_time_ms":{"type":"integer","minimum":0,"default":10000},
"max_output_tokens":{"type":"integer","minimum":1},
"sandbox_permissions":{"type":"string","maxLength":100,"default":"use_default","description":"With approval: with_additional_permissions, or require_escalated (no sandbox)."},
"additional_permissions":{"type":"object","properties":{
"fs_read":{"type":"array","maxItems":32,"items":{"type":"string","minLength":1,"maxLength":4096}},
"fs_write":{"type":"array","maxItems":32,"items":{"type":"string","minLength":1,"maxLength":4096}},
"network":{"type":"array","maxItems":32,"items":{"type":"string","minLength":1,"maxLength":300},"description":"Hosts."}},
"additionalProperties":false},
"justification":{"type":"string","description":"For the approver."}},
"required":["cmd"],"additionalProperties":false}`),
		Default:  tool.Allow,
		Cosmetic: []string{"justification", "yield_time_ms", "max_output_tokens"},
	}
}

type execArgs struct {
	waiting
	Cmd         string `json:"cmd"`
	Workdir     string `json:"workdir"`
	TTY         bool   `json:"tty"`
	Shell       string `json:"shell"`
	Login       bool   `json:"login"`
	Permissions string `json:"sandbox_permissions"`
	Additional  struct {
		Read    []string `json:"fs_read"`
		Write   []string `json:"fs_write"`
		Network []string `json:"network"`
	} `json:"additional_permissions"`

	reading reading
}

// plan reads a call as the command to start, and what the gate must know of it.
func (e execCommand) plan(call *tool.Call) (a execArgs, c sandbox.Command, traits tool.Traits, err error) {
	if err := call.Decode(&a); err != nil {
		return a, c, traits, err
	}
	switch {
	case strings.ContainsRune(a.Cmd, 0):
		return a, c, traits, tool.Invalid(`cmd holds a NUL byte, which no command line can; write it as $'\0' or use printf`)
	case len(a.Cmd) > maxLineBytes:
		return a, c, traits, tool.Invalid("cmd has %d bytes and the limit is %d; put long content in a file with write_file", len(a.Cmd), maxLineBytes)
	}
	a.reading = readLine(a.Cmd)
	if err := a.reading.refusal(); err != nil {
		return a, c, traits, err
	}
	c = sandbox.Command{Session: call.Session.ID, Root: call.Root, TTY: a.TTY}
	if traits.LeavesGuard, err = e.readPermissions(a, &c); err != nil {
		return a, c, traits, err
	}
	if c.Dir, err = workdir(a.Workdir, c, e.sandbox.Status().Tier); err != nil {
		return a, c, traits, err
	}
	shell, readable, err := findShell(a.Shell, c.Dir)
	if err != nil {
		return a, c, traits, err
	}
	if c.Args = []string{shell, "-c", a.Cmd}; a.Login {
		c.Args = []string{shell, "-l", "-c", a.Cmd}
	}
	c.Pipeline = a.reading.pipeline && filepath.Base(shell) == "bash"
	if strings.HasPrefix(a.Cmd, "-") || strings.HasPrefix(a.Cmd, "+") {
		c.Args[len(c.Args)-1] = " " + a.Cmd // Or the shell would take it for an option.
	}
	traits.Shell, traits.Timeout = &tool.Shell{Line: a.Cmd, Opaque: !readable}, a.yield(execYield)+startAllowance
	traits.Shell.POSIX, traits.Meaning = filepath.Base(shell) != "bash", meaning(a, c)
	traits.Shell.Unconfined = c.Outside || !e.sandbox.Status().Tier.Confines()
	// A link in the workspace can be laid anew between the approval and the run.
	traits.Bind = fmt.Sprintf("%q %q %q", c.Dir, c.Extra.Read, c.Extra.Write)
	if e.sandbox.Status().Tier == sandbox.None {
		traits.LeavesGuard = "This machine has no sandbox, so the command would run unconfined."
	} else if path := e.sandbox.Unguarded(c.Root, c.Extra); path != "" && !c.Outside {
		traits.Ask = fmt.Sprintf("The sandbox's landlock tier cannot keep the command from %s, which lies in a folder that it may write to.", path)
	}
	return a, c, traits, nil
}

// readPermissions fills in how far the command goes beyond the sandbox, and words that for the operator.
func (e execCommand) readPermissions(a execArgs, c *sandbox.Command) (leaves string, err error) {
	asksMore := len(a.Additional.Read)+len(a.Additional.Write)+len(a.Additional.Network) > 0
	switch strings.ToLower(a.Permissions) {
	case "require_escalated", "bypass_sandbox":
		c.Outside = true
		return "The command asks to run outside the sandbox.", nil
	case "", "use_default":
		if asksMore {
			return "", tool.Invalid(`additional_permissions needs "sandbox_permissions": "with_additional_permissions"; add that, or leave it out`)
		}
		return "", nil
	case "with_additional_permissions":
		if !asksMore {
			return "", tool.Invalid("with_additional_permissions needs additional_permissions with fs_read, fs_write or network in it")
		}
	default:
		return "", tool.Invalid("sandbox_permissions is %q; use use_default, with_additional_permissions or require_escalated", a.Permissions)
	}
	var wishes []string
	for _, kind := range []struct {
		verb  string
		paths []string
		to    *[]string
	}{{"read", a.Additional.Read, &c.Extra.Read}, {"write to", a.Additional.Write, &c.Extra.Write}} {
		for _, path := range kind.paths {
			resolved, err := e.sandbox.Openable(c.Root, path, kind.to == &c.Extra.Write)
			if err != nil {
				return "", tool.Invalid("additional_permissions: %v", err)
			}
			*kind.to, wishes = append(*kind.to, resolved), append(wishes, kind.verb+" "+text.VisibleLine(resolved))
		}
	}
	for _, name := range a.Additional.Network {
		var host egress.Host
		if err := host.UnmarshalText([]byte(name)); err != nil {
			return "", tool.Invalid("additional_permissions.network: %v", err)
		}
		c.Extra.Hosts, wishes = append(c.Extra.Hosts, host), append(wishes, "reach "+host.String())
	}
	return "The command asks to widen the sandbox: " + strings.Join(wishes, ", ") + ".", nil
}

func workdir(path string, c sandbox.Command, tier sandbox.Tier) (string, error) {
	if path == "" {
		return c.Root, nil
	}
	dir := path
	if !filepath.IsAbs(dir) {
		dir = c.Root + "/" + dir
	}
	dir = sandbox.RealPath(dir)
	inside := slices.ContainsFunc(slices.Concat([]string{c.Root}, c.Extra.Read, c.Extra.Write), func(open string) bool { return sandbox.Within(open, dir) })
	if !inside && !c.Outside && tier.Confines() {
		return "", tool.Answerf(tool.PermissionDenied, tool.CodeOutsideWorkspace, "workdir %q is outside the workspace %s; use a folder inside it", path, c.Root)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", tool.Answerf(tool.ResourceNotFound, tool.CodeNotFound, "workdir %q is not a folder; list_dir shows those that exist", path)
	}
	return dir, nil
}

// systemShell finds a shell where no command can have put one.
func systemShell(name string) string {
	for _, dir := range []string{"/bin", "/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

var defaultShell = sync.OnceValue(func() string { return cmp.Or(systemShell("bash"), "/bin/sh") })

// findShell gives the shell's path, and whether policy can read the lines that it runs.
func findShell(name, dir string) (path string, readable bool, err error) {
	if name == "" {
		return defaultShell(), true, nil
	}
	if base := filepath.Base(name); slices.Contains([]string{"bash", "sh", "dash"}, base) {
		if path := systemShell(base); path != "" && (name == base || name == "/bin/"+base || name == "/usr/bin/"+base) {
			return path, true, nil
		}
	}
	if path = name; strings.Contains(name, "/") && !filepath.IsAbs(name) {
		path = filepath.Join(dir, name)
	}
	if path, err = exec.LookPath(path); err != nil {
		return "", false, tool.Invalid("the shell %q is not installed; leave shell out to use %s", name, defaultShell())
	}
	return path, false, nil
}

func (e execCommand) Inspect(call *tool.Call) (tool.Traits, error) {
	_, _, traits, err := e.plan(call)
	return traits, err
}

func (e execCommand) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	a, plan, traits, err := e.plan(call)
	if err == nil && (traits.Bind != call.Traits.Bind || traits.Ask != call.Traits.Ask) {
		err = tool.Invalid("a path in the call changed while the call waited; send it again")
	}
	if err != nil {
		return tool.Output{}, unsent(tool.AsError(err))
	}
	plan.Extra.Read = append(plan.Extra.Read, e.built(call, a.Cmd)...)
	c := newCommand(call, a.TTY)
	plan.Output, c.pipeline = c.output, plan.Pipeline
	plan.Watch = func(p *sandbox.Process, protection *sandbox.Protection) func(bool) {
		c.changes = e.history.Watch(call, a.Cmd, protection)
		return func(last bool) {
			if last {
				c.changes.End(p.Detached)
			} else {
				c.changes.Check()
			}
		}
	}
	if c.Process, err = e.sandbox.Start(ctx, plan); err != nil {
		c.changes.End(func() bool { return false })
	}
	switch {
	case errors.Is(err, sandbox.ErrTooMany):
		return tool.Output{}, unsent(tool.Answerf(tool.ResourceExhausted, tool.CodeTooManyCommands, `%v. Wait for one with write_stdin, or stop one with chars "\u0003".`, err))
	case err != nil:
		return tool.Output{}, unsent(tool.Answerf(tool.SandboxFailure, tool.CodeStartFailed, "the command could not be started: %v", err))
	}
	e.noteHidden(c.Process, a.reading, plan.Dir)
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	if !c.await(ctx, c.Exited(), a.yield(execYield)) {
		c.Kill()
		wait(context.WithoutCancel(ctx), c.Gone(), killPatience)
		return e.report(c, a.waiting), ctx.Err()
	}
	return e.report(c, a.waiting), nil
}

// killPatience is how long a call waits for a command that it has killed.
const killPatience = 5 * time.Second

func unsent(err *tool.Error) *tool.Error {
	err.Delivery, err.Final = tool.Unsent, true
	return err
}

// refusalPatience is how long a command has to end by itself once a host was refused. Many would try again for minutes.
const refusalPatience = 2 * time.Second

// await is wait that also ends soon after a host is refused, so that the model hears of it.
func (c *command) await(ctx context.Context, done <-chan struct{}, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	select {
	case <-done:
	case <-time.After(limit):
	case <-c.Refusal():
		return wait(ctx, done, min(refusalPatience, time.Until(deadline)))
	case <-ctx.Done():
		return closed(done)
	}
	return true
}

// wait reports false if ctx ended first.
func wait(ctx context.Context, done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
	case <-time.After(limit):
	case <-ctx.Done():
		return closed(done)
	}
	return true
}
