package store

import (
	"context"
	"errors"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/effects"
	"github.com/toolsidecar/toolsidecar/internal/store/exposures"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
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
	return s.Journal.Shrink(ctx, s.MaxMB<<20)
}
