package shell

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	inputYield = time.Second
	pollYield  = 10 * time.Second
	// inputPatience is how long a command that reads nothing can hold up its input.
	inputPatience = 5 * time.Second
	// stopPatience is how long a command without a terminal has to obey Ctrl-C.
	stopPatience = 2 * time.Second
	ctrlC        = "\x03"
)

type writeStdin struct{ *Shell }

func (writeStdin) Spec() tool.Spec {
	return tool.Spec{
		Name:        "write_stdin",
		Description: "Send input to a running command and get its new output. With no chars, wait until it ends: prefer one long wait.",
		Schema: []byte(`{"type":"object","properties":{
"session_id":{"type":["integer","string"]},
"chars":{"type":"string","default":"","description":"\\u0003 stops it. Other input needs tty."},
"yield_time_ms":{"type":"integer","minimum":0},
"max_output_tokens":{"type":"integer","minimum":1}},
"required":["session_id"],"additionalProperties":false}`),
		Default:  tool.Allow,
		Cosmetic: []string{"yield_time_ms", "max_output_tokens"},
	}
}

type stdinArgs struct {
	waiting
	ID    json.RawMessage `json:"session_id"`
	Chars string          `json:"chars"`
}

func (a stdinArgs) wait() time.Duration {
	if a.Chars == "" {
		return a.yield(pollYield)
	}
	return a.yield(inputYield)
}

func (w writeStdin) read(call *tool.Call) (a stdinArgs, c *command, err error) {
	if err := call.Decode(&a); err != nil {
		return a, nil, err
	}
	id, _ := strconv.ParseFloat(strings.Trim(string(a.ID), `" `), 64) // No command has the id 0.
	if id != float64(int32(id)) {
		id = 0
	}
	if c, err = w.find(call, int(id)); err == nil && !c.tty && a.Chars != "" && a.Chars != ctrlC {
		err = tool.Invalid(`the command has no terminal, so it takes no input but "\u0003"; start it again with "tty": true`)
	}
	return a, c, err
}

func (w writeStdin) Inspect(call *tool.Call) (tool.Traits, error) {
	a, c, err := w.read(call)
	if err != nil {
		return tool.Traits{}, err
	}
	traits := tool.Traits{Timeout: a.wait() + startAllowance, Bind: c.identity}
	if a.Chars == "" {
		traits.ReadOnly, traits.Poll = true, !closed(c.Gone())
		return traits, nil
	}
	traits.Shell, traits.Ask = &tool.Shell{Line: a.Chars, Opaque: true, Unconfined: c.traits.Shell.Unconfined}, c.traits.Ask
	if c.traits.LeavesGuard != "" {
		traits.LeavesGuard = "The input goes to a command that is not held to the sandbox. " + c.traits.LeavesGuard
	}
	return traits, nil
}

func (w writeStdin) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	a, c, err := w.read(call)
	if err != nil {
		return tool.Output{}, unsent(tool.AsError(err))
	}
	// Input does not wait its turn, so that it can end a command that another call is waiting for.
	problem := c.send(ctx, a.Chars)
	deadline := time.Now().Add(a.wait())
	select {
	case c.turn <- struct{}{}:
	default:
		select {
		case c.turn <- struct{}{}:
		case <-time.After(a.wait()):
			return tool.Output{Text: "[Another call is waiting for this command, and gets its output.]"}, problem
		case <-ctx.Done():
			return tool.Output{}, ctx.Err()
		}
	}
	defer func() { <-c.turn }()
	c.output.listen(call.Progress)
	done := c.Exited()
	if c.exitTold {
		done = c.Gone()
	}
	if !c.await(ctx, done, time.Until(deadline)) {
		c.output.listen(nil)
		return tool.Output{}, ctx.Err() // The output stays for the next call.
	}
	return w.report(c, a.waiting), problem
}

func (c *command) send(ctx context.Context, chars string) error {
	switch {
	case chars == "":
	case chars == ctrlC && closed(c.Exited()): // A shell's background jobs ignore Ctrl-C.
		c.Kill()
		wait(ctx, c.Gone(), killPatience)
	case !c.tty:
		c.Interrupt()
		wait(ctx, c.Gone(), stopPatience)
		c.Kill()
		wait(ctx, c.Gone(), killPatience)
	default:
		ctx, cancel := context.WithTimeout(ctx, inputPatience)
		defer cancel()
		if n, err := c.Type(ctx, chars); err != nil {
			return tool.Answerf(tool.ExecutionError, tool.CodeInputNotTaken, "the command took only %d of the %d bytes of input; it has ended, or is not reading", n, len(chars))
		}
	}
	return nil
}
