package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// lastHandshakeVersion is the last revision of the protocol that starts with "initialize".
	lastHandshakeVersion = "2025-11-25"
	// firstOwnID keeps our request ids apart from the SDK's, which count from 1.
	firstOwnID = 1 << 30
)

// stdio is a connection to a server's standard input and output. The SDK speaks the protocol over
// it, but tool lists and calls go through request: the SDK would read their numbers as float64.
type stdio struct {
	*process
	redact func(string) string
	// writing is held while a message is being written.
	writing  chan struct{}
	incoming chan jsonrpc.Message
	ending
	client *sdk.ClientSession
	// meta is what each request carries, in the revisions that have no handshake.
	meta map[string]any
	// answered says that the server has sent the SDK a message.
	answered atomic.Bool
	closing  chan struct{}
	once     sync.Once
	workers  sync.WaitGroup

	pendingMu sync.Mutex
	pending   map[int64]chan *message
	requests  int64
}

type ownRequest struct {
	Version string `json:"jsonrpc"`
	ID      int64  `json:"id"`
	Method  string `json:"method"`
	Params  params `json:"params"`
}

var verbatim = jsonv2.JoinOptions(lenient, jsontext.PreserveRawStrings(true))

type message struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Result jsontext.Value `json:"result"`
	Error  *struct {
		Code    int64  `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

// launch starts a server and opens with "initialize". Only if that is refused does it start again
// with "server/discover": the other way round, many older servers would crash or never answer.
func (u *upstream) launch(ctx context.Context, settings Server, client *sdk.Client) (_ link, err error) {
	for _, version := range []string{lastHandshakeVersion, ""} {
		c := &stdio{
			redact: u.Redact, writing: make(chan struct{}, 1), incoming: make(chan jsonrpc.Message),
			ending: newEnding(), closing: make(chan struct{}), pending: map[int64]chan *message{},
		}
		if c.process, err = startProcess(settings, u.Workspace); err != nil {
			return nil, err
		}
		c.workers.Go(c.read)
		if c.client, err = client.Connect(ctx, c, &sdk.ClientSessionOptions{ProtocolVersion: version}); err == nil {
			if version := c.client.InitializeResult().ProtocolVersion; version > lastHandshakeVersion {
				c.meta = map[string]any{sdk.MetaKeyProtocolVersion: version, sdk.MetaKeyClientInfo: implementation, sdk.MetaKeyClientCapabilities: struct{}{}}
			}
			return c, nil
		}
		c.Close()
		switch {
		case ctx.Err() != nil:
			return nil, errors.New(c.explain(errSlowStart.Error(), u.Redact))
		case !c.answered.Load():
			return nil, c.err
		}
	}
	return nil, fmt.Errorf("no session could be opened: %w", err)
}

func (c *stdio) read() {
	lines := bufio.NewScanner(c.stdout)
	lines.Buffer(make([]byte, 64<<10), maxMessageBytes)
	for lines.Scan() {
		c.route(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
	}
	c.stdout.Close()
	c.stop()
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		c.end(errTooLarge)
		return
	}
	c.end(errors.New(c.explain(fmt.Sprintf("its process ended (%v)", c.cmd.ProcessState), c.redact)))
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
		c.answered.Store(true)
		select {
		case c.incoming <- decoded:
		case <-c.closing:
		}
	}
}

func (c *stdio) request(ctx context.Context, method string, p params) (json.RawMessage, error) {
	if p.Meta == nil {
		p.Meta = c.meta
	} else {
		maps.Copy(p.Meta, c.meta)
	}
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
	// Marshal takes the line breaks out of the arguments, and leaves their numbers as they are.
	line, err := jsonv2.Marshal(&ownRequest{"2.0", id, method, p}, verbatim)
	if err == nil {
		err = c.send(ctx, line)
	}
	if err != nil {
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

func (c *stdio) close() {
	c.Close()
	_ = c.client.Close() // Its connection is gone already.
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
