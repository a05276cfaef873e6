package helper

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// launch waits for a job and becomes its command. It runs during init, and so on the main thread,
// which is the one that the rules bind and the one that survives the exec.
func launch() error {
	_, fds, err := receive(controlFD)
	if err != nil || len(fds) != 3 {
		return err
	}
	syscall.CloseOnExec(controlFD)
	sidecar := os.NewFile(uintptr(fds[0]), "job")
	err = become(sidecar, fds[1], fds[2])
	_, _ = sidecar.WriteString(err.Error())
	syscall.Exit(notStarted)
	return nil
}

// become returns only if it fails.
func become(sidecar *os.File, input, output int) error {
	job, err := readJob(sidecar, input, output)
	if err != nil {
		return err
	}
	for to, from := range []int{input, output, output} {
		if err := unix.Dup2(from, to); err != nil {
			return os.NewSyscallError("dup2", err)
		}
	}
	if job.TTY {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("take the terminal: %w", err)
		}
	}
	limitFileSize(0, job.MaxFileSize)
	if c := job.Confinement; c != nil {
		if err := restrictCalls(c); err != nil {
			return err
		}
		if err := restrictFiles(c, job.terminal(input)); err != nil {
			return err
		}
	}
	if err := os.Chdir(job.Dir); err != nil {
		return err
	}
	if _, err := sidecar.WriteString(Confined); err != nil {
		return err
	}
	return &os.PathError{Op: "run", Path: job.Path, Err: syscall.Exec(job.Path, job.Args, job.Env)}
}
