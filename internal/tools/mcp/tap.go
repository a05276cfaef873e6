package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/retryafter"
)

const (
	// rawKey is where in a result's _meta the tap puts the result as the server wrote it.
	rawKey = "toolsidecar/raw"
	// maxTapped allows for what escaping adds to a message of maxMessageBytes.
	maxTapped = 4 * maxMessageBytes
)

var queries = regexp.MustCompile(`(https?://[^\s?"]+)\?[^\s"]*`)

// tap stands between the SDK and the network. It adds the configured headers, notes what became of a
// request, bounds each message, and passes tool results on as text, whose numbers the SDK cannot round.
type tap struct {
	next    http.RoundTripper
	origin  *url.URL
	headers map[string]string
}

// exchange is what the tap saw of the HTTP requests made under one context.
type exchange struct {
	sent, tooLarge, askedForInput bool
	// status and retryAfter are those of the last POST.
	status     int
	retryAfter time.Duration
}

type watcher struct {
	mu   sync.Mutex
	seen exchange
}

type watcherKey struct{}

func watch(ctx context.Context) (context.Context, *watcher) {
	w := &watcher{}
	return context.WithValue(ctx, watcherKey{}, w), w
}

func (w *watcher) note(change func(*exchange)) {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		change(&w.seen)
	}
}

func (w *watcher) last() (seen exchange) {
	w.note(func(e *exchange) { seen = *e })
	return seen
}

func (t *tap) RoundTrip(r *http.Request) (*http.Response, error) {
	w, _ := r.Context().Value(watcherKey{}).(*watcher)
	// From the moment that there is a connection, the request may reach the server.
	r = r.Clone(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { w.note(func(e *exchange) { e.sent = true }) },
	}))
	if r.URL.Scheme == t.origin.Scheme && r.URL.Host == t.origin.Host {
		for name, value := range t.headers {
			r.Header.Set(name, value)
		}
	}
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if r.Method == http.MethodPost {
		wait, _ := retryafter.Read(response.Header, time.Now())
		w.note(func(e *exchange) { e.status, e.retryAfter = response.StatusCode, wait })
	}
	body := &tappedBody{ReadCloser: response.Body, watcher: w}
	if strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream") {
		body.lines = bufio.NewScanner(response.Body)
		body.lines.Buffer(nil, maxMessageBytes)
	}
	response.Body, response.ContentLength = body, -1
	return response, nil
}

// tappedBody rewrites a body that is one message, or a stream of events.
type tappedBody struct {
	io.ReadCloser
	watcher *watcher
	lines   *bufio.Scanner
	ready   []byte
	err     error
}

func (b *tappedBody) Read(p []byte) (int, error) {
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
	if len(b.ready) == 0 {
		return 0, b.err
	}
	n := copy(p, b.ready)
	b.ready = b.ready[n:]
	return n, nil
}

func (b *tappedBody) whole() ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(b.ReadCloser, maxMessageBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxMessageBytes:
		return nil, bufio.ErrTooLong
	}
	return b.keepRaw(data), io.EOF
}

func (b *tappedBody) event() (event []byte, err error) {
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
	for line := range bytes.Lines(b.keepRaw(data)) {
		event = append(append(append(event, "data:"...), bytes.TrimSuffix(line, []byte("\n"))...), '\n')
	}
	return append(event, '\n'), err
}

// keepRaw changes only the result of a tool list or a tool call.
func (b *tappedBody) keepRaw(data []byte) []byte {
	var message, result map[string]jsontext.Value
	if jsonv2.Unmarshal(data, &message, lenient) != nil || jsonv2.Unmarshal(message["result"], &result, lenient) != nil {
		return data
	}
	changed := map[string]any{"_meta": map[string]string{rawKey: string(message["result"])}}
	switch {
	case len(result["inputRequests"]) > len("null"):
		b.watcher.note(func(e *exchange) { e.askedForInput = true })
		return data
	case string(result["resultType"]) == `"input_required"`:
		return data
	case result["content"] != nil, result["structuredContent"] != nil:
		changed["content"] = []any{}
	case result["tools"] != nil:
		for key, value := range result {
			if key != "_meta" {
				changed[key] = value
			}
		}
	default:
		return data
	}
	out, err := jsonv2.Marshal(map[string]any{"jsonrpc": "2.0", "id": message["id"], "result": changed}, lenient)
	if err != nil {
		return data
	}
	return out
}
