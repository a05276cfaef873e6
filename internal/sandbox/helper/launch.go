package helper

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Job is a command for a launcher. The launcher answers with Confined once only the exec is left,
// and with the text of an error if anything fails.
type Job struct {
	Path      string
	Args, Env []string
	Dir       string
	TTY       bool
	// Confinement is nil for a command that runs outside the sandbox.
	Confinement *Confinement
}

// Confined is the launcher's word that the rules are in force.
const Confined = "\x00"

// Confinement is the rules for one command. No path in it may hold a symbolic link.
type Confinement struct {
	// Isolated says that the keeper has namespaces, so the command gets a root of its own made of
	// Mounts and Links. Otherwise Mounts are only rules for Landlock.
	Isolated bool
	// Mounts lists a folder before what lies in it.
	Mounts []Mount
	Links  []Link
	// Pins are paths that must keep their names.
	Pins []string
	// Stage is any folder, on which the new root is put together.
	Stage string
	// GitIgnore is the content of the file at GitIgnorePath.
	GitIgnore string
	// Connect and Bind are the TCP ports that a command may use when it is not Isolated.
	Connect, Bind []int
	// MaxTasks bounds the threads of the session, unless it is zero or the user is root.
	MaxTasks uint64
}

// The versions of Landlock that can restrict truncation, TCP ports and signals.
const (
	ABITruncate = 3
	ABIPorts    = 4
	ABISignals  = 6
)

// GitIgnorePath is where an isolated command finds Confinement.GitIgnore.
const GitIgnorePath = "/dev/.gitignore"

// A Mount says what a command finds at a path.
type Mount struct {
	Kind Kind
	Path string
	// Source is what is shown at Path, if that is not Path itself.
	Source string `json:",omitempty"`
}

// Kind is what a Mount allows.
type Kind int

// The kinds of Mount.
const (
	// Empty covers a file or folder with an empty one.
	Empty Kind = iota
	// Folder makes an empty, read-only folder for other mounts to lie in.
	Folder
	// List allows only the listing of folders.
	List
	Read
	Write
	// Devices is a private /dev.
	Devices
)

// Link is a symbolic link to make in the new root.
type Link struct{ Path, Target string }

// launch waits for a job and becomes its command. It runs during init, and so on the main thread,
// which is the one that the rules bind and the one that survives the exec.
func launch() error {
	prepareLauncher()
	_ = json.Unmarshal([]byte(`{"Confinement":{}}`), new(Job)) // The first decoding is the slow one.
	_, fds, err := receive(controlFD)
	if err != nil || len(fds) != 3 {
		return err
	}
	syscall.CloseOnExec(controlFD)
	sidecar := os.NewFile(uintptr(fds[0]), "job")
	err = become(sidecar, fds[1], fds[2])
	_, _ = sidecar.WriteString(err.Error())
	syscall.Exit(127)
	return nil
}

// become returns only if it fails.
func become(sidecar *os.File, input, output int) error {
	var job Job
	if err := json.NewDecoder(sidecar).Decode(&job); err != nil {
		return fmt.Errorf("read the job: %w", err)
	}
	for to, from := range []int{input, output, output} {
		if err := unix.Dup2(from, to); err != nil {
			return os.NewSyscallError("dup2", err)
		}
		if err := unix.SetNonblock(to, false); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
	}
	if job.TTY {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("take the terminal: %w", err)
		}
	}
	if job.Confinement != nil {
		if err := confine(job.Confinement, job.TTY); err != nil {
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
