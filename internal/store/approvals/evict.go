package approvals

import (
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// Shelf holds the escalations that no longer bear on any call.
func (a *Approvals) Shelf() sqldb.Shelf { return spentShelf{a} }

type spentShelf struct{ *Approvals }

// oldestSpent takes the time twice.
const oldestSpent = `WHERE state <> ` + pending + ` AND NOT (state = ` + denied + ` AND expires > ?)
	AND NOT EXISTS (SELECT 1 FROM grants WHERE escalation = escalations.id AND ` + live + `) ORDER BY opened LIMIT 1`

func (s spentShelf) Oldest(c sqldb.Conn) (int64, error) {
	var record []byte
	now := s.now().UnixMicro()
	if err := c.One(`SELECT record FROM escalations `+oldestSpent, []any{now, now}, &record); err != nil {
		return 0, err
	}
	e, err := decodeEscalation(record)
	return e.Created.UnixMicro(), err
}

func (s spentShelf) Evict(c sqldb.Conn, _ int64) error {
	now := s.now().UnixMicro()
	return c.Do(`DELETE FROM escalations WHERE opened = (SELECT opened FROM escalations `+oldestSpent+`)`, now, now)
}
