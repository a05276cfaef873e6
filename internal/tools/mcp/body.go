package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// routedBody passes a body that is one message, or a stream of events, through the router.
type routedBody struct {
	io.ReadCloser
	router  *router
	watcher *watcher
	// lines is nil for a body that is one message, and first is then that message, once it is read.
	lines *bufio.Scanner
	first *message
	ready []byte
	err   error
}

func isStream(response *http.Response) bool {
	return response.StatusCode == http.StatusOK && strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
}

func newBody(response *http.Response, router *router, w *watcher) *routedBody {
	b := &routedBody{ReadCloser: response.Body, router: router, watcher: w}
	if isStream(response) {
		b.lines = bufio.NewScanner(response.Body)
		b.lines.Buffer(nil, maxMessageBytes)
	}
	return b
}

func (b *routedBody) Read(p []byte) (int, error) {
	b.fill()
	if len(b.ready) == 0 {
		return 0, b.err
	}
	n := copy(p, b.ready)
	b.ready = b.ready[n:]
	return n, nil
}

func (b *routedBody) fill() {
	for len(b.ready) == 0 && b.err == nil {
		if b.lines != nil {
			b.ready, b.err = b.event()
		} else {
			b.ready, b.err = b.whole()
		}
		if errors.Is(b.err, bufio.ErrTooLong) {
			b.watcher.note(func(e *exchange) { e.tooLarge = true })
			b.err = errTooLarge
		}
	}
}

// refusesSession reports whether the body of a 400 is about the session, and not the request with this id:
// a JSON-RPC error for no such request, or other words that name the session.
func (b *routedBody) refusesSession(id jsontext.Value) bool {
	b.fill()
	if b.first == nil {
		return len(id) > 0 && bytes.Contains(bytes.ToLower(b.ready), []byte("session"))
	}
	return b.first.Error != nil && b.first.Error.Code != jsonrpc.CodeParseError && len(id) > 0 && !bytes.Equal(b.first.ID, id)
}

func (b *routedBody) whole() ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(b.ReadCloser, maxMessageBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxMessageBytes:
		return nil, bufio.ErrTooLong
	}
	m, text := readMessage(data)
	if m == nil {
		return data, io.EOF
	}
	b.first = m
	return b.router.incoming(m, text), io.EOF
}

func (b *routedBody) event() (event []byte, err error) {
	var data []byte
	for err = io.EOF; b.lines.Scan(); {
		line := b.lines.Bytes()
		if len(line) == 0 {
			err = nil
			break
		}
		if value, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(append(data, value...), '\n')
		} else {
			event = append(append(event, line...), '\n')
		}
		if len(data)+len(event) > maxMessageBytes {
			return nil, bufio.ErrTooLong
		}
	}
	if b.lines.Err() != nil {
		return nil, b.lines.Err()
	}
	if m, text := readMessage(data); m != nil {
		data = b.router.incoming(m, text)
		if data == nil && !hasID.Match(event) {
			return nil, err
		}
	} else if err != nil {
		return nil, err // The stream was cut inside an event.
	}
	for line := range bytes.Lines(data) {
		event = append(append(append(event, "data:"...), bytes.TrimSuffix(line, []byte("\n"))...), '\n')
	}
	return append(event, '\n'), err
}

// hasID matches an event from which a stream can be resumed.
var hasID = regexp.MustCompile(`(?m)^id:`)
