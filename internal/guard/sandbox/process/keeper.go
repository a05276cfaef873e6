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

var errKeeperEnded = errors.New("the session's sandbox has ended")

// Keeper is the sidecar's side of a helper that owns commands.
type Keeper struct {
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

// StartKeeper starts a helper, in namespaces of its own if it is isolated.
func StartKeeper(ctx context.Context, isolated bool, maxProcesses int, lifetime time.Duration) (*Keeper, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	k := &Keeper{
		isolated: isolated, lifetime: lifetime, conn: conn, done: make(chan struct{}),
		processes: map[uint32]*Process{}, outputs: map[*os.File]struct{}{}, replies: map[uint32]chan reply{},
		cmd: &exec.Cmd{
			Path: helper.Executable(),
			// The sidecar's own timer comes first, since it can tell the model.
			Args:        helper.KeeperArgs(isolated, maxProcesses, lifetime+time.Second),
			Env:         []string{"GOMAXPROCS=4"},
			Dir:         "/",
			Stderr:      &complaint,
			ExtraFiles:  []*os.File{theirs},
			SysProcAttr: helper.KeeperAttributes(isolated),
		},
	}
	err = k.cmd.Start()
	theirs.Close()
	if err != nil {
		conn.Close()
		if errno, ok := errors.AsType[syscall.Errno](err); ok && isolated {
			return nil, fmt.Errorf("create namespaces: %w", errno)
		}
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if _, _, err = k.receive(); !stop() || err != nil {
		conn.Close()
		_ = k.cmd.Process.Kill()
		_ = k.cmd.Wait()
		return nil, cmp.Or(ctx.Err(), errors.New(cmp.Or(complaint.String(), "the helper ended: "+k.cmd.ProcessState.String())))
	}
	go k.listen()
	return k, nil
}

func (k *Keeper) receive() (helper.Message, []int, error) {
	data, control := make([]byte, helper.MessageSize), make([]byte, syscall.CmsgSpace(4))
	n, controlLen, _, _, err := k.conn.ReadMsgUnix(data, control)
	if err != nil || n < helper.MessageSize {
		return helper.Message{}, nil, errKeeperEnded
	}
	m, fds := helper.Decode(data, control[:controlLen])
	return m, fds, nil
}

func (k *Keeper) send(m helper.Message, fds ...int) error {
	_ = k.conn.SetWriteDeadline(time.Now().Add(helperPatience))
	if _, _, err := k.conn.WriteMsgUnix(m.Encode(), helper.Rights(fds...), nil); err != nil {
		return errKeeperEnded
	}
	return nil
}

func (k *Keeper) listen() {
	defer close(k.done)
	for {
		m, fds, err := k.receive()
		if err != nil {
			break
		}
		k.mu.Lock()
		p, waiter := k.processes[m.ID], k.replies[m.ID]
		if m.Op == helper.Exited || m.Op == helper.Gone {
			delete(k.processes, m.ID)
		}
		delete(k.replies, m.ID)
		k.mu.Unlock()
		switch {
		case waiter != nil:
			waiter <- reply{m.Value, fds}
		case p == nil:
			helper.CloseAll(fds)
		case m.Op == helper.Culled:
			p.Note("The command was killed, since the session had more processes than sandbox.max_processes allows.")
		case m.Op == helper.Gone:
			p.end()
		default:
			p.exit(int(m.Value), m.Op == helper.Exited)
		}
	}
	_ = k.cmd.Wait()
	k.mu.Lock()
	left := k.processes
	k.processes = nil
	k.mu.Unlock()
	for _, p := range left {
		p.Note("The command's processes were killed, since their session ended.")
		p.exit(128+int(syscall.SIGKILL), true)
	}
}

// ask sends a request and waits for its reply.
func (k *Keeper) ask(ctx context.Context, op helper.Op, value uint32) (reply, error) {
	waiter := make(chan reply, 1)
	k.mu.Lock()
	k.lastID++
	id := k.lastID
	k.replies[id] = waiter
	k.mu.Unlock()
	if err := cmp.Or(ctx.Err(), k.send(helper.Message{Op: op, ID: id, Value: value})); err != nil {
		return reply{}, err
	}
	select {
	case r := <-waiter:
		return r, nil
	case <-k.done:
	case <-time.After(helperPatience):
	}
	return reply{}, errKeeperEnded
}

// Start hands a job to the helper, and returns once the command runs.
func (k *Keeper) Start(ctx context.Context, p *Process, job *helper.Job) error {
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
	k.mu.Lock()
	k.lastID++
	p.keeper, p.id = k, k.lastID
	if err = errKeeperEnded; k.processes != nil {
		k.processes[p.id], k.outputs[p.stream], err = p, struct{}{}, nil
	}
	k.mu.Unlock()
	if err == nil {
		err = k.send(helper.Message{Op: helper.Start, ID: p.id}, int(theirs.Fd()), int(input.Fd()), int(output.Fd()))
	}
	theirs.Close()
	input.Close()
	output.Close()
	k.readers.Go(func() {
		p.copyOutput()
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.outputs, p.stream)
	})
	k.readers.Go(func() { p.watch(k.lifetime, k.done) })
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
func (k *Keeper) Running() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.processes)
}

// Idle reports whether no process is left, detached ones included.
func (k *Keeper) Idle() bool {
	if k.Running() > 0 {
		return false
	}
	r, _ := k.ask(context.Background(), helper.Count, 0)
	return r.value == 0
}

// Ended reports whether the helper has ended.
func (k *Keeper) Ended() bool { return closed(k.done) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Close returns once the helper has killed its processes and ended.
func (k *Keeper) Close() {
	_ = k.conn.CloseWrite()
	timer := time.AfterFunc(helperPatience, func() { _ = k.cmd.Process.Kill() })
	<-k.done
	timer.Stop()
	k.conn.Close()
	if k.proxy != nil {
		k.proxy.close()
	}
	k.mu.Lock()
	for output := range k.outputs {
		time.AfterFunc(time.Second, func() { output.Close() }) // Only a process that could not be killed still holds it.
	}
	k.mu.Unlock()
	k.readers.Wait()
}
