package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// lastHandshakeVersion is the last revision of the protocol that starts with "initialize".
const lastHandshakeVersion = "2025-11-25"

var errDeaf = errors.New("it no longer reads its input")

// stdio is the SDK's connection to a server's standard input and output.
type stdio struct {
	*process
	*session
	redact func(string) string
	// writing is held while a message is being written.
	writing chan struct{}
	forSDK  chan jsonrpc.Message
	// gone ends once the process has ended and all its output has been read.
	gone context.Context
	// spoke says that the server has sent a message.
	spoke       atomic.Bool
	directCalls atomic.Int64
	closing     chan struct{}
	once        sync.Once
}

// launch starts a server and opens with "initialize". Only if that is refused does it start again
// with "server/discover": the other way round, many older servers would crash or never answer.
func (u *upstream) launch(ctx context.Context, settings Server) (_ *session, err error) {
	for _, version := range []string{lastHandshakeVersion, ""} {
		gone, end := context.WithCancelCause(context.WithoutCancel(ctx))
		c := &stdio{
			session: newSession(), redact: u.redact, writing: make(chan struct{}, 1), forSDK: make(chan jsonrpc.Message),
			gone: gone, closing: make(chan struct{}),
		}
		if c.process, err = startProcess(settings, u.Workspace); err != nil {
			end(err)
			return nil, err
		}
		go func() { end(c.read()) }() // Close waits for it.
		c.lost = func() error { return context.Cause(gone) }
		if c.client, err = c.newClient().Connect(ctx, c, &sdk.ClientSessionOptions{ProtocolVersion: version}); err == nil {
			c.close = func() {
				c.Close()
				_ = c.client.Close() // Its connection is gone already.
			}
			if c.client.InitializeResult().ProtocolVersion <= lastHandshakeVersion {
				c.direct = c.callDirectly
			}
			return c.session, nil
		}
		c.Close()
		switch {
		case ctx.Err() != nil:
			return nil, errors.New(c.explain(errSlowStart.Error(), u.redact))
		case !c.spoke.Load():
			return nil, context.Cause(c.gone)
		}
	}
	return nil, fmt.Errorf("no session could be opened: %w", err)
}

// read returns, once the process has ended, why it did.
func (c *stdio) read() error {
	lines := bufio.NewScanner(c.stdout)
	lines.Buffer(make([]byte, 64<<10), maxMessageBytes)
	for lines.Scan() {
		c.route(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
	}
	c.stdout.Close()
	c.stop()
	why := errTooLarge
	if !errors.Is(lines.Err(), bufio.ErrTooLong) {
		why = errors.New(c.explain(fmt.Sprintf("its process ended (%v)", c.cmd.ProcessState), c.redact))
	}
	c.retire(why)
	return why
}

func (c *stdio) route(line []byte) {
	m, text := readMessage(line)
	if m == nil {
		return
	}
	if text = c.incoming(m, text); text == nil {
		return
	}
	if decoded, err := jsonrpc.DecodeMessage(bytes.Clone(text)); err == nil {
		c.spoke.Store(true)
		select {
		case c.forSDK <- decoded:
		case <-c.closing:
		}
	}
}

// Connect makes the connection its own sdk.Transport.
func (c *stdio) Connect(context.Context) (sdk.Connection, error) { return c, nil }

func (c *stdio) SessionID() string { return "" }

func (c *stdio) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case m := <-c.forSDK:
		return m, nil
	case <-c.gone.Done():
		return nil, context.Cause(c.gone)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *stdio) Write(ctx context.Context, m jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(m)
	if err != nil {
		return err
	}
	var w *watcher
	if request, ok := m.(*jsonrpc.Request); !ok {
		defer c.open.Add(-1)
	} else if request.IsCall() {
		w = c.outgoing(ctx, fmt.Sprint(request.ID.Raw()), request.Method)
	}
	if err := c.send(ctx, line); err != nil {
		return err
	}
	w.note(func(e *exchange) { e.sent = true })
	return nil
}

// Close returns once the server's processes are gone.
func (c *stdio) Close() error {
	c.once.Do(func() {
		close(c.closing)
		c.stop()
		<-c.gone.Done()
	})
	return nil
}
