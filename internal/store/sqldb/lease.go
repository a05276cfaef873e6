package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
)

// ErrNoLease means that peers may take this sidecar for dead. It is an ErrUnavailable.
var ErrNoLease = fault(errors.New("this sidecar's lease on the database has run out"))

// A lease is a sidecar's proof of life among those that share a database. Its open calls carry its
// owner, and are its own for as long as the lease's row exists. A sidecar that has lost the row goes
// on under a new owner. Expiry is judged by the database's clock alone.
type lease struct {
	*postgres
	// own is a connection for renewals, so that a busy pool cannot make a live sidecar look dead.
	own      *sql.DB
	duration time.Duration
	term     atomic.Pointer[term]
	skew     atomic.Int64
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
	var (
		r     = Reader{ctx: ctx, query: queryOf(numbered{l.own})}
		asked = time.Now()
		now   time.Time
	)
	err := r.One(`UPDATE leases SET renewed = `+databaseNow+`, expires = `+databaseNow+` + ? WHERE owner = ? RETURNING `+databaseNow, []any{l.duration.Microseconds(), next.owner}, &now)
	if errors.Is(err, ErrNotFound) {
		next.owner = rand.Text()
		err = r.One(`INSERT INTO leases (owner, expires) VALUES (?, `+databaseNow+` + ?) RETURNING `+databaseNow, []any{next.owner, l.duration.Microseconds()}, &now)
	}
	if err == nil {
		l.compareClocks(asked, now)
		err = l.rollbacks.look(ctx, r)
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

// compareClocks takes the database's time, which was read some time after asked. A difference that the
// round trip could explain changes nothing, so that the clock does not jitter.
func (l *lease) compareClocks(asked, database time.Time) {
	trip := time.Since(asked)
	skew := database.Sub(asked.Add(trip / 2))
	if (skew - time.Duration(l.skew.Load())).Abs() > trip+50*time.Millisecond {
		l.skew.Store(int64(skew))
	}
}

// Skew is how far the clock of a shared database is ahead of this machine's.
func (db *DB) Skew() time.Duration {
	if db.lease == nil {
		return 0
	}
	return time.Duration(db.lease.skew.Load())
}

// Owner returns the owner for the calls that a transaction opens. The transaction fails with ErrNoLease
// if that has no lease, and no peer can take the lease away until it has ended.
func (db *DB) Owner(tx *Tx) string {
	owner := db.Self()
	if db.lease != nil {
		tx.Must(ErrNoLease, `SELECT 1 FROM leases WHERE owner = ? AND expires > `+databaseNow+` FOR KEY SHARE`, owner)
	}
	return owner
}

// StillOwns reports whether no peer can have closed a call that this sidecar opened as owner.
func (db *DB) StillOwns(owner string) bool {
	if db.lease == nil {
		return true
	}
	term := db.lease.term.Load()
	return owner == term.owner && time.Now().Before(term.until)
}

// Ownerless is the condition for a row whose column owner names a sidecar that is gone. It takes the LoneOwner.
const Ownerless = `owner <> ? AND owner NOT IN (SELECT owner FROM leases)`

// Silent is the condition for a row whose column owner names another sidecar, which has not renewed its lease since
// a time. It takes Self and that time.
const Silent = `owner <> ? AND owner NOT IN (SELECT owner FROM leases WHERE renewed >= ?)`

// Self is the owner of the calls that this sidecar opens now.
func (db *DB) Self() string {
	if db.lease == nil {
		return db.lone
	}
	return db.lease.term.Load().owner
}

// LoneOwner is the owner of this process's calls where it needs no lease. No row of leases has it.
func (db *DB) LoneOwner() string { return db.lone }

// RenewLease keeps a sidecar that shares the database alive in the eyes of its peers.
func (db *DB) RenewLease(ctx context.Context) error { return db.lease.renew(ctx) }

// EndLeases removes the leases that have run out. It reports false, and removes none, while peers may
// not yet have had the time to renew theirs.
func (db *DB) EndLeases(ctx context.Context) (bool, error) {
	if db.lease.patient.Load() {
		return false, nil
	}
	err := db.Write(ctx, Committed, func(tx *Tx) error {
		tx.Do(`DELETE FROM leases WHERE owner IN (SELECT owner FROM leases WHERE expires < ` + databaseNow + ` FOR UPDATE SKIP LOCKED)`)
		return nil
	})
	return err == nil, err
}

// release lets peers close at once whatever this sidecar could not.
func (l *lease) release(ctx context.Context) {
	_, _ = l.own.ExecContext(ctx, `DELETE FROM leases WHERE owner = $1`, l.term.Load().owner) // Else it runs out.
	_ = l.own.Close()
}
