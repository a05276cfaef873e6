// Package store keeps what must outlast the process: the journal of calls, idempotency keys,
// budgets, escalations and grants.
package store

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrNotFound means that no such record exists, or that retention has dropped it.
var ErrNotFound = errors.New("not found")

// Settings is the config's "store" block.
type Settings struct {
	// Retention is how long calls and keys are kept.
	Retention time.Duration `yaml:"retention"`
	// MaxMB is the size past which old outputs are dropped early.
	MaxMB int64 `yaml:"max_mb"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{Retention: 720 * time.Hour, MaxMB: 1024} }

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.Retention <= 0 || s.MaxMB <= 0 {
		return errors.New("retention and max_mb must be more than 0")
	}
	return nil
}

// Options is what Open needs.
type Options struct {
	Settings
	// Path is the SQLite file.
	Path string
	Now  func() time.Time
	Log  *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	Options
	db        backend
	digestKey []byte

	mu sync.Mutex
	// running holds a channel for each call that this process admitted and has not finished.
	running map[tool.ExecutionID]chan struct{}
	// unsaved holds results that could not be written, until they can.
	unsaved map[tool.ExecutionID]*Record

	// changed is closed, and replaced, at each change to an escalation.
	changed chan struct{}

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// durability says what a write survives once it has returned.
type durability int

const (
	// deferred returns at once. The write follows within milliseconds, and before the next settle ends.
	deferred durability = iota
	// committed survives a crash of the process.
	committed
	// synced survives a loss of power.
	synced
)

// A backend is a database that speaks the SQL of this package.
type backend interface {
	// write runs op in a transaction, perhaps more than once. An op that returns a refusal must not
	// have changed anything; after any other error its changes are undone.
	write(ctx context.Context, d durability, op func(conn) error) error
	// settle waits for the deferred writes made so far.
	settle(ctx context.Context)
	reader(ctx context.Context) conn
	// size is the number of bytes that records take up.
	size(ctx context.Context) (int64, error)
	close() error
}

// A refusal is an op's answer, as opposed to a fault of the database.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refused reports whether an error is the store's answer, as opposed to a fault of the database.
func Refused(err error) bool { return errors.As(err, new(refusal)) }

// conn runs statements whose parameters are written "?".
type conn struct {
	ctx     context.Context
	prepare func(query string) (*sql.Stmt, error)
}

// exec returns the number of rows that changed.
func (c conn) exec(query string, args ...any) (int64, error) {
	stmt, err := c.prepare(query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(c.ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c conn) do(query string, args ...any) error {
	_, err := c.exec(query, args...)
	return err
}

// errEnough ends each early, without an error.
var errEnough = errors.New("enough rows")

// each scans every row into dest, and then calls row.
func (c conn) each(query string, args, dest []any, row func() error) error {
	stmt, err := c.prepare(query)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(c.ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if err := row(); errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return rows.Err()
}

// one scans the first row into dest, or refuses with ErrNotFound.
func (c conn) one(query string, args []any, dest ...any) error {
	found := false
	err := c.each(query, args, dest, func() error { found = true; return errEnough })
	if err == nil && !found {
		return refusal{ErrNotFound}
	}
	return err
}

// Open opens the store, creating or migrating it, and closes the calls that a crash left open.
func Open(ctx context.Context, o Options) (*Store, error) {
	db, err := openSQLite(ctx, o.Path, o.Log)
	if err != nil {
		return nil, err
	}
	s := &Store{Options: o, db: db, changed: make(chan struct{}), running: map[tool.ExecutionID]chan struct{}{}, unsaved: map[tool.ExecutionID]*Record{}}
	if err := db.reader(ctx).one(`SELECT digest_key FROM meta`, nil, &s.digestKey); err != nil {
		return nil, errors.Join(err, db.close())
	}
	if err := s.closeOrphans(ctx); err != nil {
		return nil, errors.Join(err, db.close())
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.every(ctx, time.Second, "save results", s.saveUnsaved)
	s.every(ctx, time.Second, "expire escalations", s.expire)
	s.every(ctx, time.Minute, "prune", s.Prune)
	return s, nil
}

func (s *Store) every(ctx context.Context, period time.Duration, name string, chore func(context.Context) error) {
	s.workers.Go(func() {
		tick := time.NewTicker(period)
		defer tick.Stop()
		for failing := false; ; {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
			err := chore(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				s.Log.Warn("the store cannot "+name, "error", err)
			}
			failing = err != nil
		}
	})
}

// Close writes what is still in memory and closes the database.
func (s *Store) Close() error {
	s.stop()
	s.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return errors.Join(s.saveUnsaved(ctx), s.db.close())
}

// Digest is a keyed hash of the parts. Unlike a plain hash, it does not let someone who sees it
// test guesses at a secret among them.
func (s *Store) Digest(parts ...string) string {
	mac := hmac.New(sha256.New, s.digestKey)
	for _, part := range parts {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		_, _ = io.WriteString(mac, part)
	}
	return hex.EncodeToString(mac.Sum(nil)[:20])
}
