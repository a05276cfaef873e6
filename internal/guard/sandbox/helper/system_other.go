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

// KeeperAttributes are those with which a keeper must be started.
func KeeperAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// LandlockABI is the version of the kernel's Landlock, or zero if it has none.
func LandlockABI() int { return 0 }

func prepareKeeper(isolated bool) error {
	if isolated {
		return errNoSandbox
	}
	return nil
}

type cell struct{}

func (*keeper) startIsolated(uint32, []int) {}

func (*command) started(int) bool { return false }

func restrictCalls(*Confinement) error { return errNoSandbox }

func restrictFiles(*Confinement, int) error { return errNoSandbox }

// processes lists none, so a keeper knows its commands only by their process groups.
func processes() []process { return nil }
