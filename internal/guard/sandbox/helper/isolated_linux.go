package helper

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// An isolated command is started from a thread that takes on its rules and then ends, which saves
// starting a launcher. That is safe only here: the kernel keeps signals from the first process of
// a namespace, and nothing may trace a process that is not dumpable.

// A cell is a thread that has made the base of a root, and waits for the command that will live in it.
type cell struct {
	base        []Mount
	unixSockets bool
	// work takes one function to run on the thread. Closing it ends the thread.
	work chan func()

	root newRoot
	// While mounts is open, the command's exit need not wait for its mounts to be taken down.
	mounts *os.File
	err    error
}

func newCell(base []Mount, unixSockets bool) *cell {
	c := &cell{base: base, unixSockets: unixSockets, work: make(chan func(), 1)}
	go func() {
		runtime.LockOSThread() // Never undone, so the thread ends with the goroutine.
		c.err = c.prepare()
		if do := <-c.work; do != nil {
			do()
		}
		CloseAll(c.root.scratch)
		c.mounts.Close()
	}()
	return c
}

func (c *cell) prepare() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if c.mounts, err = os.Open("/proc/thread-self/ns/mnt"); err != nil {
		return err
	}
	if err := c.root.mount(c.base, nil); err != nil {
		return err
	}
	return restrictCalls(&Confinement{Isolated: true, UnixSockets: c.unixSockets})
}

func (sv *supervisor) startIsolated(id uint32, fds []int) {
	sidecar := os.NewFile(uintptr(fds[0]), "job")
	answer := func(err error) {
		defer sidecar.Close()
		CloseAll(fds[1:])
		if err == nil {
			_, _ = sidecar.WriteString(Confined)
			return
		}
		_, _ = sidecar.WriteString(err.Error())
		sv.tell(Message{Exited, id, notStarted})
	}
	job, err := readJob(sidecar, fds[1:]...)
	if err != nil {
		answer(err)
		return
	}
	base, unixSockets := job.Confinement.Base, job.Confinement.UnixSockets
	c := sv.cell.Swap(nil)
	if c != nil && (!slices.Equal(c.base, base) || c.unixSockets != unixSockets) {
		close(c.work)
		c = nil
	}
	if c == nil {
		c = newCell(base, unixSockets)
	}
	c.work <- func() {
		answer(sv.forkConfined(c, id, job, fds[1], fds[2]))
		if old := sv.cell.Swap(newCell(base, unixSockets)); old != nil {
			close(old.work)
		}
	}
}

func (sv *supervisor) forkConfined(c *cell, id uint32, job *Job, input, output int) error {
	if c.err != nil {
		return c.err
	}
	terminal := job.terminal(input)
	if err := c.root.enter(job.Confinement, terminal); err != nil {
		return err
	}
	if err := restrictFiles(job.Confinement, terminal); err != nil {
		return err
	}
	if err := os.Chdir(job.Dir); err != nil {
		return err
	}
	sv.mu.Lock()
	defer sv.mu.Unlock()
	pid, err := syscall.ForkExec(job.Path, job.Args, &syscall.ProcAttr{
		Env:   job.Env,
		Files: []uintptr{uintptr(input), uintptr(output), uintptr(output)},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: job.TTY},
	})
	if err != nil {
		return &os.PathError{Op: "run", Path: job.Path, Err: err}
	}
	limitFileSize(pid, job.MaxFileSize)
	if tasks := job.Confinement.MaxTasks; tasks > 0 {
		_ = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: tasks, Max: tasks}, nil) // A lower limit stays.
	}
	sv.adopt(pid, &command{id: id, mounts: c.mounts})
	c.mounts = nil
	return nil
}

// started reports whether a process comes from an isolated command, however it has detached itself.
func (c *command) started(pid int) bool {
	if c == nil || c.mounts == nil {
		return false
	}
	ours, _ := c.mounts.Stat()
	theirs, _ := os.Stat("/proc/" + strconv.Itoa(pid) + "/ns/mnt")
	return os.SameFile(ours, theirs)
}
