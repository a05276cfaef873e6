package mcpserver

import (
	"net/http"
	"sync"
	"time"
)

// flushDelay is how long an event waits for the end of its response.
const flushDelay = 2 * time.Millisecond

// A lateFlusher lets a call's result and the end of its response reach the client in one write. The SDK
// flushes each event at once, which would wake the client twice.
type lateFlusher struct {
	http.ResponseWriter

	mu    sync.Mutex
	due   *time.Timer
	ended bool
}

func (w *lateFlusher) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ResponseWriter.Write(data)
}

func (w *lateFlusher) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.due != nil {
		return
	}
	w.due = time.AfterFunc(flushDelay, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.due = nil
		if !w.ended {
			_ = http.NewResponseController(w.ResponseWriter).Flush() // It fails only if the client has gone.
		}
	})
}

// end must be called before the handler returns.
func (w *lateFlusher) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	if w.due != nil {
		w.due.Stop()
	}
}
