package helper

import (
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A program is classic BPF that ends in a verdict on every path, or falls off its end to go on.
type program []unix.SockFilter

// The offsets in struct seccomp_data. Arguments are judged by their low halves, since the kernel
// reads no more of those that matter here.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func argument(i uint32) program { return load(offsetArgs + 8*i) }

func verdict(k uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: k}} }

func fail(errno unix.Errno) program { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs the body if the loaded value passes the test against k.
func when(test uint16, k uint32, body ...program) program {
	then := slices.Concat(body...)
	return append(program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(then))}}, then...)
}

func is(k uint32, body ...program) program { return when(unix.BPF_JEQ, k, body...) }

func filter(c *Confinement, arch uint32) program {
	var (
		allow      = verdict(unix.SECCOMP_RET_ALLOW)
		deny       = fail(unix.EPERM)
		socketType = append(argument(1), unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: 0xf})
	)
	internet := deny
	switch {
	case c.Isolated:
		internet = allow
	case len(c.Connect)+len(c.Bind) > 0: // Landlock's rules for ports bind nothing but plain TCP.
		internet = slices.Concat(socketType, is(unix.SOCK_STREAM, argument(2), is(0, allow), is(unix.IPPROTO_TCP, allow)), deny)
	}
	local := deny
	if c.UnixSockets {
		local = allow
	}
	const x32 = 0x40000000
	p := slices.Concat(
		load(offsetArch), program{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: arch, Jt: 1}}, fail(unix.ENOSYS),
		load(offsetNumber), when(unix.BPF_JGE, x32, fail(unix.ENOSYS)),
		is(unix.SYS_SOCKET, argument(0), is(unix.AF_INET, internet), is(unix.AF_INET6, internet), is(unix.AF_UNIX, local),
			is(unix.AF_NETLINK, argument(2), is(unix.NETLINK_ROUTE, allow)), deny),
		// One of a pair of datagram sockets can still send to any path.
		is(unix.SYS_SOCKETPAIR, socketType, is(unix.SOCK_STREAM, allow), is(unix.SOCK_SEQPACKET, allow), local),
		is(unix.SYS_IOCTL, argument(1), is(unix.TIOCSTI, deny), is(unix.TIOCLINUX, deny), allow),
		is(unix.SYS_CLONE, argument(0), when(unix.BPF_JSET, unix.CLONE_NEWUSER, deny), allow),
		is(unix.SYS_UNSHARE, argument(0), when(unix.BPF_JSET, unix.CLONE_NEWUSER, deny), allow),
		// A filter cannot see what these two are asked to do. Their callers fall back on ENOSYS.
		is(unix.SYS_CLONE3, fail(unix.ENOSYS)),
		is(unix.SYS_IO_URING_SETUP, fail(unix.ENOSYS)),
	)
	// What needs a capability is not listed, since the command has none and can gain none.
	denied := []uint32{unix.SYS_SETNS, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_OPEN_BY_HANDLE_AT}
	if !c.Isolated {
		denied = append(denied, unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
			unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)
		if len(c.Bind) == 0 { // A listen with no bind takes a port without asking Landlock.
			denied = append(denied, unix.SYS_LISTEN)
		}
		// So does a connection by TCP Fast Open.
		noFastOpen := slices.Concat(when(unix.BPF_JSET, unix.MSG_FASTOPEN, deny), allow)
		p = slices.Concat(p,
			is(unix.SYS_SENDTO, argument(3), noFastOpen),
			is(unix.SYS_SENDMSG, argument(2), noFastOpen),
			is(unix.SYS_SENDMMSG, argument(3), noFastOpen),
			// A limit put on another process can kill it.
			is(unix.SYS_PRLIMIT64, argument(0), is(0, allow), deny),
		)
	}
	for _, number := range denied {
		p = append(p, is(number, deny)...)
	}
	return append(p, allow...)
}

func applySeccomp(c *Confinement) error {
	var p program
	switch runtime.GOARCH {
	case "amd64":
		p = filter(c, unix.AUDIT_ARCH_X86_64)
	case "arm64":
		p = filter(c, unix.AUDIT_ARCH_AARCH64)
	default:
		return errors.New("there is no filter for " + runtime.GOARCH)
	}
	fprog := unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&fprog))); errno != 0 {
		return errno
	}
	return nil
}
