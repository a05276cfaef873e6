package process

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

// helperPatience bounds each wait for a helper, which a command outside the full tier may have stopped.
const helperPatience = 30 * time.Second

var errSupervisorEnded = errors.New("the session's sandbox has ended")

// Supervisor is the sidecar's side of a helper that owns commands.
type Supervisor struct {
	isolated bool
	lifetime time.Duration
	cmd      *exec.Cmd
	conn     *net.UnixConn
	// done is closed once the helper has ended. readers are the goroutines that copy output.
	done    chan struct{}
	readers sync.WaitGroup
	// proxy is nil until Proxy is called.
	proxy *Proxy

	mu        sync.Mutex
	lastID    uint32
	processes map[uint32]*Process
	outputs   map[*os.File]struct{}
	replies   map[uint32]chan reply
}

type reply struct {
	value uint32
	fds   []int
}

// socketPair returns a connection, and the file of its other end.
func socketPair() (*net.UnixConn, *os.File, error) {
	pair, err := helper.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "helper"), os.NewFile(uintptr(pair[1]), "sidecar")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}

// StartSupervisor starts a helper, in namespaces of its own if it is isolated.
func StartSupervisor(ctx context.Context, isolated bool, limits helper.Limits) (*Supervisor, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	sv := &Supervisor{
		isolated: isolated, lifetime: limits.Lifetime, conn: conn, done: make(chan struct{}),
		processes: map[uint32]*Process{}, outputs: map[*os.File]struct{}{}, replies: map[uint32]chan reply{},
		cmd: &exec.Cmd{
			Path:        helper.Executable(),
			Args:        helper.SupervisorArgs(isolated, limits),
			Env:         []string{"GOMAXPROCS=4"},
			Dir:         "/",
			Stderr:      &complaint,
			ExtraFiles:  []*os.File{theirs},
			SysProcAttr: helper.SupervisorAttributes(isolated),
		},
	}
	err = sv.cmd.Start()
	theirs.Close()
	if err != nil {
		conn.Close()
		if errno, ok := errors.AsType[syscall.Errno](err); ok && isolated {
			return nil, fmt.Errorf("create namespaces: %w", errno)
		}
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if _, _, err = sv.receive(); !stop() || err != nil {
		conn.Close()
		_ = sv.cmd.Process.Kill()
		_ = sv.cmd.Wait()
		return nil, cmp.Or(ctx.Err(), errors.New(cmp.Or(complaint.String(), "the helper ended: "+sv.cmd.ProcessState.String())))
	}
	go sv.listen()
	return sv, nil
}

func (sv *Supervisor) receive() (helper.Message, []int, error) {
	data, control := make([]byte, helper.MessageSize), make([]byte, syscall.CmsgSpace(4))
	n, controlLen, _, _, err := sv.conn.ReadMsgUnix(data, control)
	if err != nil || n < helper.MessageSize {
		return helper.Message{}, nil, errSupervisorEnded
	}
	m, fds := helper.Decode(data, control[:controlLen])
	return m, fds, nil
}

func (sv *Supervisor) send(m helper.Message, fds ...int) error {
	_ = sv.conn.SetWriteDeadline(time.Now().Add(helperPatience))
	if _, _, err := sv.conn.WriteMsgUnix(m.Encode(), helper.Rights(fds...), nil); err != nil {
		return errSupervisorEnded
	}
	return nil
}

func (sv *Supervisor) listen() {
	defer close(sv.done)
	for {
		m, fds, err := sv.receive()
		if err != nil {
			break
		}
		sv.mu.Lock()
		p, waiter := sv.processes[m.ID], sv.replies[m.ID]
		if m.Op == helper.Exited || m.Op == helper.Gone {
			delete(sv.processes, m.ID)
		}
		delete(sv.replies, m.ID)
		sv.mu.Unlock()
		switch {
		case waiter != nil:
			waiter <- reply{m.Value, fds}
		case p == nil:
			helper.CloseAll(fds)
		case m.Op == helper.Culled:
			p.Note("The command was killed, since the session had more processes than sandbox.max_processes allows.")
		case m.Op == helper.Starved:
			p.Note("The command was killed, since the session used more than the %d MiB of memory that sandbox.max_memory_mb allows.", m.Value)
		case m.Op == helper.Gone:
			p.end()
		default:
			p.alone = m.Value&helper.Alone != 0
			p.exit(int(m.Value&^helper.Alone), m.Op == helper.Exited)
		}
	}
	_ = sv.cmd.Wait()
	sv.mu.Lock()
	left := sv.processes
	sv.processes = nil
	sv.mu.Unlock()
	for _, p := range left {
		p.Note("The command's processes were killed, since their session ended.")
		p.exit(128+int(syscall.SIGKILL), true)
	}
}

// ask sends a request and waits for its reply.
func (sv *Supervisor) ask(ctx context.Context, op helper.Op, value uint32) (reply, error) {
	waiter := make(chan reply, 1)
	sv.mu.Lock()
	sv.lastID++
	id := sv.lastID
	sv.replies[id] = waiter
	sv.mu.Unlock()
	if err := cmp.Or(ctx.Err(), sv.send(helper.Message{Op: op, ID: id, Value: value})); err != nil {
		return reply{}, err
	}
	select {
	case r := <-waiter:
		return r, nil
	case <-sv.done:
	case <-time.After(helperPatience):
	}
	return reply{}, errSupervisorEnded
}

// Start hands a job to the helper, and returns once the command runs.
func (sv *Supervisor) Start(ctx context.Context, p *Process, job *helper.Job) error {
	conn, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer conn.Close()
	input, output, err := p.openStreams(job.TTY)
	if err != nil {
		theirs.Close()
		return err
	}
	sv.mu.Lock()
	sv.lastID++
	p.supervisor, p.id = sv, sv.lastID
	if err = errSupervisorEnded; sv.processes != nil {
		sv.processes[p.id], sv.outputs[p.stream], err = p, struct{}{}, nil
	}
	sv.mu.Unlock()
	if err == nil {
		err = sv.send(helper.Message{Op: helper.Start, ID: p.id}, int(theirs.Fd()), int(input.Fd()), int(output.Fd()))
	}
	theirs.Close()
	input.Close()
	output.Close()
	sv.readers.Go(func() {
		p.copyOutput()
		sv.mu.Lock()
		defer sv.mu.Unlock()
		delete(sv.outputs, p.stream)
	})
	sv.readers.Go(func() { p.watch(sv.lifetime, sv.done) })
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(helperPatience))
	_ = json.NewEncoder(conn).Encode(job) // The answer says more than this error would.
	answer, err := io.ReadAll(conn)
	if err != nil && len(answer) == 0 {
		p.Kill()
	}
	if string(answer) == helper.Confined {
		return nil
	}
	return cmp.Or(ctx.Err(), errors.New(cmp.Or(strings.TrimPrefix(string(answer), helper.Confined), "the helper ended before the command started")))
}

// Running counts the commands that have not ended.
func (sv *Supervisor) Running() int {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	return len(sv.processes)
}

// Idle reports whether no process is left, detached ones included.
func (sv *Supervisor) Idle() bool {
	if sv.Running() > 0 {
		return false
	}
	r, _ := sv.ask(context.Background(), helper.Count, 0)
	return r.value == 0
}

// Ended reports whether the helper has ended.
func (sv *Supervisor) Ended() bool { return closed(sv.done) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Close returns once the helper has killed its processes and ended.
func (sv *Supervisor) Close() {
	_ = sv.conn.CloseWrite()
	timer := time.AfterFunc(helperPatience, func() { _ = sv.cmd.Process.Kill() })
	<-sv.done
	timer.Stop()
	sv.conn.Close()
	if sv.proxy != nil {
		sv.proxy.close()
	}
	sv.mu.Lock()
	for output := range sv.outputs {
		time.AfterFunc(time.Second, func() { output.Close() }) // Only a process that could not be killed still holds it.
	}
	sv.mu.Unlock()
	sv.readers.Wait()
}
