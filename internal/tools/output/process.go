package output

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A filter runs in a process of its own, since one step of a jq expression can take any amount of
// memory and cannot be interrupted.
const (
	processName    = "sidecar-filter"
	maxFilterTime  = 5 * time.Second
	maxFilterBytes = 384 << 20
	maxFilters     = 2
	// exitRefused says that the standard error holds words for the model.
	exitRefused = 3
)

func init() {
	if len(os.Args) != 1 || os.Args[0] != processName {
		return
	}
	var (
		f      filter
		picked string
	)
	err := gob.NewDecoder(os.Stdin).Decode(&f)
	if err == nil {
		go watch(f.Patience) // It ends with the process.
		picked, err = f.apply()
	}
	if err != nil {
		refuse(err.Error())
	}
	if _, err := os.Stdout.WriteString(picked); err != nil {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

func refuse(why string) {
	_, _ = os.Stderr.WriteString(why)
	syscall.Exit(exitRefused)
}

// watch ends the process once it is over a limit. It looks every millisecond, so memory may overshoot briefly.
func watch(patience time.Duration) {
	debug.SetMemoryLimit(maxFilterBytes * 3 / 4)
	start := time.Now()
	used := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for range time.Tick(time.Millisecond) {
		metrics.Read(used)
		if used[0].Value.Uint64()+used[1].Value.Uint64() > maxFilterBytes {
			refuse(fmt.Sprintf("that needs more than %d MiB of memory; ask for less", maxFilterBytes>>20))
		}
		if time.Since(start) > patience {
			refuse(tooSlow(patience))
		}
	}
}

func tooSlow(patience time.Duration) string {
	return fmt.Sprintf("that takes more than %s; ask for something simpler", patience)
}

// filters holds a token for each filter that runs.
type filters chan struct{}

func (running filters) run(ctx context.Context, f filter) (string, error) {
	select {
	case running <- struct{}{}:
		defer func() { <-running }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	var input bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(f); err != nil {
		return "", err
	}
	bounded, cancel := context.WithTimeout(ctx, f.Patience+time.Second)
	defer cancel()
	cmd := exec.CommandContext(bounded, helper.Executable())
	cmd.Args, cmd.Env, cmd.Stdin = []string{processName}, []string{"GOMAXPROCS=2"}, &input
	picked, err := cmd.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case !exited:
		return string(picked), err
	case exit.ExitCode() == exitRefused:
		return "", tool.Invalid("%s", exit.Stderr)
	case bounded.Err() != nil:
		return "", tool.Invalid("%s", tooSlow(f.Patience))
	}
	return "", tool.Invalid("the query or pattern ended its process (%v); ask for something simpler", exit)
}
