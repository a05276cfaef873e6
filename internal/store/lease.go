package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var errNoLease = errors.New("this sidecar's lease on the database has run out")

// A lease is a sidecar's proof of life among those that share a database. Its open calls carry its
// owner, and are its own for as long as the lease's row exists. A sidecar that has lost the row goes
// on under a new owner. Expiry is judged by the database's clock alone.
type lease struct {
	*postgres
	// own is a connection for renewals, so that a busy pool cannot make a live sidecar look dead.
	own      *sql.DB
	duration time.Duration
	term     atomic.Pointer[term]
	// reachableSince belongs to the goroutine that renews.
	reachableSince time.Time
	patient        atomic.Bool
}

type term struct {
	owner string
	// until is no later than the expiry in the database.
	until time.Time
}

const databaseNow = `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`

func takeLease(ctx context.Context, p *postgres, duration time.Duration) (*lease, error) {
	l := &lease{postgres: p, own: stdlib.OpenDB(*p.config), duration: duration, reachableSince: time.Now()}
	l.term.Store(&term{})
	if err := l.renew(ctx); err != nil {
		return nil, errors.Join(err, l.own.Close())
	}
	return l, nil
}

func (l *lease) renew(ctx context.Context) error {
	next := &term{l.term.Load().owner, time.Now().Add(l.duration)}
	ctx, cancel := context.WithTimeout(ctx, max(l.duration/2, 2*time.Second))
	defer cancel()
	c := conn{ctx: ctx, db: numbered{l.own}}
	n, err := c.exec(`UPDATE leases SET expires = `+databaseNow+` + ? WHERE owner = ?`, l.duration.Microseconds(), next.owner)
	if err == nil && n == 0 {
		next.owner = rand.Text()
		err = c.do(`INSERT INTO leases VALUES (?, `+databaseNow+` + ?)`, next.owner, l.duration.Microseconds())
	}
	if err != nil {
		l.away.Store(&err)
		l.reachableSince = time.Now()
	} else {
		l.away.Store(nil)
		l.term.Store(next)
	}
	// After the database was away every lease has run out, and the living need time to renew theirs.
	l.patient.Store(time.Since(l.reachableSince) < l.duration)
	return err
}

// holdLease returns the owner for the calls that a transaction opens. No peer can take the lease away
// until that transaction has ended.
func (s *Store) holdLease(c conn) (owner string, err error) {
	if s.lease == nil {
		return s.lone, nil
	}
	owner = s.lease.term.Load().owner
	err = c.one(`SELECT 1 FROM leases WHERE owner = ? AND expires > `+databaseNow+` FOR KEY SHARE`, []any{owner}, new(int))
	if Refused(err) {
		return "", errNoLease
	}
	return owner, err
}

// Owns reports whether no peer can have closed a call that this sidecar began.
func (s *Store) Owns(id tool.ExecutionID) bool {
	if s.lease == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	term, begun := s.lease.term.Load(), s.running[id]
	return begun != nil && begun.owner == term.owner && time.Now().Before(term.until)
}

// reap ends the leases that have run out, and closes their calls.
func (s *Store) reap(ctx context.Context) error {
	if s.lease.patient.Load() {
		return nil
	}
	err := s.db.write(ctx, committed, func(c conn) error {
		return c.do(`DELETE FROM leases WHERE owner IN (SELECT owner FROM leases WHERE expires < ` + databaseNow + ` FOR UPDATE SKIP LOCKED)`)
	})
	if err != nil {
		return err
	}
	return s.closeOrphans(ctx)
}

// release lets peers close at once whatever this sidecar could not.
func (l *lease) release(ctx context.Context) {
	_ = conn{ctx: ctx, db: numbered{l.own}}.do(`DELETE FROM leases WHERE owner = ?`, l.term.Load().owner) // Else it runs out.
	_ = l.own.Close()
}
