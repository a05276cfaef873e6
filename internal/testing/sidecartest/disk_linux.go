package sidecartest

import (
	"testing"

	"golang.org/x/sys/unix"
)

// FillDisk makes each of the sidecar's writes to a file fail, as a full disk does, until free is called. It limits
// the size of files, which needs no root.
func (s *Served) FillDisk(t testing.TB) (free func()) {
	room := func(bytes uint64) {
		if err := unix.Prlimit(s.Cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Error(err)
		}
	}
	room(0)
	return func() { room(unix.RLIM_INFINITY) }
}
