package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

func runCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "run [FLAGS] -- COMMAND [ARGUMENT...]",
		Short: "Run a command beside a sidecar",
		Long: "Start a sidecar, run the command with SIDECAR_ADDRESS and SIDECAR_STATE_DIR set, and stop when it ends.\n" +
			"Signals are passed on. The exit code is the command's, or 128 plus the signal that ended it.",
		Example: `  sidecar run -- python agent.py
  sidecar run --config sidecar.yaml -- go run ./cmd/agent`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			signals := make(chan os.Signal, 8)
			signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
			d, err := flags.start(cmd.Context())
			if err != nil {
				return err
			}
			child := exec.CommandContext(cmd.Context(), args[0], args[1:]...)
			child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
			// A token in the environment is some other sidecar's, and the socket needs none.
			child.Env = append(os.Environ(), "SIDECAR_ADDRESS="+d.Addresses[0], "SIDECAR_STATE_DIR="+string(d.Dir), "SIDECAR_TOKEN=")
			code := supervise(child, signals)
			if err := flags.stop(d); err != nil {
				fmt.Fprintln(os.Stderr, "sidecar:", err)
			}
			return code
		},
	}
	flags.add(cmd, "warn")
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// supervise runs the command to its end, and returns the code that a shell would give.
func supervise(child *exec.Cmd, signals <-chan os.Signal) exitError {
	if err := child.Start(); err != nil {
		fmt.Fprintln(os.Stderr, "sidecar:", err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return 127
		}
		return 126
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = child.Wait() // ProcessState says how it ended.
	}()
	for {
		select {
		case s := <-signals:
			// A terminal sends its keys' signals to the command too, and a second Ctrl-C often means "do not clean up".
			if fromKey := s == os.Interrupt || s == syscall.SIGQUIT; !fromKey || !inForeground() {
				_ = child.Process.Signal(s) // It may just have ended.
			}
		case <-ended:
			if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitError(128 + int(status.Signal()))
			}
			return exitError(child.ProcessState.ExitCode())
		}
	}
}

// inForeground reports whether this process leads the job that has the terminal. One that a program
// started is not the leader, and its signals may come from that program alone.
func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == os.Getpid()
}
