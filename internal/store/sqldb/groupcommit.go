package sqldb

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxGroup is the most writes in one transaction, and the length of the queue.
	maxGroup = 512
	// linger is how long deferred writes wait for company.
	linger = 10 * time.Millisecond
)

// errNotBegun is in the fault of a transaction that could not start, which no job has caused.
var errNotBegun = errors.New("no transaction can be started")

var errClosed = fault(errors.New("the store is closed"))

// A committer has one goroutine that commits all the writes that wait in one transaction, and one
// that syncs them meanwhile.
type committer struct {
	log *slog.Logger
	// transact runs op in a transaction, which it commits unless op fails. synced says that a sync will follow.
	transact func(synced bool, op func(*Tx) error) error
	// sync puts all that has been committed on disk. It may be nil where no write is synced.
	sync            func() error
	queue, unsynced chan *job
	// urgent wakes the goroutine for a write that somebody waits for. some wakes it for the first
	// deferred write, so that the others cost no switch of goroutine.
	urgent, some chan struct{}
	quit, ended  chan struct{}
	stopOnce     sync.Once

	failing bool
}

type job struct {
	durability Durability
	op         func(*Tx) error
	err        error
	done       chan struct{}
}

// run makes a fault of a panic, which would leave the transaction open and the rest of the group waiting.
func (j *job) run(tx *Tx) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fault(fmt.Errorf("panic: %v", cause))
		}
	}()
	return j.op(tx)
}

func startCommitter(log *slog.Logger, transact func(bool, func(*Tx) error) error, sync func() error) *committer {
	c := &committer{
		log: log, transact: transact, sync: sync, queue: make(chan *job, maxGroup), unsynced: make(chan *job, maxGroup),
		urgent: make(chan struct{}, 1), some: make(chan struct{}, 1), quit: make(chan struct{}), ended: make(chan struct{}),
	}
	go c.commitAll()
	go c.syncAll()
	return c
}

// submit takes no context: a caller that gave up could not know whether its write was made.
func (c *committer) submit(d Durability, op func(*Tx) error) error {
	j := &job{durability: d, op: op}
	if d < Background {
		j.done = make(chan struct{})
	}
	select {
	case c.queue <- j:
	case <-c.ended:
		return errClosed
	}
	if d == Deferred && len(c.queue) < maxGroup/2 {
		nudge(c.some)
		return nil
	}
	nudge(c.urgent)
	if j.done == nil {
		return nil
	}
	select {
	case <-j.done:
		return j.err
	case <-c.ended:
		return errClosed
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Flush waits for the writes that were submitted before it.
func (c *committer) Flush() {
	_ = c.submit(Committed, func(*Tx) error { return nil }) // A lost deferred write is logged.
}

// stop commits what is in the queue.
func (c *committer) stop() {
	c.stopOnce.Do(func() { close(c.quit) })
	<-c.ended
}

func (c *committer) commitAll() {
	defer close(c.unsynced)
	for stopping := false; !stopping; {
		select {
		case <-c.urgent:
		case <-c.some:
			select {
			case <-c.urgent:
			case <-time.After(linger):
			}
		case <-c.quit:
			stopping = true
		}
		// Callers that are ready to run get to join, since each transaction writes some pages anew.
		for n := -1; n != len(c.queue); runtime.Gosched() {
			n = len(c.queue)
		}
		if group := waiting(c.queue); len(group) > 0 {
			c.commit(group)
		}
	}
}

func (c *committer) syncAll() {
	defer close(c.ended)
	for first := range c.unsynced {
		group := append(waiting(c.unsynced), first) // Before the sync, which covers no later commit.
		err := fault(c.sync())
		if err != nil {
			c.log.Error("the journal cannot be synced", "error", err)
		}
		for _, j := range group {
			j.err = err
			close(j.done)
		}
	}
}

// waiting takes the jobs that are in a queue now.
func waiting(queue chan *job) []*job {
	group := make([]*job, len(queue))
	for i := range group {
		group[i] = <-queue
	}
	return group
}

// commit runs the jobs in one transaction. A job that fails before it has changed anything leaves the
// others alone. Any other failure undoes the transaction, and each job then gets one of its own.
func (c *committer) commit(group []*job) {
	synced := slices.ContainsFunc(group, func(j *job) bool { return j.durability == Synced })
	err := c.transact(synced, func(tx *Tx) error {
		for _, j := range group {
			tx.changed = false
			j.err = j.run(tx)
			if j.err != nil && (tx.changed || errors.Is(j.err, ErrUnavailable)) {
				return j.err
			}
		}
		return nil
	})
	if err != nil && len(group) > 1 && !errors.Is(err, errNotBegun) {
		for i := range group {
			c.commit(group[i : i+1])
		}
		return
	}
	failing := errors.Is(err, ErrUnavailable)
	if failing && !c.failing {
		c.log.Error("the journal cannot be written", "error", err)
	}
	c.failing = failing
	for _, j := range group {
		if err != nil {
			j.err = err
		}
		if j.durability == Synced && j.err == nil {
			c.unsynced <- j
		} else if j.done != nil {
			close(j.done)
		}
	}
}
