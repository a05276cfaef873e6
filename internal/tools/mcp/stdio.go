package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"syscall"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxMessageBytes is the longest line that a server may write.
	maxMessageBytes = 32 << 20
	// firstOwnID keeps our request ids apart from the SDK's, which count from 1.
	firstOwnID = 1 << 30
)

// lenient reads what servers really write.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// unsentError marks a request that provably never reached the server.
type unsentError struct{ error }

// stdio is a connection to a server's standard input and output. The SDK speaks the protocol over
// it, but tool lists and calls go through request: the SDK would read their numbers as float64.
type stdio struct {
	*process
	redact func(string) string
	// writing is held while a message is being written.
	writing  chan struct{}
	incoming chan jsonrpc.Message
	// done is closed when the connection has ended, and err then says why.
	done    chan struct{}
	err     error
	closing chan struct{}
	once    sync.Once
	workers sync.WaitGroup

	pendingMu sync.Mutex
	pending   map[int64]chan *message
	requests  int64
}

type message struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Result jsontext.Value `json:"result"`
	Error  *struct {
		Code    int64  `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

func newStdio(p *process, redact func(string) string) *stdio {
	c := &stdio{
		process: p, redact: redact, writing: make(chan struct{}, 1), incoming: make(chan jsonrpc.Message),
		done: make(chan struct{}), closing: make(chan struct{}), pending: map[int64]chan *message{},
	}
	c.workers.Go(c.read)
	return c
}

func (c *stdio) read() {
	lines := bufio.NewScanner(c.stdout)
	lines.Buffer(make([]byte, 64<<10), maxMessageBytes)
	for lines.Scan() {
		c.route(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
	}
	c.stdout.Close()
	c.stop()
	reason := fmt.Sprintf("its process ended (%v)", c.cmd.ProcessState)
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		reason = fmt.Sprintf("it wrote a message past the limit of %d MiB", maxMessageBytes>>20)
	}
	c.err = errors.New(c.explain(reason, c.redact))
	close(c.done)
}

// route hands a line to whoever waits for it. A line that is no JSON-RPC message is a log line.
func (c *stdio) route(line []byte) {
	var m message
	if jsonv2.Unmarshal(line, &m, lenient) != nil {
		return
	}
	if id, err := strconv.ParseInt(string(m.ID), 10, 64); err == nil && id >= firstOwnID && m.Method == "" {
		c.pendingMu.Lock()
		reply := c.pending[id]
		delete(c.pending, id)
		c.pendingMu.Unlock()
		if reply != nil {
			reply <- &m
		}
		return
	}
	if decoded, err := jsonrpc.DecodeMessage(bytes.Clone(line)); err == nil {
		select {
		case c.incoming <- decoded:
		case <-c.closing:
		}
	}
}

// request sends a request and returns its result as the server wrote it. The error is a
// *jsonrpc.Error if the server answered with one.
func (c *stdio) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	reply := make(chan *message, 1)
	c.pendingMu.Lock()
	id := firstOwnID + c.requests
	c.requests, c.pending[id] = c.requests+1, reply
	c.pendingMu.Unlock()
	defer func() {
		c.pendingMu.Lock()
		defer c.pendingMu.Unlock()
		delete(c.pending, id)
	}()
	if err := c.send(ctx, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, id, method, []byte(params))); err != nil {
		return nil, unsentError{err}
	}
	var m *message
	select {
	case m = <-reply:
	case <-ctx.Done():
		c.cancel(id)
		return nil, ctx.Err()
	case <-c.done:
		if len(reply) == 0 {
			return nil, c.err
		}
		m = <-reply
	}
	if m.Error != nil {
		return nil, &jsonrpc.Error{Code: m.Error.Code, Message: m.Error.Message}
	}
	return json.RawMessage(m.Result), nil
}

// cancel tells the server, if it reads its input, that nobody waits for a request any more.
func (c *stdio) cancel(id int64) {
	ctx, stop := context.WithTimeout(context.Background(), stopGrace/10)
	defer stop()
	_ = c.send(ctx, fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id))
}

// send fails only if nothing was written. What the pipe does not take at once is written in the
// background, so that a caller who gives up never leaves half a line.
func (c *stdio) send(ctx context.Context, line []byte) error {
	select {
	case c.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return c.err
	}
	line = append(line, '\n')
	n, writeErr := 0, error(nil)
	raw, err := c.stdin.SyscallConn()
	if err == nil {
		err = raw.Write(func(fd uintptr) bool { n, writeErr = syscall.Write(int(fd), line); return true })
	}
	switch {
	case err != nil || errors.Is(writeErr, syscall.EPIPE):
		<-c.writing
		return errors.New("it no longer reads its input")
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

// Connect makes the connection its own sdk.Transport.
func (c *stdio) Connect(context.Context) (sdk.Connection, error) { return c, nil }

func (c *stdio) SessionID() string { return "" }

func (c *stdio) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case m := <-c.incoming:
		return m, nil
	case <-c.done:
		return nil, c.err
	case <-c.closing:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *stdio) Write(ctx context.Context, m jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(m)
	if err != nil {
		return err
	}
	return c.send(ctx, line)
}

// Close returns once the server's processes are gone.
func (c *stdio) Close() error {
	c.once.Do(func() {
		close(c.closing)
		c.stop()
		c.workers.Wait()
	})
	return nil
}
