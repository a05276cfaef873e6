package store

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/effects"
	"github.com/toolsidecar/toolsidecar/internal/store/exposures"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// expiries holds a statement for each table that grows. Each takes the cut-off time, and deletes few
// rows so that calls get their turn between two.
var expiries = slices.Concat(
	effects.Expiries,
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
		for n := int64(1); n > 0; {
			err := s.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) (err error) {
				n, err = c.Exec(statement, cutoff)
				return err
			})
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
	}
	return s.shrink(ctx, s.MaxMB<<20)
}

// shrink drops the oldest of all that can be dropped, while the database is over the size.
func (s *Store) shrink(ctx context.Context, maxBytes int64) error {
	var shelves []sqldb.Shelf
	for {
		size, err := s.db.Size(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil || size <= maxBytes {
			return err
		}
		if shelves == nil {
			shelves = append(s.Journal.Shelves(maxBytes), s.Approvals.Shelf())
		}
		err = s.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) error { return evictOldest(c, shelves) })
		if errors.Is(err, sqldb.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// evictOldest returns ErrNotFound if no shelf has anything.
func evictOldest(c sqldb.Conn, shelves []sqldb.Shelf) error {
	var oldest sqldb.Shelf
	first, second := int64(math.MaxInt64), int64(math.MaxInt64)
	for _, shelf := range shelves {
		switch at, err := shelf.Oldest(c); {
		case errors.Is(err, sqldb.ErrNotFound):
		case err != nil:
			return err
		case at < first:
			oldest, first, second = shelf, at, first
		default:
			second = min(second, at)
		}
	}
	if oldest == nil {
		return sqldb.ErrNotFound
	}
	return oldest.Evict(c, second)
}
