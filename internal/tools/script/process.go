package script

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The engine has a process of its own, since some of its steps cannot be interrupted. It is sent a line with its
// limits, a start, and then a list of answers for each round. It answers each but the first with a step. Those are lines of JSON.
const (
	processName = "sidecar-script"
	// exitCPU says that the process has used up its time.
	exitCPU      = 3
	maxStepBytes = 16 << 20
)

type start struct {
	Code string   `json:"code"`
	Now  int64    `json:"now"`
	Seed [32]byte `json:"seed"`
}

// An answer is a call's result. It is thrown if it has a code.
type answer struct {
	Text   string `json:"text,omitempty"`
	JSON   string `json:"json,omitempty"`
	Code   string `json:"code,omitempty"`
	Status string `json:"status,omitempty"`
}

// A step is what a script has done until it could only wait. With no calls, it has ended.
type step struct {
	Calls []started `json:"calls"`
	Log   []string  `json:"log"`
	// Value is what it has returned, in JSON, or empty.
	Value   string   `json:"value"`
	Failure *failure `json:"failure"`
}

type started struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	Line      int    `json:"line"`
}

type failure struct {
	Message string `json:"message"`
	Line    int    `json:"line"`
	// Exhausted says that the heap or the stack was full.
	Exhausted bool `json:"exhausted"`
}

type engine struct {
	settings *Settings
	cmd      *exec.Cmd
	in       io.Writer
	out      *bufio.Scanner
}

func spawn() (*engine, error) {
	cmd := exec.CommandContext(context.Background(), helper.Executable())
	cmd.Args, cmd.Env = []string{processName}, []string{"GOMAXPROCS=2", "TZ=UTC"}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	e := &engine{cmd: cmd, in: in, out: bufio.NewScanner(out)}
	e.out.Buffer(nil, maxStepBytes)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return e, nil
}

// engines hands out processes that have run nothing. Once a script has run, it keeps one ready for the next, since
// most of a start is the binary's own.
type engines struct {
	mu    sync.Mutex
	spare *engine
}

func (all *engines) take(s *Settings) (e *engine, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	limit := func(e *engine) error {
		e.settings = s
		_, err := fmt.Fprintln(e.in, s.MemoryMB, int64(s.CPU))
		if err != nil {
			e.stop()
		}
		return err
	}
	if e, all.spare = all.spare, nil; e != nil && limit(e) == nil { // Else somebody has killed it.
		return e, nil
	}
	if e, err = spawn(); err != nil {
		return nil, err
	}
	return e, limit(e)
}

// giveBack ends a process that was taken.
func (all *engines) giveBack(e *engine) {
	e.stop()
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.spare == nil {
		all.spare, _ = spawn() // Else take says why.
	}
}

func (all *engines) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.spare != nil {
		all.spare.stop()
	}
}

func (e *engine) step(message any) (s step, err error) {
	if json.NewEncoder(e.in).Encode(message) == nil && e.out.Scan() && json.Unmarshal(e.out.Bytes(), &s) == nil {
		return s, nil
	}
	e.stop()
	switch {
	case errors.Is(e.out.Err(), bufio.ErrTooLong):
		return s, limitf("what it returns, or the arguments of calls that it starts together, take more than %d MiB", maxStepBytes>>20)
	case e.cmd.ProcessState.ExitCode() == exitCPU:
		return s, limitf("it ran for more than %v (scripts.cpu)", e.settings.CPU)
	}
	return s, tool.Answerf(tool.ResourceExhausted, tool.CodeScriptLimit, "the script ended its process (%v). Use less memory, or nest less deeply.", e.cmd.ProcessState)
}

func (e *engine) stop() {
	_ = e.cmd.Process.Kill() // It may have ended.
	_ = e.cmd.Wait()
}
