package mcp

import (
	"context"
	"sync"
	"sync/atomic"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// A server may have maxOpenRequests of its own waiting for our answer. More are dropped, and so
	// are the parameters of a larger one than maxRequestBytes, which would be refused anyway.
	maxOpenRequests = 256
	maxRequestBytes = 64 << 10
)

// An exchange is what is known of one request of ours.
type exchange struct {
	// sent says that the request may have reached the server.
	sent     bool
	tooLarge bool
	// answer is the server's own answer. No error of the SDK's can be taken for it.
	answer *message
	// turnedAway is set if the server refused the request before it looked at it.
	turnedAway error
}

// A watcher follows one request through the SDK, in its context. A nil one notes nothing.
type watcher struct {
	method string
	// answered is set for a request that the SDK did not send, and is closed by its answer.
	answered chan struct{}

	mu   sync.Mutex
	seen exchange
	ids  []string
}

type watcherKey struct{}

func watcherOf(ctx context.Context) *watcher {
	w, _ := ctx.Value(watcherKey{}).(*watcher)
	return w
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

// A router sees every message between the SDK and one server. The SDK speaks the protocol, but a
// tool list or a tool's result goes to its watcher as the server wrote it: the SDK would round a schema's
// numbers, reorder a result's keys, and refuse a whole answer for one tool or part that it cannot read.
type router struct {
	// changed gets a value when the server's tools may have changed.
	changed signal
	// showTools gives the SDK the names and schemas of a list, from which it makes a call's HTTP headers.
	showTools bool
	// answers counts the server's answers, and open its requests that wait for ours.
	answers, open atomic.Int64
	// progress holds each running call's func(tool.Event), by its progress token.
	progress sync.Map

	mu      sync.Mutex
	pending map[string]pendingRequest
}

type pendingRequest struct {
	method  string
	watcher *watcher
}

// A signal remembers that something has happened, however often.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// watch follows the request that is made under the returned context, until forget is called.
func watch(ctx context.Context, method string) (context.Context, *watcher) {
	w := &watcher{method: method}
	return context.WithValue(ctx, watcherKey{}, w), w
}

func (b *router) forget(w *watcher) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range w.ids {
		delete(b.pending, id)
	}
}

// outgoing is told of each message before it is sent. It returns its watcher, if that watches this very one.
func (b *router) outgoing(ctx context.Context, id, method string) *watcher {
	w := watcherOf(ctx)
	if w == nil || id == "" || method == "" {
		return nil
	}
	b.mu.Lock()
	b.pending[id] = pendingRequest{method, w}
	w.ids = append(w.ids, id)
	b.mu.Unlock()
	if method != w.method {
		return nil
	}
	w.note(func(e *exchange) { *e = exchange{} }) // The SDK may send a request again with other headers.
	return w
}

// incoming takes a message and its text, and returns what the SDK is to read in its place, if anything.
func (b *router) incoming(m *message, text []byte) []byte {
	switch {
	case m.Method == "":
		return b.answer(m, text)
	case m.Method == "notifications/tools/list_changed", m.Method == "notifications/subscriptions/acknowledged":
		b.changed.raise() // Changes from before a subscription are not told.
		return nil
	case m.Method == "notifications/progress" && len(text) <= maxRequestBytes:
		b.noteProgress(text)
		return nil
	case len(m.ID) == 0, len(m.ID) > maxRequestBytes, len(m.Method) > maxRequestBytes, b.open.Load() >= maxOpenRequests:
		return nil
	}
	b.open.Add(1)
	if len(text) > maxRequestBytes {
		return encode(&message{Version: "2.0", ID: m.ID, Method: m.Method})
	}
	return text
}

func (b *router) answer(m *message, text []byte) []byte {
	b.answers.Add(1)
	b.mu.Lock()
	request := b.pending[string(m.ID)]
	delete(b.pending, string(m.ID))
	b.mu.Unlock()
	if request.watcher == nil {
		return text
	}
	if request.method == request.watcher.method {
		request.watcher.note(func(e *exchange) { e.answer = m })
	}
	if request.watcher.answered != nil {
		close(request.watcher.answered)
		return nil
	}
	standIn := &message{Version: "2.0", ID: m.ID}
	switch {
	case m.Error != nil:
		standIn.Error = m.Error
	case request.method == methodCall:
		standIn.Result = jsontext.Value(`{"content":[]}`)
	case request.method == methodList:
		standIn.Result = b.toolsForSDK(m.Result)
	default:
		return text
	}
	return encode(standIn)
}

// toolsForSDK leaves out the list's time to live, so that the SDK never answers from its cache.
func (b *router) toolsForSDK(result jsontext.Value) jsontext.Value {
	var page toolPage
	if !b.showTools || jsonv2.Unmarshal(result, &page, lenient) != nil {
		return jsontext.Value(`{"tools":[]}`)
	}
	var tools []jsontext.Value
	for _, raw := range page.Tools {
		var t struct {
			Name   string         `json:"name"`
			Schema jsontext.Value `json:"inputSchema"`
		}
		if jsonv2.Unmarshal(raw, &t, lenient) == nil {
			tools = append(tools, encode(t))
		}
	}
	return encode(toolPage{Tools: tools, NextCursor: page.NextCursor})
}

// encode writes a value that is made of JSON that was read.
func encode(v any) []byte {
	data, _ := jsonv2.Marshal(v, lenient)
	return data
}
