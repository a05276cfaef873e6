// Package sqldb is the database under the ledgers: its two back ends, commits, leases and migrations.
// It knows nothing of calls.
package sqldb

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"log/slog"
	"sync"
	"time"
)

// Durability says what a write survives once it has returned.
type Durability int

const (
	// Synced survives a loss of power. Others may see it a moment before.
	Synced Durability = iota
	// Committed survives a crash of the process.
	Committed
	// Deferred returns at once. The write follows within milliseconds, and before the next Flush ends.
	Deferred
)

// A backend is a database that speaks the SQL of the ledgers.
type backend interface {
	// Write runs op in a transaction, perhaps more than once. If op returns any error, nothing has
	// changed. Only where the commit or the sync itself fails is it unknown whether the write was made.
	Write(ctx context.Context, d Durability, op func(Conn) error) error
	// Flush waits for the deferred writes made so far.
	Flush()
	// Reader sees what has been committed.
	Reader(ctx context.Context) Conn
	// Size is the number of bytes that count against the size cap.
	Size(ctx context.Context) (int64, error)
	close() error
}

// Options is what Open needs.
type Options struct {
	// URL names a PostgreSQL database. Without one, Path is the SQLite file.
	URL  URL
	Path string
	// Lease is how long a sidecar may be silent before its peers take it for dead.
	Lease time.Duration
	Log   *slog.Logger
}

// DB is safe for concurrent use.
type DB struct {
	backend
	digestKey []byte
	// macs holds HMACs with that key, since making one costs more than most digests.
	macs sync.Pool
	lone string
	// lease is nil on SQLite, which no other sidecar shares.
	lease *lease
}

// Open opens the database, creating or migrating it.
func Open(ctx context.Context, o Options) (_ *DB, err error) {
	db := &DB{lone: rand.Text()}
	var shared *postgres
	if o.URL.IsZero() {
		db.backend, err = openSQLite(ctx, o.Path, o.Log)
	} else {
		shared, err = openPostgres(ctx, o)
		db.backend = shared
	}
	if err != nil {
		return nil, err
	}
	err = db.Reader(ctx).One(`SELECT digest_key FROM meta`, nil, &db.digestKey)
	if err == nil && shared != nil {
		db.lease, err = takeLease(ctx, shared, o.Lease)
	}
	if err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// Shared reports whether other sidecars may use the database too.
func (db *DB) Shared() bool { return db.lease != nil }

// Listen calls wake whenever a sidecar that shares the database may have called Conn.Notify, until ctx ends.
func (db *DB) Listen(ctx context.Context, wake func()) { db.lease.listen(ctx, wake) }

// Close commits the deferred writes and gives up the lease.
func (db *DB) Close(ctx context.Context) error {
	if db.lease != nil {
		db.lease.release(ctx)
	}
	return db.close()
}

// Digest is a keyed hash of the parts. Unlike a plain hash, it does not let someone who sees it
// test guesses at a secret among them.
func (db *DB) Digest(parts ...string) string {
	mac, _ := db.macs.Get().(hash.Hash)
	if mac == nil {
		mac = hmac.New(sha256.New, db.digestKey)
	}
	defer db.macs.Put(mac)
	mac.Reset()
	scratch := make([]byte, 0, sha256.Size)
	for _, part := range parts {
		mac.Write(binary.BigEndian.AppendUint64(scratch, uint64(len(part))))
		_, _ = io.WriteString(mac, part)
	}
	return hex.EncodeToString(mac.Sum(scratch)[:20])
}
