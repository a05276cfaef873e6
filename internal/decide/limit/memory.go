package limit

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

// SmallBytes is the size up to which a message is not counted, and so never waits.
const SmallBytes = 64 << 10

const (
	// A call holds about this many copies of its message: as it came, repaired, recorded and sent on.
	copiesOfAMessage = 10
	// bytesPerValue is about what one JSON value takes while it is parsed and validated.
	bytesPerValue = 96
)

// MessageCost is the memory that a call with a message of this size takes, apart from its ValuesCost.
func MessageCost(size int) int64 { return int64(size) * copiesOfAMessage }

// ValuesCost is at least the memory that parsing the arguments takes. "[0,0,…]" needs fifty times its size.
func ValuesCost(arguments string) int64 {
	if len(arguments) <= SmallBytes {
		return 0
	}
	values := 0
	for _, mark := range []string{",", ":", "["} {
		values += strings.Count(arguments, mark)
	}
	return int64(values) * bytesPerValue
}

// Memory shares out a number of bytes, first come first served. The zero value is ready for concurrent use.
type Memory struct {
	mu    sync.Mutex
	total int64
	free  *semaphore.Weighted
}

// Take waits until the cost fits in totalMB, or ctx ends. A cost above the total waits until it is
// alone. When the total changes, what was taken before no longer counts.
func (m *Memory) Take(ctx context.Context, cost int64, totalMB int) (release func(), ok bool) {
	m.mu.Lock()
	if total := int64(totalMB) << 20; total != m.total {
		m.total, m.free = total, semaphore.NewWeighted(total)
	}
	free, cost := m.free, min(cost, m.total)
	m.mu.Unlock()
	if !free.TryAcquire(cost) && free.Acquire(ctx, cost) != nil {
		return nil, false
	}
	return func() { free.Release(cost) }, true
}
