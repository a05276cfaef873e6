package build

import (
	"bufio"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protodelim"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Event is one message of a build's stream.
type Event = pb.StreamBuildResponse

const (
	eventsSuffix = ".events"
	// keptRuns is how many runs keep their events on disk.
	keptRuns = 500
)

// A feed holds all the events of a run, so that its readers go at their own pace and it waits for none.
type feed struct {
	// request is what a stream that has joined the call knows it by.
	request string
	file    *os.File

	mu      sync.Mutex
	events  []*Event
	changed chan struct{}
}

func (f *feed) add(e *Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	e.Sequence = int64(len(f.events) + 1)
	f.events = append(f.events, e)
	_, _ = protodelim.MarshalTo(f.file, e) // A full disk costs the replay, not the build.
	close(f.changed)
	f.changed = make(chan struct{})
}

// after gives the events past the first n, and a channel that is closed when there are more.
func (f *feed) after(n int) ([]*Event, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.events[n:], f.changed
}

func (b *Builder) openFeed(call *tool.Call) (*feed, error) {
	if err := os.MkdirAll(b.o.Dir, 0o700); err != nil {
		return nil, err
	}
	runs := b.Runs()
	for _, id := range runs[min(len(runs), keptRuns-1):] {
		_ = os.Remove(b.eventsPath(id))
	}
	file, err := os.OpenFile(b.eventsPath(call.ExecutionID), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	return &feed{request: identify(&call.Request), file: file, changed: make(chan struct{})}, nil
}

func (b *Builder) eventsPath(id tool.ExecutionID) string {
	return filepath.Join(b.o.Dir, string(id)+eventsSuffix)
}

// Runs lists the build_software calls whose events are kept, the newest first. A repair is a run of
// its own, with the build id of the first.
func (b *Builder) Runs() []tool.ExecutionID {
	entries, _ := os.ReadDir(b.o.Dir)
	var ids []tool.ExecutionID
	for _, entry := range slices.Backward(entries) { // Execution ids sort by time.
		if id, ok := strings.CutSuffix(entry.Name(), eventsSuffix); ok {
			ids = append(ids, tool.ExecutionID(id))
		}
	}
	return ids
}

var executionPattern = regexp.MustCompile(`^[0-9a-f-]{36}$`)

// Events gives the events of a call so far, or none if it started no build. They end in a result
// unless the build is running, or a crash ended it. Their text is a model's, and untrusted.
func (b *Builder) Events(id tool.ExecutionID) (events []*Event, running bool) {
	b.mu.Lock()
	f := b.feeds[id]
	b.mu.Unlock()
	if f != nil {
		events, _ = f.after(0)
		return slices.Clone(events), true
	}
	if !executionPattern.MatchString(string(id)) {
		return nil, false
	}
	file, err := os.Open(b.eventsPath(id))
	if err != nil {
		return nil, false
	}
	defer file.Close()
	for r := bufio.NewReader(file); ; {
		e := new(Event)
		if protodelim.UnmarshalFrom(r, e) != nil {
			return events, false
		}
		events = append(events, e)
	}
}
