// Package store opens what must outlast the process, and runs its chores. Each ledger is a package
// below it, and all share one database.
package store

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/exposures"
	"github.com/toolsidecar/toolsidecar/internal/store/inflight"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// Settings is the config's "store" block.
type Settings struct {
	// URL names a PostgreSQL database that sidecars share. Without one the store is a SQLite file.
	URL sqldb.URL `yaml:"url"`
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
	// Secrets are redacted from what the operator stores.
	Secrets *secret.Set
	// Announce switches the outbox on from the start, so that it has the calls that a crash left open.
	Announce bool
	// Now is this machine's clock. In an open Store it is the database's, so that all sidecars count alike.
	Now func() time.Time
	Log *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	Journal   *journal.Journal
	Approvals *approvals.Approvals
	Claims    *claims.Claims
	Quotas    *quotas.Quotas
	Exposures *exposures.Exposures
	Outbox    *outbox.Outbox
	InFlight  *inflight.Calls

	*sqldb.Digester
	Options
	db *sqldb.DB
	// orphans says that the calls of the last crash are still open.
	orphans bool
	pruning sync.Mutex
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Open opens the store, creating or migrating it. It closes the calls that a crash left open: at
// once in SQLite, and in PostgreSQL when their sidecar's lease runs out.
func Open(ctx context.Context, o Options) (*Store, error) {
	db, err := sqldb.Open(ctx, sqldb.Options{URL: o.URL, Path: o.Path, Lease: o.Lease, Log: o.Log, Conversions: map[int]sqldb.Conversion{5: claims.Convert, 6: journal.ConvertBudgets}})
	if err != nil {
		return nil, err
	}
	local := o.Now
	o.Now = func() time.Time { return local().Add(db.Skew()) }
	s := &Store{Digester: db.Digester, Options: o, db: db, InFlight: inflight.New()}
	s.Outbox = outbox.New(db, o.Now)
	s.Outbox.Switch(o.Announce)
	s.Approvals = approvals.New(db, o.Secrets, o.Now, s.Outbox.AddEscalation)
	s.Claims = claims.New(db, o.Now)
	s.Quotas = quotas.New(db, o.Now)
	s.Exposures = exposures.New(db, o.Now)
	s.Journal = journal.New(db, s.Claims, o.Now, o.Log, s.Outbox.AddCall, quotas.Refund, approvals.Refund)
	if err := s.Journal.CloseOrphans(ctx); err != nil {
		s.Log.Warn("the store cannot yet close the calls that a crash left open", "error", err)
		s.orphans = true
	}
	if n, _ := s.Journal.CountUnresolved(ctx); n > 0 {
		s.Log.Warn("some calls have an unknown outcome; `sidecar history --unresolved` lists them, and `sidecar resolve` settles one", "unresolved", n)
	}
	_ = s.Claims.LookForOld(ctx)       // In doubt there are some.
	_, _, _ = s.Journal.Watermark(ctx) // It is remembered for a time when a peer has stalled.
	s.Approvals.Wake(ctx)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.every(ctx, time.Hour, "look for claims of earlier releases", s.Claims.LookForOld)
	s.every(ctx, time.Second, "save results", s.catchUp)
	s.every(ctx, time.Second, "expire escalations", s.Approvals.Expire)
	s.every(ctx, 5*time.Second, "prune", s.Prune)
	if db.Shared() {
		s.every(ctx, min(o.Lease/5, time.Second), "reach the database", db.RenewLease)
		s.every(ctx, o.Lease/5, "close the calls of dead sidecars", s.reap)
		s.workers.Go(func() { db.Listen(ctx, func() { s.Approvals.Wake(ctx) }) })
	}
	return s, nil
}

// catchUp writes what could not be written earlier.
func (s *Store) catchUp(ctx context.Context) error {
	s.Claims.ForgetReads()
	if s.orphans {
		if err := s.Journal.CloseOrphans(ctx); err != nil {
			return err
		}
		s.orphans = false
	}
	return errors.Join(s.Exposures.SaveUnsaved(ctx), s.Journal.SaveUnsaved(ctx))
}

// reap ends the leases that have run out, and closes their calls.
func (s *Store) reap(ctx context.Context) error {
	if ended, err := s.db.EndLeases(ctx); !ended {
		return err
	}
	return s.Journal.CloseOrphans(ctx)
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
	if err := errors.Join(s.Exposures.SaveUnsaved(ctx), s.Journal.SaveUnsaved(ctx)); err != nil {
		s.Log.Error("some results never reached the journal, and will read as unknown", "error", err)
	}
	return s.db.Close(ctx)
}

// Damaged reports whether the journal has lost records, and the operator has not accepted that.
func (s *Store) Damaged() bool { return s.db.Damaged() }

// AcceptLoss ends the state that Damaged reports.
func (s *Store) AcceptLoss(ctx context.Context) error { return s.db.AcceptLoss(ctx) }
