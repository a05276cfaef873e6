// Package store keeps what must outlast the process: the journal of calls, idempotency keys,
// budgets, escalations and grants.
package store

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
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
	// URL names a PostgreSQL database that sidecars share. Without one the store is a SQLite file.
	URL URL `yaml:"url"`
	// Lease is how long a sidecar may be silent before its peers close its calls.
	Lease time.Duration `yaml:"lease"`
	// Retention is how long calls and keys are kept.
	Retention time.Duration `yaml:"retention"`
	// MaxMB is the size past which old outputs are dropped early, in SQLite.
	MaxMB int64 `yaml:"max_mb"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{Retention: 720 * time.Hour, MaxMB: 1024, Lease: 15 * time.Second}
}

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.Retention <= 0 || s.MaxMB <= 0 {
		return errors.New("retention and max_mb must be more than 0")
	}
	if s.Lease < time.Second {
		return errors.New("lease must be at least 1s")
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
	// lone is the owner of the open calls of a sidecar that needs no lease.
	lone string
	// lease is nil for a sidecar that is alone.
	lease *lease
	// keys is nil for one that is not.
	keys *keyFilter
	// orphans says that the calls of the last crash are still open.
	orphans bool

	mu sync.Mutex
	// running holds each call that this process admitted and has not finished.
	running map[tool.ExecutionID]*begun
	// unsaved holds results that could not be written, until they can.
	unsaved map[tool.ExecutionID]*Record
	// undiscarded holds replays whose open rows could not be removed, until they can.
	undiscarded map[tool.ExecutionID]bool

	// changed is closed, and replaced, at each change to an escalation.
	changed chan struct{}

	// pruning is held by Prune, and shrunk is the position up to which it has cut calls down.
	pruning sync.Mutex
	shrunk  int64

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// begun is a call between Begin and Finish.
type begun struct {
	done  chan struct{}
	owner string
}

// Open opens the store, creating or migrating it. It closes the calls that a crash left open: at
// once in SQLite, and in PostgreSQL when their sidecar's lease runs out.
func Open(ctx context.Context, o Options) (_ *Store, err error) {
	s := &Store{
		Options: o, lone: rand.Text(), changed: make(chan struct{}),
		running: map[tool.ExecutionID]*begun{}, unsaved: map[tool.ExecutionID]*Record{}, undiscarded: map[tool.ExecutionID]bool{},
	}
	var shared *postgres
	if o.URL.IsZero() {
		s.db, err = openSQLite(ctx, o.Path, o.Log)
		s.keys = newKeyFilter()
	} else {
		shared, err = openPostgres(ctx, o.Settings, o.Log)
		s.db = shared
	}
	if err != nil {
		return nil, err
	}
	err = s.db.reader(ctx).one(`SELECT digest_key FROM meta`, nil, &s.digestKey)
	if err == nil && shared != nil {
		s.lease, err = takeLease(ctx, shared, o.Lease)
	}
	if err != nil {
		return nil, errors.Join(err, s.db.close())
	}
	if err := s.closeOrphans(ctx); err != nil {
		s.Log.Warn("the store cannot yet close the calls that a crash left open", "error", err)
		s.orphans = true
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.every(ctx, time.Second, "save results", s.catchUp)
	s.every(ctx, time.Second, "expire escalations", s.expire)
	s.every(ctx, 5*time.Second, "prune", s.Prune)
	if shared != nil {
		s.every(ctx, min(o.Lease/5, time.Second), "reach the database", s.lease.renew)
		s.every(ctx, o.Lease/5, "close the calls of dead sidecars", s.reap)
		s.workers.Go(func() { shared.listen(ctx, s.wake) })
	} else {
		s.workers.Go(func() { s.keys.load(ctx, s.db.reader(ctx)) })
	}
	return s, nil
}

// catchUp writes what could not be written earlier.
func (s *Store) catchUp(ctx context.Context) error {
	if s.orphans {
		if err := s.closeOrphans(ctx); err != nil {
			return err
		}
		s.orphans = false
	}
	return s.saveUnsaved(ctx)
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
	if err := s.saveUnsaved(ctx); err != nil {
		s.Log.Error("some results never reached the journal, and will read as unknown", "error", err)
	}
	if s.lease != nil {
		s.lease.release(ctx)
	}
	return s.db.close()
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
