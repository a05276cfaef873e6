// Package process starts commands through a helper, owns them until they end, and is their way to the
// network. What a command may touch is decided before it gets here.
package process

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

const (
	// outputGrace is how long after a command's exit its children may add to its output.
	outputGrace = 50 * time.Millisecond
	maxNotes    = 20
)

// Process is a command that was started, with the children that it leaves in the background.
type Process struct {
	// Hosts are what it may reach through the proxy. Those that are also Registries may be internal.
	Hosts, Registries egress.Hosts
	// Tidy is run when the command exits, and again when its last child has.
	Tidy func(last bool)

	supervisor *Supervisor
	id         uint32
	// token is its name at the proxy.
	token string

	stream *os.File
	output io.Writer
	// reaped and groupEnded are the supervisor's news. exited and gone follow once the output is in.
	reaped, groupEnded, drained, copied, exited, gone chan struct{}
	code                                              int
	// alone says that no other process of the session was left when it exited.
	alone bool

	mu    sync.Mutex
	notes []string
	// refused lists the first hosts that the proxy refused, and refusal holds the news of one more.
	refused []string
	refusal chan struct{}
}

// New returns a Process for a Supervisor to start. Its fields must not change after that.
func New(output io.Writer) *Process {
	p := &Process{output: output, token: rand.Text(), Tidy: func(bool) {}, drained: make(chan struct{}, 1), refusal: make(chan struct{}, 1)}
	for _, c := range []*chan struct{}{&p.reaped, &p.groupEnded, &p.copied, &p.exited, &p.gone} {
		*c = make(chan struct{})
	}
	return p
}

// Exited is closed once the command has exited and all that it printed has gone to its Output.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Gone is closed once the rest of its process group has ended too. If the command left nothing
// behind, Gone is closed before Exited.
func (p *Process) Gone() <-chan struct{} { return p.gone }

// ExitCode may be called once Exited is closed. For a command that a signal ended, it is 128 more
// than the signal's number.
func (p *Process) ExitCode() int { return p.code }

// Detached reports whether the session has processes that belong to no running command, as after setsid. It may be
// called from the last Tidy on.
func (p *Process) Detached() bool {
	return !p.alone && p.supervisor.Running() == 0 && !p.supervisor.Idle()
}

// Interrupt is Ctrl-C for a command without a terminal.
func (p *Process) Interrupt() { p.signal(syscall.SIGINT) }

// Kill ends the command and its children. It does not wait.
func (p *Process) Kill() { p.signal(syscall.SIGKILL) }

func (p *Process) signal(sig syscall.Signal) {
	_ = p.supervisor.send(helper.Message{Op: helper.Signal, ID: p.id, Value: uint32(sig)}) // If the supervisor has ended, so has the command.
}

// Type sends input to the command's terminal, until ctx ends. It returns how much was taken.
func (p *Process) Type(ctx context.Context, input string) (int, error) {
	_ = p.stream.SetWriteDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = p.stream.SetWriteDeadline(time.Now()) })()
	return p.stream.WriteString(input)
}

// Notes returns what the sandbox has had to say since the last call, such as the hosts that it refused.
func (p *Process) Notes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	notes := p.notes
	p.notes = nil
	select {
	case <-p.refusal:
	default:
	}
	return notes
}

// Note adds to Notes.
func (p *Process) Note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case slices.Contains(p.notes, note):
	case len(p.notes) < maxNotes:
		p.notes = append(p.notes, note)
	case len(p.notes) == maxNotes:
		p.notes = append(p.notes, fmt.Sprintf("The sandbox has more to say than these %d notes.", maxNotes))
	}
}

// Refusal gets a value when a host is refused for the first time. Notes takes it.
func (p *Process) Refusal() <-chan struct{} { return p.refusal }

func (p *Process) refuse(host, note string) {
	p.Note("%s", note)
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.Contains(p.refused, host) || len(p.refused) == maxNotes {
		return
	}
	p.refused = append(p.refused, host)
	select {
	case p.refusal <- struct{}{}:
	default:
	}
}

// openStreams returns the command's ends of its input and output.
func (p *Process) openStreams(tty bool) (input, output *os.File, err error) {
	if !tty {
		if input, err = os.Open(os.DevNull); err != nil {
			return nil, nil, err
		}
		if p.stream, output, err = os.Pipe(); err != nil {
			input.Close()
		}
		return input, output, err
	}
	master, terminal, err := pty.Open()
	if err != nil {
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	defer master.Close()
	_ = pty.Setsize(master, &pty.Winsize{Rows: 50, Cols: 200})
	// A copy that is opened as non-blocking takes deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		terminal.Close()
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	_ = syscall.SetNonblock(fd, true)
	p.stream = os.NewFile(uintptr(fd), "terminal")
	return terminal, terminal, nil
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copyOutput ends when no process holds the other end. A deadline is watch asking it to catch up.
func (p *Process) copyOutput() {
	defer close(p.copied)
	defer p.stream.Close()
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := p.stream.Read(buffer[:])
		_, _ = p.output.Write(buffer[:max(n, 0)])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = p.stream.SetReadDeadline(time.Time{})
			p.drain(buffer[:])
			p.drained <- struct{}{}
		} else if err != nil {
			return
		}
	}
}

// drain copies what is waiting, up to the most that a pipe can hold.
func (p *Process) drain(buffer []byte) {
	raw, err := p.stream.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool {
		for left := 1 << 20; left > 0; {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				break
			}
			_, _ = p.output.Write(buffer[:n])
			left -= n
		}
		return true
	})
}

// exit and end take the supervisor's news, from one goroutine.
func (p *Process) exit(code int, last bool) {
	if last {
		p.end()
	}
	if !closed(p.reaped) {
		p.code = code
		close(p.reaped)
	}
}

func (p *Process) end() { close(p.groupEnded) }

// watch turns the supervisor's news into Exited and Gone, and ends a command that outlives its time.
func (p *Process) watch(lifetime time.Duration, supervisorDone <-chan struct{}) {
	defer time.AfterFunc(lifetime, func() {
		p.Note("The command was killed after %v, the limit that sandbox.max_lifetime sets.", lifetime)
		p.Kill()
	}).Stop()
	finish := func(news <-chan struct{}) (last bool) {
		select {
		case <-news:
		case <-supervisorDone:
		}
		if p.stream.SetReadDeadline(time.Now().Add(outputGrace)) == nil {
			select {
			case <-p.drained:
			case <-p.copied:
			}
		}
		last = closed(p.groupEnded) || closed(supervisorDone)
		p.Tidy(last)
		return last
	}
	if finish(p.reaped) {
		close(p.gone)
		close(p.exited)
		return
	}
	close(p.exited)
	finish(p.groupEnded)
	close(p.gone)
}
