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
	// Commands inherit this, so a kernel that runs out of memory kills them before the sidecar.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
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
		const state, parent, session, threads, start, resident = 0, 1, 3, 17, 19, 21
		if len(fields) <= resident || fields[state][0] == 'Z' && string(fields[threads]) == "1" {
			continue
		}
		p := process{processID: processID{pid: pid}}
		p.parent, _ = strconv.Atoi(string(fields[parent]))
		p.session, _ = strconv.Atoi(string(fields[session]))
		p.start, _ = strconv.ParseUint(string(fields[start]), 10, 64)
		pages, _ := strconv.ParseInt(string(fields[resident]), 10, 64)
		p.resident = pages * int64(os.Getpagesize())
		all = append(all, p)
	}
	return all
}

// ownMemory is a process's share of the memory that it maps.
func ownMemory(p process) int64 {
	rollup, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/smaps_rollup")
	_, rest, _ := bytes.Cut(rollup, []byte("\nPss:"))
	var kib int64
	if _, err := fmt.Sscan(string(rest), &kib); err != nil {
		return p.resident
	}
	return kib << 10
}

// allMemory is that of the machine, or of the container if that has less.
func allMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad pointer.
	all := int64(info.Totalram) * int64(info.Unit)
	for _, file := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		content, _ := os.ReadFile(file)
		if limit, err := strconv.ParseInt(string(bytes.TrimSpace(content)), 10, 64); err == nil {
			all = min(all, limit)
		}
	}
	return all
}

func limitFileSize(pid int, size int64) {
	if size > 0 {
		_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: uint64(size)}, nil) // A lower limit stays.
	}
}
