package helper

import (
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Job is a command for a helper. The helper answers with Confined once the rules are in force,
// and with the text of an error if anything fails.
type Job struct {
	Path      string
	Args, Env []string
	Dir       string
	TTY       bool
	// MaxFileSize bounds each file that it writes, unless it is zero.
	MaxFileSize int64
	// Confinement is nil for a command that runs outside the sandbox.
	Confinement *Confinement
}

// Confined is the helper's word that only the command's own exec is left.
const Confined = "\x00"

// Confinement is the rules for one command. No path in it may hold a symbolic link.
type Confinement struct {
	// Isolated says that the supervisor has namespaces, so the command gets a root of its own made of
	// Mounts and Links. Otherwise Mounts are only rules for Landlock.
	Isolated bool
	// Base is what an isolated command shares with the last, and so may be mounted ahead of need.
	// Mounts follow it. Both list a folder before what lies in it.
	Base, Mounts []Mount
	Links        []Link
	// Pins are paths that must keep their names.
	Pins []string
	// Redirects are files in whose place the command finds a symbolic link.
	Redirects []Link
	// UnixSockets lets an isolated command make Unix sockets. From ABISockets on it can connect only to
	// its own, and to those under SocketDir.
	UnixSockets bool
	SocketDir   string
	// GitIgnore is the content of the file at GitIgnorePath.
	GitIgnore string
	// Connect and Bind are the TCP ports that a command may use when it is not Isolated.
	Connect, Bind []int
	// MaxTasks bounds the threads of the session, unless it is zero or the user is root.
	MaxTasks uint64
}

// The versions of Landlock that can restrict truncation, TCP ports, signals and Unix sockets.
const (
	ABITruncate = 3
	ABIPorts    = 4
	ABISignals  = 6
	ABISockets  = 9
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

// notStarted is the exit code of a command that could not be started.
const notStarted = 127

func readJob(sidecar *os.File, streams ...int) (*Job, error) {
	job := new(Job)
	if err := json.NewDecoder(sidecar).Decode(job); err != nil {
		return nil, fmt.Errorf("read the job: %w", err)
	}
	for _, fd := range streams {
		if err := unix.SetNonblock(fd, false); err != nil {
			return nil, os.NewSyscallError("fcntl", err)
		}
	}
	return job, nil
}

// terminal is the input if that is a terminal, and otherwise -1.
func (j *Job) terminal(input int) int {
	if j.TTY {
		return input
	}
	return -1
}
