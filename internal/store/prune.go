package store

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/exposures"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// expiries holds a statement for each table that grows. Each takes the cut-off time, and deletes few
// rows so that calls get their turn between two.
var expiries = slices.Concat(
	claims.Expiries,
	quotas.Expiries,
	journal.Expiries,
	exposures.Expiries,
	approvals.Expiries,
	outbox.Expiries,
)

// Prune drops what is older than the retention time, and then more while the store is over its size cap.
func (s *Store) Prune(ctx context.Context) error {
	s.pruning.Lock()
	defer s.pruning.Unlock()
	cutoff := s.Now().Add(-s.Retention).UnixMicro()
	for _, statement := range expiries {
		for more := true; more; {
			err := s.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
				tx.Must(sqldb.ErrNotFound, statement, cutoff)
				return nil
			})
			more = !errors.Is(err, sqldb.ErrNotFound)
			if err = errors.Join(err, ctx.Err()); more && err != nil {
				return err
			}
		}
	}
	return s.shrink(ctx, s.MaxMB<<20)
}

// shrink drops the oldest of all that can be dropped, while the database is over the size.
func (s *Store) shrink(ctx context.Context, maxBytes int64) error {
	var parts []sqldb.Evictable
	for {
		size, err := s.db.Size(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil || size <= maxBytes {
			return err
		}
		if parts == nil {
			parts = append(s.Journal.Evictables(maxBytes), s.Approvals.Evictable())
		}
		err = s.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error { return evictOldest(tx, parts) })
		if errors.Is(err, sqldb.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// evictOldest returns ErrNotFound if no part has anything.
func evictOldest(tx *sqldb.Tx, parts []sqldb.Evictable) error {
	var oldest sqldb.Evictable
	first, second := int64(math.MaxInt64), int64(math.MaxInt64)
	for _, part := range parts {
		switch at, err := part.Oldest(tx); {
		case errors.Is(err, sqldb.ErrNotFound):
		case err != nil:
			return err
		case at < first:
			oldest, first, second = part, at, first
		default:
			second = min(second, at)
		}
	}
	if oldest == nil {
		return sqldb.ErrNotFound
	}
	return oldest.Evict(tx, second)
}
