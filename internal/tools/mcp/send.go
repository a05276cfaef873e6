package mcp

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"syscall"
)

const (
	// From busyCalls open calls on, a line lets others that are ready go in its write, up to maxSharedWrite bytes.
	busyCalls      = 4
	maxSharedWrite = 32 << 10
)

// A sharedWrite takes several lines to a server, which then wakes once for all.
type sharedWrite struct {
	lines []byte
	err   error
	done  chan struct{}
}

// company holds the write that is about to be made, if others may still join it.
type company struct {
	mu   sync.Mutex
	open *sharedWrite
}

// join returns nil if the line must go by itself.
func (c *company) join(line []byte) *sharedWrite {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil || len(c.open.lines)+len(line) > maxSharedWrite {
		return nil
	}
	c.open.lines = append(c.open.lines, line...)
	return c.open
}

// gather lets the goroutines that are ready to run add their lines.
func (c *company) gather(line []byte) *sharedWrite {
	w := &sharedWrite{lines: line, done: make(chan struct{})}
	c.mu.Lock()
	c.open = w
	c.mu.Unlock()
	runtime.Gosched()
	c.mu.Lock()
	c.open = nil
	c.mu.Unlock()
	return w
}

// send fails only if nothing was written.
func (c *stdio) send(ctx context.Context, line []byte) error {
	line = append(line, '\n')
	if w := c.company.join(line); w != nil {
		<-w.done // That write waits for nothing.
		return w.err
	}
	select {
	case c.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-c.gone.done:
		return c.gone.err
	}
	if c.openCalls() < busyCalls {
		return c.write(line)
	}
	w := c.company.gather(line)
	defer close(w.done)
	w.err = c.write(w.lines)
	return w.err
}

// write lets go of c.writing at its end. What the pipe does not take at once is written in the background,
// so that a caller who gives up never leaves half a line.
func (c *stdio) write(lines []byte) error {
	n, writeErr := 0, error(nil)
	raw, err := c.stdin.SyscallConn()
	if err == nil {
		err = raw.Write(func(fd uintptr) bool { n, writeErr = syscall.Write(int(fd), lines); return true })
	}
	switch {
	case err != nil || errors.Is(writeErr, syscall.EPIPE):
		<-c.writing
		c.retire(errors.New(c.explain(errDeaf.Error(), c.redact)))
		return errDeaf
	case n == len(lines):
		<-c.writing
	default:
		go func() {
			_, _ = c.stdin.Write(lines[max(n, 0):]) // It ends, at the latest, when stop closes the pipe.
			<-c.writing
		}()
	}
	return nil
}
