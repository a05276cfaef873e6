package script

import (
	"bufio"
	_ "embed"
	"fmt"
	"os"
	"syscall"
	"time"

	"modernc.org/quickjs"
)

//go:embed runtime.js
var runtimeJS string

const (
	// maxStack is in the engine's own unit, which is about one for each call of a function.
	maxStack = 4000
	// jobsAtOnce is after how many jobs the engine gives up with an error, and leaves the rest queued.
	jobsAtOnce = 1 << 20
	// niceness lets a runaway script take only what nobody else wants.
	niceness = 10
)

// init is the engine's process.
func init() {
	if len(os.Args) != 1 || os.Args[0] != processName {
		return
	}
	_ = serve() // Nobody is left to tell.
	syscall.Exit(1)
}

func watch(most time.Duration) {
	lowered := false
	for range time.Tick(50 * time.Millisecond) {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		used := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		if used > most {
			syscall.Exit(exitCPU)
		}
		if used > time.Second && !lowered {
			lowered = syscall.Setpriority(syscall.PRIO_PROCESS, os.Getpid(), niceness) == nil // On Linux that is the thread of init.
		}
	}
}

func serve() error {
	vm, err := quickjs.NewVM()
	if err != nil {
		return err
	}
	vm.SetMaxStackSize(maxStack)
	if _, err := vm.Eval(runtimeJS, quickjs.EvalGlobal); err != nil {
		return err
	}
	var limits Settings
	in := bufio.NewReader(os.Stdin)
	if _, err := fmt.Fscanln(in, &limits.MemoryMB, &limits.CPU); err != nil {
		return err
	}
	vm.SetMemoryLimit(uintptr(limits.MemoryMB) << 20)
	go watch(limits.CPU) // It ends with the process.
	for {
		message, err := in.ReadString('\n')
		if err != nil {
			return err // The sidecar has gone.
		}
		_, err = vm.Call("__receive", message)
		for more := err == nil; more; {
			var n int
			n, err = vm.ExecutePendingJobs()
			more = n == jobsAtOnce
		}
		var step any
		if err == nil {
			step, err = vm.Call("__step")
		}
		if err != nil { // The runtime catches all else.
			step = `{"failure":{"message":"out of memory","exhausted":true}}`
		}
		if _, err := fmt.Println(step); err != nil {
			return err
		}
	}
}
