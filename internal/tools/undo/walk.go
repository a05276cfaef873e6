package undo

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A walk does not enter a new folder past these limits.
const (
	maxDepth = 200
	maxPaths = 1_000_000
)

// fewPaths are walked sooner than another thread wakes.
const fewPaths = 500

// timeGrain is the most by which the time of a change may lag behind the clock.
const timeGrain = 20 * time.Millisecond

// rebuilt names the folders that their tools make anew, each with the file that tells it from a person's folder of
// that name, where one is needed.
var rebuilt = map[string]string{
	"node_modules": "", "__pycache__": "", ".mypy_cache": "", ".pytest_cache": "", ".ruff_cache": "", ".tox": "", ".next": "",
	".venv": "pyvenv.cfg", "venv": "pyvenv.cfg", "target": "CACHEDIR.TAG",
}

// isCache reports whether one of those folders is so quickly made that its loss is not worth a word.
func isCache(name string) bool {
	_, ok := rebuilt[path.Base(name)]
	return ok && strings.Contains(path.Base(name), "cache")
}

// A walker finds what differs from the index. Of that it changes only the folders' listed.
type walker struct {
	*Options
	began   time.Time
	paths   atomic.Int64
	slots   chan struct{}
	workers sync.WaitGroup

	mu   sync.Mutex
	seen []sighting
}

func newWalker(o *Options) *walker {
	return &walker{Options: o, began: time.Now(), slots: make(chan struct{}, runtime.GOMAXPROCS(0))}
}

// differences walks the whole workspace.
func differences(o *Options, index *node) []sighting {
	w := newWalker(o)
	var stat unix.Stat_t
	if fd, err := unix.Open(o.Workspace, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Fstat(fd, &stat) // Without a stamp the folder is read.
		w.folder(fd, "", index, w.stampOf(&stat))
	}
	w.workers.Wait()
	slices.SortFunc(w.seen, byPath)
	return w.seen
}

func (w *walker) add(s sighting) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, s)
}

func (w *walker) stampOf(stat *unix.Stat_t) stamp {
	grain := timeGrain
	if stat.Ctim.Nsec == 0 { // The file system counts in seconds.
		grain = 2 * time.Second
	}
	return stamp{Inode: stat.Ino, Changed: stat.Ctim.Nano(), Racy: stat.Ctim.Nano() > w.began.Add(-grain).UnixNano()}
}

// folder compares an open folder with its node, and closes it.
func (w *walker) folder(fd int, prefix string, known *node, now stamp) {
	if known.listed == now && now.Changed != 0 && !now.Racy {
		defer unix.Close(fd)
		w.paths.Add(int64(len(known.children)))
		for name, child := range known.children {
			w.entry(fd, prefix, name, child)
		}
		return
	}
	dir := os.NewFile(uintptr(fd), prefix)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	w.paths.Add(int64(len(names)))
	complete := err == nil
	for _, name := range names {
		if known.children[name] == nil && !slices.Contains(w.Exclude, filepath.Join(w.Workspace, prefix+name)) {
			complete = w.entry(fd, prefix, name, nil) && complete
		}
	}
	for name, child := range known.children {
		w.entry(fd, prefix, name, child)
	}
	if complete {
		known.listed = now
	}
}

// entry compares one name of a folder with its node, which may be nil. It reports whether it could.
func (w *walker) entry(dir int, prefix, name string, known *node) bool {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		if errors.Is(err, fs.ErrNotExist) && known != nil {
			w.add(sighting{Path: prefix + name})
		}
		return false
	}
	now := w.stampOf(&stat)
	changed := known == nil || known.stamp != now || now.Racy
	if !changed && (known.Kind != folder || known.Skipped) {
		return true
	}
	s := w.sight(prefix+name, &stat, known)
	if changed {
		w.add(s)
	}
	if s.State.Kind != folder || s.State.Skipped {
		return true
	}
	if known == nil || known.Kind != folder {
		known = new(node)
	}
	open := func() (int, error) {
		return unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	}
	if isBarred(s.State.Mode, s.State.UID) && s.State.Mode != known.Mode {
		// A command must not hide what it did there. Later ones find the folder hidden.
		w.chmod(s.Path, s.State.Mode|listable)
		defer w.chmod(s.Path, s.State.Mode)
		if fd, err := open(); err == nil {
			inner := &walker{Options: w.Options, began: w.began}
			inner.folder(fd, s.Path+"/", known, stamp{})
			for _, below := range inner.seen {
				w.add(below)
			}
		}
		return true
	}
	fd, err := open()
	if err != nil {
		return true // What it holds counts as unchanged.
	}
	slots := w.slots
	if w.paths.Load() < fewPaths {
		slots = nil
	}
	select {
	case slots <- struct{}{}:
		w.workers.Go(func() {
			w.folder(fd, s.Path+"/", known, now)
			<-w.slots
		})
	default:
		w.folder(fd, s.Path+"/", known, now)
	}
	return true
}

const listable = 0o500

// isBarred reports whether only its mode keeps the sidecar out of a folder of its own.
func isBarred(mode, owner uint32) bool {
	return mode&listable != listable && int(owner) == os.Geteuid()
}

func (w *walker) chmod(name string, mode uint32) {
	if root, err := os.OpenRoot(w.Workspace); err == nil {
		defer root.Close()
		_ = root.Chmod(name, fileMode(mode))
	}
}

// sight describes a path, all but its content.
func (w *walker) sight(name string, stat *unix.Stat_t, known *node) sighting {
	mode := uint32(stat.Mode) //nolint:unconvert // It has 16 bits on macOS.
	s := state{Kind: special, Mode: mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid}
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		s.Kind, s.Size, s.Modified = file, stat.Size, stat.Mtim.Nano()
	case unix.S_IFLNK:
		s.Kind = link
		s.Target, _ = os.Readlink(filepath.Join(w.Workspace, name)) // If it has just gone, the next walk finds that.
	case unix.S_IFDIR:
		// It is decided once, so that a command cannot take a folder out of the walk by marking it.
		if s.Kind = folder; known != nil && known.Kind == folder {
			s.Skipped = known.Skipped
		} else {
			s.Skipped = w.isRebuilt(name) || strings.Count(name, "/") >= maxDepth || w.paths.Load() > maxPaths
		}
	}
	return sighting{name, s, w.stampOf(stat)}
}

func (w *walker) isRebuilt(name string) bool {
	marker, ok := rebuilt[path.Base(name)]
	if !ok || gitDirOf(name) != "" {
		return false
	}
	_, err := os.Lstat(filepath.Join(w.Workspace, name, marker))
	return err == nil
}

// differencesAt looks only at some paths, and the folders above them.
func differencesAt(o *Options, index *node, paths []string) (seen []sighting) {
	all := map[string]bool{}
	for _, name := range paths {
		for ; name != "." && !all[name]; name = path.Dir(name) {
			all[name] = true
		}
	}
	w := newWalker(o)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var stat unix.Stat_t
		known := index.find(name)
		switch err := unix.Lstat(filepath.Join(o.Workspace, name), &stat); {
		case err == nil && (known == nil || known.stamp != w.stampOf(&stat) || known.stamp.Racy):
			seen = append(seen, w.sight(name, &stat, known))
		case known != nil && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)):
			seen = append(seen, sighting{Path: name})
		}
		if mode := uint32(stat.Mode); mode&unix.S_IFMT == unix.S_IFDIR && isBarred(mode, stat.Uid) { //nolint:unconvert // It has 16 bits on macOS.
			w.chmod(name, mode|listable)
			defer w.chmod(name, mode)
		}
	}
	return seen // The index takes nothing below a link, so what was seen through one is dropped.
}

func fileMode(mode uint32) fs.FileMode {
	m := fs.FileMode(mode & 0o777)
	for bit, flag := range map[uint32]fs.FileMode{unix.S_ISUID: fs.ModeSetuid, unix.S_ISGID: fs.ModeSetgid, unix.S_ISVTX: fs.ModeSticky} {
		if mode&bit != 0 {
			m |= flag
		}
	}
	return m
}
