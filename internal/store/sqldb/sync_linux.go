package sqldb

import (
	"os"
	"syscall"
)

// syncData puts a file's content and size on disk. Its times would cost another write.
func syncData(f *os.File) error {
	return os.NewSyscallError("fdatasync", syscall.Fdatasync(int(f.Fd())))
}
