// Package helper is the code that runs when the sidecar's binary is executed again to start commands.
//
// A supervisor owns the processes of one session and ends them when its socket closes, as it does when
// the sidecar dies. With namespaces it starts each command itself. Without them it holds one launcher
// ready, which confines itself and becomes the next command.
//
// Both are entered from this package's init, so any binary that links the sandbox can be its own
// helper, a test binary included. It imports little, so most of the binary's other inits never run.
package helper

import (
	"encoding/binary"
	"io"
	"os"
	"syscall"
)

// The names under which the binary is a helper.
const (
	SupervisorName = "sidecar-supervisor"
	launcherName   = "sidecar-launcher"
)

// controlFD is the socket that a helper gets from its parent.
const controlFD = 3

func init() {
	var err error
	switch {
	case len(os.Args) == 5 && os.Args[0] == SupervisorName:
		err = supervise(os.Args[1:])
	case len(os.Args) == 1 && os.Args[0] == launcherName:
		err = launch()
	default:
		return
	}
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error())
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// Op says what a Message means.
type Op uint32

// The messages between the sidecar and a supervisor.
const (
	// Ready is the supervisor's first message.
	Ready Op = iota + 1
	// Start brings the socket on which a Job follows, and the command's input and output.
	Start
	// Signal sends the signal Value to a command's processes.
	Signal
	// Socket asks for a TCP socket of the family Value in the supervisor's network. The reply brings it.
	Socket
	// Count asks how many processes the supervisor has. The reply's Value says.
	Count
	// Exited gives a command's exit code.
	Exited
	// Left is Exited for a command whose process group lives on. Gone follows.
	Left
	// Gone says that the last process of a command's group has ended.
	Gone
	// Culled says that processes were killed for being too many.
	Culled
	// Starved says that they were killed for using more than Value MiB of memory.
	Starved
)

// Alone is added to the Value of Exited if the supervisor is known to have no other process.
const Alone = 1 << 16

// Message is a request, or news, about the command or request with the ID.
type Message struct {
	Op        Op
	ID, Value uint32
}

// MessageSize is the length of every encoded Message.
const MessageSize = 12

// Encode returns the message as it is sent.
func (m Message) Encode() []byte {
	order := binary.LittleEndian
	return order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, uint32(m.Op)), m.ID), m.Value)
}

// Decode is the reverse of Encode. It also returns the files in the socket's control data.
func Decode(data, control []byte) (m Message, fds []int) {
	order := binary.LittleEndian
	messages, _ := syscall.ParseSocketControlMessage(control) // The kernel wrote it.
	for i := range messages {
		rights, _ := syscall.ParseUnixRights(&messages[i])
		fds = append(fds, rights...)
	}
	return Message{Op(order.Uint32(data)), order.Uint32(data[4:]), order.Uint32(data[8:])}, fds
}

// Rights encodes files for sending.
func Rights(fds ...int) []byte {
	if len(fds) == 0 {
		return nil
	}
	return syscall.UnixRights(fds...)
}

// SocketPair returns two connected sockets that no child inherits.
func SocketPair() ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return pair, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	return pair, nil
}

// CloseAll closes files that came with a message.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = syscall.Close(fd)
	}
}

func send(fd int, m Message, fds ...int) error {
	for {
		if err := syscall.Sendmsg(fd, m.Encode(), Rights(fds...), nil, 0); err != syscall.EINTR {
			return err
		}
	}
}

func receive(fd int) (Message, []int, error) {
	data, control := make([]byte, MessageSize), make([]byte, syscall.CmsgSpace(3*4))
	for {
		n, controlLen, _, _, err := syscall.Recvmsg(fd, data, control, syscall.MSG_WAITALL)
		if err == syscall.EINTR {
			continue
		}
		if err != nil || n < MessageSize {
			return Message{}, nil, io.EOF
		}
		m, fds := Decode(data, control[:controlLen])
		for _, fd := range fds {
			syscall.CloseOnExec(fd)
		}
		return m, fds, nil
	}
}
