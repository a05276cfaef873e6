package sqldb

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// maxConvoys is how many convoys may be under way before the next one waits, and gathers writes.
	maxConvoys = 2
	// convoyPatience ends that wait, so that a slow or silent connection holds up no other.
	convoyPatience = 20 * time.Millisecond
)

// errUnfinished is what the others of a convoy find if one's op panics.
var errUnfinished = errors.New("the transaction did not come to its end")

// A convoy is the writes that share one transaction on PostgreSQL.
type convoy struct {
	ops  []func(Conn) error
	err  error
	done chan struct{}
}

// convoys lets writes that would have to wait anyway go together. One that finds the way free goes at once.
type convoys struct {
	transact func(context.Context, func(Conn) error) error
	underWay chan struct{}

	mu      sync.Mutex
	forming *convoy
}

func (cs *convoys) write(ctx context.Context, op func(Conn) error) error {
	c, first := cs.join(op)
	if first {
		cs.lead(context.WithoutCancel(ctx), c)
	}
	<-c.done
	if c.err != nil && len(c.ops) > 1 && !errors.Is(c.err, errInDoubt) {
		return cs.transact(ctx, op) // The failure may be another write's.
	}
	return c.err
}

func (cs *convoys) join(op func(Conn) error) (_ *convoy, first bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.forming == nil || len(cs.forming.ops) == maxGroup {
		cs.forming, first = &convoy{err: errUnfinished, done: make(chan struct{})}, true
	}
	cs.forming.ops = append(cs.forming.ops, op)
	return cs.forming, first
}

func (cs *convoys) lead(ctx context.Context, c *convoy) {
	defer close(c.done)
	select {
	case cs.underWay <- struct{}{}:
		defer func() { <-cs.underWay }()
	case <-time.After(convoyPatience):
	}
	cs.mu.Lock()
	if cs.forming == c {
		cs.forming = nil
	}
	cs.mu.Unlock()
	c.err = cs.transact(ctx, func(tx Conn) error {
		for _, op := range c.ops {
			if err := op(tx); err != nil {
				return err
			}
		}
		return nil
	})
}

// WriteAlong is Write for an op that waits for no lock. Under load it shares its transaction with
// others, as every write does on SQLite.
func (db *DB) WriteAlong(ctx context.Context, d Durability, op func(Conn) error) error {
	if p, ok := db.backend.(*postgres); ok && d != Deferred {
		return p.convoys.write(ctx, op)
	}
	return db.Write(ctx, d, op)
}
