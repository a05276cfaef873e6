package helper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const emptyFile = "/dev/.empty"

// newRoot is the file system of a command while it is put together. Other commands may be changing
// the workspace meanwhile, so no path is followed through a symbolic link.
type newRoot struct {
	fd int
	// scratch holds the mounts that become read-only once all mount points in them are made.
	scratch []int
}

// mount adds to the root. The root itself lies on top of the old one, where no path leads to it.
func (r *newRoot) mount(mounts []Mount, pins []string) error {
	if len(mounts) == 0 {
		return nil
	}
	trees := slices.Repeat([]int{-1}, len(mounts))
	defer CloseAll(trees)
	for i, m := range mounts {
		var err error
		switch source := cmp.Or(m.Source, m.Path); m.Kind {
		case Read:
			trees[i], err = cloneTree(unix.AT_FDCWD, source, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
		case Write:
			trees[i], err = cloneTree(unix.AT_FDCWD, source, deviceAttribute(source))
		}
		if err != nil && !errors.Is(err, unix.ENOENT) { // It may have been deleted since.
			return fmt.Errorf("mount %s: %w", m.Path, err)
		}
	}
	for _, path := range pins {
		if err := pin(path); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("pin %s: %w", path, err)
		}
	}
	var err error
	if r.scratch == nil {
		if r.fd, err = r.tmpfs(); err == nil {
			err = unix.MoveMount(r.fd, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		if err != nil {
			return fmt.Errorf("mount a new root: %w", err)
		}
	}
	for i, m := range mounts {
		switch {
		case m.Kind == Devices:
			err = r.devices()
		case m.Kind == Empty:
			err = r.cover(m.Path)
		case m.Kind == Folder:
			err = r.attachTmpfs(m.Path)
		case trees[i] >= 0:
			err = r.attach(trees[i], m.Path)
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.Path, err)
		}
		if m.Path == "/" { // It takes the place of the root, and is read-only already.
			r.fd, r.scratch, trees[i] = trees[i], append(r.scratch, trees[i]), -1
		}
	}
	return nil
}

// enter completes the root, and leaves the calling thread no other.
func (r *newRoot) enter(c *Confinement, terminal int) error {
	if err := r.mount(c.Mounts, c.Pins); err != nil {
		return err
	}
	for i, link := range c.Redirects {
		if err := r.redirect(link, "dev/.link"+strconv.Itoa(i)); err != nil {
			return fmt.Errorf("redirect %s: %w", link.Path, err)
		}
	}
	if c.GitIgnore != "" {
		if err := r.writeFile(GitIgnorePath, c.GitIgnore); err != nil {
			return fmt.Errorf("write %s: %w", GitIgnorePath, err)
		}
	}
	if path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(terminal)); err == nil { // Programs look for its name in /dev.
		if tree, err := cloneTree(unix.AT_FDCWD, path, unix.MOUNT_ATTR_RDONLY); err == nil {
			_ = r.attach(tree, "/dev/console")
			_ = unix.Close(tree)
		}
	}
	for _, link := range c.Links {
		dir, name := split(link.Path)
		if parent, err := r.makePath(dir, true); err == nil {
			_ = unix.Symlinkat(link.Target, parent, name) // It is there already if its folder was mounted.
			_ = unix.Close(parent)
		}
	}
	for _, fd := range r.scratch {
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make the new root read-only: %w", err)
		}
	}
	// The old tree stays in the namespace, for the pins. Nothing leads to it: the command has no
	// capability to chroot again, and Landlock keeps it from other processes' /proc/PID/root.
	if err := unix.Fchdir(r.fd); err != nil {
		return os.NewSyscallError("fchdir", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}

// deviceAttribute lets device files work only where the operator named one.
func deviceAttribute(source string) uint64 {
	if strings.HasPrefix(source, "/dev/") {
		return 0
	}
	return unix.MOUNT_ATTR_NODEV
}

func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func openPath(dir int, path string, flags uint64) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func isDir(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

const cloneFlags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH

func cloneTree(dir int, path string, attributes uint64) (int, error) {
	fd, err := openPath(dir, path, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	tree, err := unix.OpenTree(fd, "", cloneFlags)
	if err != nil {
		return -1, err
	}
	attr := unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		_ = unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

func moveMount(tree, target int) error {
	return unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// pin mounts a path on itself in the old tree. The kernel renames and removes nothing that is a
// mount point anywhere in the namespace, yet the command crosses no mount there, so it can still
// move files in and out.
func pin(path string) error {
	fd, err := openPath(unix.AT_FDCWD, path, unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	tree, err := unix.OpenTree(fd, "", cloneFlags)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return moveMount(tree, fd)
}

func newMount(kind string, attributes int, options ...string) (int, error) {
	fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fs)
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		if err := unix.FsconfigSetString(fs, key, value); err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attributes|unix.MOUNT_ATTR_NOSUID)
}

func (r *newRoot) tmpfs() (int, error) {
	fd, err := newMount("tmpfs", unix.MOUNT_ATTR_NODEV, "mode=755")
	r.scratch = append(r.scratch, fd)
	return fd, err
}

func (r *newRoot) attachTmpfs(path string) error {
	tree, err := r.tmpfs()
	if err != nil {
		return err
	}
	return r.attach(tree, path)
}

// makePath opens a path in the new root, and creates what is missing of it.
func (r *newRoot) makePath(path string, dir bool) (int, error) {
	fd, err := openPath(r.fd, "."+path, 0)
	if !errors.Is(err, unix.ENOENT) || path == "" {
		return fd, err
	}
	above, name := split(path)
	parent, err := r.makePath(above, true)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if dir {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, unix.S_IFREG|0o444, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return openPath(parent, name, 0)
}

func (r *newRoot) attach(tree int, path string) error {
	target, err := r.makePath(path, isDir(tree))
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return moveMount(tree, target)
}

func (r *newRoot) cover(path string) error {
	target, err := openPath(r.fd, "."+path, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if above, _ := split(path); errors.Is(err, unix.EACCES) && above != "" {
		return r.cover(above) // The command could make that folder searchable again.
	}
	if err != nil {
		return err
	}
	defer unix.Close(target)
	var tree int
	if isDir(target) {
		tree, err = r.tmpfs()
	} else if tree, err = cloneTree(r.fd, "."+emptyFile, unix.MOUNT_ATTR_RDONLY); err == nil {
		defer unix.Close(tree)
	}
	if err != nil {
		return err
	}
	return moveMount(tree, target)
}

// redirect mounts a symbolic link, which it makes at scratch, on a file.
func (r *newRoot) redirect(link Link, scratch string) error {
	if err := unix.Symlinkat(link.Target, r.fd, scratch); err != nil {
		return err
	}
	tree, err := unix.OpenTree(r.fd, scratch, cloneFlags|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	target, err := openPath(r.fd, "."+link.Path, 0)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return moveMount(tree, target)
}

var deviceFiles = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

func (r *newRoot) devices() error {
	attach := func(path string) func(int, error) error {
		return func(tree int, err error) error {
			if err != nil {
				return err
			}
			defer unix.Close(tree)
			return r.attach(tree, path)
		}
	}
	if err := r.attachTmpfs("/dev"); err != nil {
		return err
	}
	errs := []error{
		attach("/dev/shm")(newMount("tmpfs", unix.MOUNT_ATTR_NODEV, "mode=1777", "size=1g")),
		attach("/dev/pts")(newMount("devpts", unix.MOUNT_ATTR_NOEXEC, "ptmxmode=666", "mode=620")),
		r.writeFile(emptyFile, ""),
	}
	for _, path := range deviceFiles {
		// A read-only mount still lets a device be written to, and keeps root from changing its mode.
		if err := attach(path)(cloneTree(unix.AT_FDCWD, path, unix.MOUNT_ATTR_RDONLY)); !errors.Is(err, unix.ENOENT) {
			errs = append(errs, err)
		}
	}
	for _, link := range []Link{{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"}, {"stdin", "fd/0"}, {"stdout", "fd/1"}, {"stderr", "fd/2"}} {
		errs = append(errs, unix.Symlinkat(link.Target, r.fd, "dev/"+link.Path))
	}
	return errors.Join(errs...)
}

func (r *newRoot) writeFile(path, content string) error {
	fd, err := unix.Openat(r.fd, "."+path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(content))
	return err
}
