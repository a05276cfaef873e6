package store

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// erasedAtOnce is how many calls one transaction erases, so that other calls get their turn between two.
const erasedAtOnce = 200

// Erase removes what is stored of a subject, which has made these calls in these sessions. Claims, budgets and sums stay:
// they hold only keyed digests. The calls go last, so that an erasure which fails can be made again. The
// record of the erasure is written with the last of them.
func (s *Store) Erase(ctx context.Context, subject tool.Subject, sessions []string, calls []tool.ExecutionID, record journal.Record) error {
	err := s.Approvals.Erase(ctx, subject)
	write := func(op func(*sqldb.Tx) error) {
		if err == nil {
			err = s.db.Write(ctx, sqldb.Synced, op)
		}
	}
	write(func(tx *sqldb.Tx) error {
		quotas.Erase(tx, subject)
		return errors.Join(s.Exposures.Erase(tx, subject, sessions), outbox.Erase(tx, subject))
	})
	for ; len(calls) > erasedAtOnce; calls = calls[erasedAtOnce:] {
		write(func(tx *sqldb.Tx) error {
			eraseCalls(tx, calls[:erasedAtOnce])
			return nil
		})
	}
	write(func(tx *sqldb.Tx) error {
		err := journal.Note(tx, record) // First, or SQLite would give it the position of a call that is erased.
		eraseCalls(tx, calls)
		return err
	})
	if err != nil {
		return err
	}
	return s.db.Scrub()
}

func eraseCalls(tx *sqldb.Tx, calls []tool.ExecutionID) {
	for _, id := range calls {
		claims.Erase(tx, id)
		quotas.EraseCall(tx, id)
		journal.Erase(tx, id)
	}
}
