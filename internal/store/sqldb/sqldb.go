// Package sqldb is the database under the ledgers: its two back ends, commits, leases and migrations.
// It knows nothing of calls.
package sqldb

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
)

// Durability says what a write survives once it has returned.
type Durability int

const (
	// Synced survives a loss of power. Others may see it a moment before.
	Synced Durability = iota
	// Committed survives a crash of the process.
	Committed
	// Background returns at once. The write starts now, and is made before the next Flush ends.
	Background
	// Deferred is Background for a write that may wait some milliseconds for company. Recording a read so
	// takes 22% off its median time.
	Deferred
)

// A backend is a database that speaks the SQL of the ledgers.
type backend interface {
	// Write runs op in a transaction, perhaps more than once. If op returns any error, nothing has
	// changed. Only where the commit or the sync itself fails is it unknown whether the write was made.
	Write(ctx context.Context, d Durability, op func(*Tx) error) error
	// Flush waits for the deferred writes made so far.
	Flush()
	// Reader sees what has been committed.
	Reader(ctx context.Context) Reader
	// Size is the number of bytes that count against the size cap.
	Size(ctx context.Context) (int64, error)
	// Damaged reports whether the database has lost synced writes, and the operator has not accepted that.
	Damaged() bool
	// AcceptLoss ends the state that Damaged reports.
	AcceptLoss(ctx context.Context) error
	// Scrub removes the bytes of deleted rows from the files, as far as a client can.
	Scrub() error
	// AwaitWriters returns once each transaction that has written to a table by now has ended.
	AwaitWriters(ctx context.Context, table string) error
	close() error
}

// Options is what Open needs.
type Options struct {
	// URL names a PostgreSQL database. Without one, Path is the SQLite file. The files that notice a loss of
	// records stand beside Path.
	URL  URL
	Path string
	// Lease is how long a sidecar may be silent before its peers take it for dead.
	Lease time.Duration
	Log   *slog.Logger
	// Conversions holds, by schema version, what must follow a migration and cannot be said in SQL.
	Conversions map[int]Conversion
}

// DB is safe for concurrent use.
type DB struct {
	backend
	*Digester
	lone string
	// lease is nil on SQLite, which no other sidecar shares.
	lease   *lease
	failing atomic.Bool
}

// Open opens the database, creating or migrating it.
func Open(ctx context.Context, o Options) (_ *DB, err error) {
	db := &DB{Digester: new(Digester), lone: rand.Text()}
	var shared *postgres
	if o.URL.IsZero() {
		db.backend, err = openSQLite(ctx, o)
	} else {
		shared, err = openPostgres(ctx, o)
		db.backend = shared
	}
	if err != nil {
		return nil, err
	}
	err = db.Reader(ctx).One(`SELECT digest_key FROM meta`, nil, &db.key)
	if err == nil && shared != nil {
		db.lease, err = takeLease(ctx, shared, o.Lease)
	}
	if err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// Write is the backend's.
func (db *DB) Write(ctx context.Context, d Durability, op func(*Tx) error) error {
	err := db.backend.Write(ctx, d, op)
	if failed := errors.Is(err, ErrUnavailable); d < Background && (failed || err == nil) {
		db.failing.Store(failed)
	}
	return err
}

// Failing reports whether the last write that was waited for met a fault. One that is not would be lost unnoticed.
func (db *DB) Failing() bool { return db.failing.Load() }

// Shared reports whether other sidecars may use the database too.
func (db *DB) Shared() bool { return db.lease != nil }

// Listen calls wake whenever a sidecar that shares the database may have called Tx.Notify, until ctx ends.
func (db *DB) Listen(ctx context.Context, wake func()) { db.lease.listen(ctx, wake) }

// Close commits the deferred writes and gives up the lease.
func (db *DB) Close(ctx context.Context) error {
	if db.lease != nil {
		db.lease.release(ctx)
	}
	return db.close()
}
