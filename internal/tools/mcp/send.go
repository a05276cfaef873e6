package mcp

import (
	"context"
	"errors"
	"syscall"
)

// send fails only if nothing was written.
func (c *stdio) send(ctx context.Context, line []byte) error {
	line = append(line, '\n')
	select {
	case c.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-c.gone.Done():
		return context.Cause(c.gone)
	}
	return c.write(line)
}

// write lets go of c.writing at its end. What the pipe does not take at once is written in the background,
// so that a caller who gives up never leaves half a line.
func (c *stdio) write(line []byte) error {
	n, writeErr := 0, error(nil)
	raw, err := c.stdin.SyscallConn()
	if err == nil {
		err = raw.Write(func(fd uintptr) bool { n, writeErr = syscall.Write(int(fd), line); return true })
	}
	switch {
	case err != nil || errors.Is(writeErr, syscall.EPIPE):
		<-c.writing
		c.retire(errors.New(c.explain(errDeaf.Error(), c.redact)))
		return errDeaf
	case n == len(line):
		<-c.writing
	default:
		go func() {
			_, _ = c.stdin.Write(line[max(n, 0):]) // It ends, at the latest, when stop closes the pipe.
			<-c.writing
		}()
	}
	return nil
}
