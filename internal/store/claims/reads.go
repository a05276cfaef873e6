package claims

import (
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A read that is repeated harms nothing, so where no peer could meet it, it does not wait for its key to be written.
// Its claim is in memory while it runs, and gets its row with its record. Only a crash makes it run twice.

// TakeForRead is Take in memory. WriteRead or DropRead must follow.
func (c *Claims) TakeForRead(w *Wish) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	same := c.reads[w.Key.Name]
	if !w.Stands(same) {
		return ErrOvertaken
	}
	c.reads[w.Key.Name] = append(slices.Clip(same), effect.Claim{ID: w.ID, Names: w.Names, State: effect.Running, Caller: effect.Heard})
	return nil
}

// WriteRead gives a read that has ended its row.
func (c *Claims) WriteRead(tx *sqldb.Tx, w *Wish) {
	now := c.now()
	insert(tx, effect.Claim{ID: w.ID, Names: w.Names, State: effect.DidNotAct, Caller: effect.Heard, Began: now, Since: now}, "")
}

// EndRead says that a read's row is on its way. Its claim stays in memory until ForgetReads.
func (c *Claims) EndRead(w *Wish) {
	c.mu.Lock()
	defer c.mu.Unlock()
	same := slices.Clone(c.reads[w.Key.Name])
	same[slices.IndexFunc(same, func(r effect.Claim) bool { return r.ID == w.ID })].State = effect.DidNotAct
	c.reads[w.Key.Name], c.ended = same, append(c.ended, endedRead{w.Key.Name, w.ID})
}

type endedRead struct {
	key string
	id  tool.ExecutionID
}

// DropRead takes a read's claim out of memory.
func (c *Claims) DropRead(w *Wish) { c.drop(endedRead{w.Key.Name, w.ID}) }

func (c *Claims) drop(reads ...endedRead) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, read := range reads {
		c.reads[read.key] = slices.DeleteFunc(slices.Clone(c.reads[read.key]), func(r effect.Claim) bool { return r.ID == read.id })
		if len(c.reads[read.key]) == 0 {
			delete(c.reads, read.key)
		}
	}
}

// ForgetReads waits for the rows of the reads that have ended, and drops their claims from memory.
func (c *Claims) ForgetReads() {
	c.mu.Lock()
	ended := c.ended
	c.ended = nil
	c.mu.Unlock()
	if len(ended) > 0 {
		c.db.Flush()
		c.drop(ended...)
	}
}

// runningReads gives the reads that run under a key. The rows of those that have ended are there when it returns.
func (c *Claims) runningReads(key string) []effect.Claim {
	c.mu.Lock()
	same := c.reads[key]
	c.mu.Unlock()
	if slices.ContainsFunc(same, func(r effect.Claim) bool { return r.State != effect.Running }) {
		c.ForgetReads()
		c.db.Flush() // Another call may be forgetting them.
	}
	return slices.DeleteFunc(slices.Clone(same), func(r effect.Claim) bool { return r.State != effect.Running })
}
