package sidecartest

import (
	"sync"
	"sync/atomic"
	"time"
)

// A clock runs with the real one unless it is frozen, and can be moved on.
type clock struct {
	frozen time.Time
	skew   atomic.Int64

	waitsMu sync.Mutex
	// waits holds the end of each wait, by the channel that is closed then.
	waits map[chan struct{}]time.Time
}

// Now reads the sidecar's clock.
func (c *clock) Now() time.Time {
	now := c.frozen
	if now.IsZero() {
		now = time.Now()
	}
	return now.Add(time.Duration(c.skew.Load()))
}

// Advance moves the sidecar's clock on, and ends the waits whose time is then up.
func (c *clock) Advance(d time.Duration) {
	c.skew.Add(int64(d))
	c.endWaits()
}

// Waits is the number of calls that are in backoff or wait for approval.
func (c *clock) Waits() int {
	c.waitsMu.Lock()
	defer c.waitsMu.Unlock()
	return len(c.waits)
}

func (c *clock) endWaits() {
	c.waitsMu.Lock()
	defer c.waitsMu.Unlock()
	for passed, end := range c.waits {
		if !c.Now().Before(end) {
			close(passed)
			delete(c.waits, passed)
		}
	}
}

func (c *clock) after(d time.Duration) (<-chan struct{}, func()) {
	c.waitsMu.Lock()
	defer c.waitsMu.Unlock()
	if c.waits == nil {
		c.waits = map[chan struct{}]time.Time{}
	}
	passed := make(chan struct{})
	c.waits[passed] = c.Now().Add(d)
	timer := time.AfterFunc(d, c.endWaits)
	return passed, func() {
		timer.Stop()
		c.waitsMu.Lock()
		defer c.waitsMu.Unlock()
		delete(c.waits, passed)
	}
}
