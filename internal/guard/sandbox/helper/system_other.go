//go:build !linux

package helper

import (
	"errors"
	"os"
	"syscall"
)

var errNoSandbox = errors.New("the sandbox needs Linux")

// Executable is the path by which the running binary is executed again.
func Executable() string {
	path, _ := os.Executable() // An empty path fails to start, with an error that says so.
	return path
}

// SupervisorAttributes are those with which a supervisor must be started.
func SupervisorAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// LandlockABI is the version of the kernel's Landlock, or zero if it has none.
func LandlockABI() int { return 0 }

func prepareSupervisor(isolated bool) error {
	if isolated {
		return errNoSandbox
	}
	return nil
}

type cell struct{}

func (*supervisor) startIsolated(uint32, []int) {}

func (*command) started(int) bool { return false }

func restrictCalls(*Confinement) error { return errNoSandbox }

func restrictFiles(*Confinement, int) error { return errNoSandbox }

// processes lists none, so a supervisor knows its commands only by their process groups.
func processes() []process { return nil }

func ownMemory(process) int64 { return 0 }

func allMemory() int64 { return 0 }

func limitFileSize(int, int64) {}
