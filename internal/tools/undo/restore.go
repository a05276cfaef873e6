package undo

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"
)

// stagedName is where a file is written before it is renamed into its place.
const stagedName = ".sidecar-undo"

// restore carries a plan out. It goes on after a failure, and reports the first.
func (h *History) restore(p plan) (failure error) {
	root, err := os.OpenRoot(h.o.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	try := func(name string, err error) {
		if err != nil && failure == nil {
			failure = fmt.Errorf("restore %q: %w", name, err)
		}
	}
	// modes has what each folder is to get in the end. Until then it must be open to its owner.
	paths, modes := p.paths(), map[string]uint32{}
	for _, name := range paths {
		for _, dir := range slices.Backward(append([]string{name}, ancestors(name)...)) {
			now := h.index.stateAt(dir)
			if _, opened := modes[dir]; !opened && now.Kind == folder && now.Mode&0o700 != 0o700 && root.Chmod(dir, fileMode(now.Mode|0o700)) == nil {
				modes[dir] = now.Mode
			}
		}
	}
	for _, name := range slices.Backward(paths) {
		now, target := h.index.stateAt(name), p.targets[name]
		switch {
		case now.Kind == absent || target.Kind != absent && (now.Kind == folder) == (target.Kind == folder):
			continue
		case now.Skipped && isCache(name):
			try(name, root.RemoveAll(name))
		default:
			try(name, root.Remove(name))
		}
		delete(modes, name)
	}
	for _, name := range paths {
		switch target := p.targets[name]; target.Kind {
		case folder:
			if h.index.stateAt(name).Kind != folder {
				try(name, root.Mkdir(name, 0o700))
				_ = root.Lchown(name, int(target.UID), int(target.GID)) // Only root may give a file away.
			}
			modes[name] = target.Mode
		case file, link:
			try(name, h.replace(root, name, target))
		default:
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(modes))) {
		try(name, root.Chmod(name, fileMode(modes[name])))
	}
	return failure
}

// replace puts a file or link in place in one step.
func (h *History) replace(root *os.Root, name string, target state) (err error) {
	staged := path.Join(path.Dir(name), stagedName)
	if target.Kind == link {
		err = root.Symlink(target.Target, staged)
		_ = root.Lchown(staged, int(target.UID), int(target.GID))
	} else {
		err = h.stage(root, staged, target)
	}
	// Other files get the present time, so that a build sees that they have changed.
	if err == nil && target.Kind == file && gitDirOf(name) != "" {
		err = root.Chtimes(staged, time.Time{}, time.Unix(0, target.Modified))
	}
	if err == nil {
		err = root.Rename(staged, name)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		_ = root.Remove(staged)
	}
	return err
}

func (h *History) stage(root *os.Root, name string, target state) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_ = f.Chown(int(target.UID), int(target.GID))
	return errors.Join(h.blobs.copy(f, target.Digest), f.Chmod(fileMode(target.Mode)), f.Close())
}

// removeStaged clears up after an undo that was killed.
func (h *History) removeStaged(paths []string) {
	if root, err := os.OpenRoot(h.o.Workspace); err == nil {
		defer root.Close()
		for _, name := range paths {
			_ = root.Remove(path.Join(path.Dir(name), stagedName))
		}
	}
}
