package approvals

import (
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// Evictable holds the escalations that no longer bear on any call.
func (a *Approvals) Evictable() sqldb.Evictable { return spentEscalations{a} }

type spentEscalations struct{ *Approvals }

// oldestSpent takes the time twice.
const oldestSpent = `WHERE state <> ` + pending + ` AND NOT (state = ` + denied + ` AND expires > ?)
	AND NOT EXISTS (SELECT 1 FROM grants WHERE escalation = escalations.id AND ` + live + `) ORDER BY opened LIMIT 1`

func (s spentEscalations) Oldest(tx *sqldb.Tx) (int64, error) {
	var record []byte
	now := s.now().UnixMicro()
	if err := tx.One(`SELECT record FROM escalations `+oldestSpent, []any{now, now}, &record); err != nil {
		return 0, err
	}
	e, err := decodeEscalation(record)
	return e.Created.UnixMicro(), err
}

func (s spentEscalations) Evict(tx *sqldb.Tx, _ int64) error {
	now := s.now().UnixMicro()
	tx.Do(`DELETE FROM escalations WHERE opened = (SELECT opened FROM escalations `+oldestSpent+`)`, now, now)
	return nil
}
