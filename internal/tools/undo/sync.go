package undo

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"
)

// maxSyncedApart is how many files are synced one by one. More take less time with the whole file system.
const maxSyncedApart = 256

// unsynced holds the files and folders that have been written to, and that a power failure could still lose.
type unsynced map[string]bool

// sync waits until all are on the disk, which is that of dir. They are synced side by side, so that they share its flushes.
func (u unsynced) sync(dir string) error {
	defer clear(u)
	if len(u) > maxSyncedApart {
		return withOpen(dir, syncFileSystem)
	}
	var all errgroup.Group
	all.SetLimit(32)
	for name := range u {
		all.Go(func() error { return withOpen(name, (*os.File).Sync) })
	}
	return all.Wait()
}

func withOpen(name string, do func(*os.File) error) error {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It is no longer kept.
	} else if err != nil {
		return err
	}
	defer f.Close()
	return do(f)
}
