package helper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that brought what the sandbox uses.
const (
	abiRefer = 2
	abiIoctl = 5
)

const (
	readAccess = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// fileAccess is all that a rule may give to what is not a folder.
	fileAccess = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	ruleNetPort = 2
)

// LandlockABI is the version of the kernel's Landlock, or zero if it has none.
func LandlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

type ruleset struct {
	fd      uintptr
	handled uint64
}

func applyLandlock(c *Confinement, terminal int) error {
	abi := LandlockABI()
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER - 1}
	if abi >= abiRefer {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_REFER
	}
	if abi >= ABITruncate {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= abiIoctl {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	}
	if abi >= ABISockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	// Namespaces do both of these better: they let the commands of a session reach each other.
	if !c.Isolated && len(c.Connect)+len(c.Bind) > 0 {
		attr.Handled_access_net = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	if !c.Isolated && abi >= ABISignals {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	r := ruleset{fd, attr.Handled_access_fs}
	write := r.handled &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX)
	var errs []error
	if c.Isolated {
		errs = append(errs, r.allowPath("/", readAccess))
	}
	if c.UnixSockets && abi >= ABISockets {
		for _, path := range sessionSockets(c) {
			errs = append(errs, r.allowPath(path, unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX))
		}
	}
	for _, m := range slices.Concat(c.Base, c.Mounts) {
		switch {
		case m.Kind == Write, m.Kind == Devices && c.Isolated:
			errs = append(errs, r.allowPath(m.Path, write))
		case c.Isolated:
		case m.Kind == Read:
			errs = append(errs, r.allowPath(m.Path, readAccess))
		case m.Kind == List:
			errs = append(errs, r.allowPath(m.Path, unix.LANDLOCK_ACCESS_FS_READ_DIR))
		case m.Kind == Devices:
			for _, path := range deviceFiles {
				errs = append(errs, r.allowPath(path, write))
			}
		}
	}
	if terminal >= 0 { // So that /dev/stdout can be opened.
		errs = append(errs, r.allow(terminal, write))
	}
	errs = append(errs, r.allowPorts(c.Connect, unix.LANDLOCK_ACCESS_NET_CONNECT_TCP), r.allowPorts(c.Bind, unix.LANDLOCK_ACCESS_NET_BIND_TCP))
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// maxSocketPaths bounds the rules that sessionSockets makes.
const maxSocketPaths = 1000

// sessionSockets lists the paths under which only the session can have made a socket. A rule on a folder
// also holds for what is mounted in it, such as a workspace under /tmp. Then the folder's other entries stand in.
func sessionSockets(c *Confinement) (paths []string) {
	mounted := map[string]bool{}
	for _, m := range slices.Concat(c.Base, c.Mounts) {
		if rest, inside := strings.CutPrefix(m.Path, c.SocketDir+"/"); inside {
			name, _, _ := strings.Cut(rest, "/")
			mounted[name] = true
		}
	}
	if len(mounted) == 0 {
		return []string{c.SocketDir}
	}
	entries, _ := os.ReadDir(c.SocketDir) // What is not listed stays forbidden.
	for _, entry := range entries {
		if !mounted[entry.Name()] && entry.Type()&(os.ModeDir|os.ModeSocket) != 0 && len(paths) < maxSocketPaths {
			paths = append(paths, c.SocketDir+"/"+entry.Name())
		}
	}
	return paths
}

func (r ruleset) allowPath(path string, access uint64) error {
	fd, err := openPath(unix.AT_FDCWD, path, 0)
	if err != nil {
		return nil // What cannot be opened stays forbidden.
	}
	defer unix.Close(fd)
	if err := r.allow(fd, access); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (r ruleset) allow(fd int, access uint64) error {
	if !isDir(fd) {
		access &= fileAccess
	}
	return r.add(unix.LANDLOCK_RULE_PATH_BENEATH, unsafe.Pointer(&unix.LandlockPathBeneathAttr{Allowed_access: access & r.handled, Parent_fd: int32(fd)}))
}

func (r ruleset) allowPorts(ports []int, access uint64) error {
	for _, port := range ports {
		if err := r.add(ruleNetPort, unsafe.Pointer(&[2]uint64{access, uint64(port)})); err != nil {
			return fmt.Errorf("port %d: %w", port, err)
		}
	}
	return nil
}

func (r ruleset) add(kind uintptr, rule unsafe.Pointer) error {
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.fd, kind, uintptr(rule), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
