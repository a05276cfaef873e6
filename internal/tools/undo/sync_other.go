//go:build !linux

package undo

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFileSystem(f *os.File) error {
	if err := unix.Sync(); err != nil {
		return err
	}
	return f.Sync() // On macOS only this empties the disk's own cache.
}
