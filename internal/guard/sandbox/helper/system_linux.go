package helper

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Executable is the path by which the running binary is executed again. It holds even after the
// file has been replaced.
func Executable() string { return "/proc/self/exe" }

// SupervisorAttributes are those with which a supervisor must be started. It has a session of its own, so
// that a signal to the sidecar's process group leaves it to clean up.
func SupervisorAttributes(isolated bool) *syscall.SysProcAttr {
	if !isolated {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_CHROOT},
	}
}

func prepareSupervisor(isolated bool) error {
	// Files that the sidecar inherited must not reach a command.
	if err := unix.CloseRange(controlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		for fd := controlFD; fd < 1024; fd++ {
			syscall.CloseOnExec(fd)
		}
	}
	// The kernel gives the first process of a namespace only those signals from inside that it
	// handles. With this it handles none that could end it. It also undoes a nohup of the sidecar,
	// which commands would inherit.
	for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT,
		unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGTERM, unix.SIGSYS} {
		var byDefault [4]uint64
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("forbid tracing", err)
	}
	if !isolated {
		return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("mount in a user namespace: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return os.NewSyscallError("bring the loopback up", loopbackUp())
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// restrictCalls is the first half of confining the calling thread.
func restrictCalls(c *Confinement) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("set no_new_privs", err)
	}
	return os.NewSyscallError("seccomp", applySeccomp(c))
}

// restrictFiles is the second half, after which the thread can mount nothing more.
func restrictFiles(c *Confinement, terminal int) error {
	if err := applyLandlock(c, terminal); err != nil {
		return fmt.Errorf("landlock: %w", err)
	}
	// Under no_new_privs an exec gives back no capability, not even to root.
	var none [2]unix.CapUserData
	return os.NewSyscallError("drop capabilities", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

// processes lists the live processes that /proc shows.
func processes() []process {
	entries, _ := os.ReadDir("/proc")
	var all []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields are counted from the end of the name, which may hold anything.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		const state, parent, session, threads, start = 0, 1, 3, 17, 19
		if len(fields) <= start || fields[state][0] == 'Z' && string(fields[threads]) == "1" {
			continue
		}
		p := process{processID: processID{pid: pid}}
		p.parent, _ = strconv.Atoi(string(fields[parent]))
		p.session, _ = strconv.Atoi(string(fields[session]))
		p.start, _ = strconv.ParseUint(string(fields[start]), 10, 64)
		all = append(all, p)
	}
	return all
}
