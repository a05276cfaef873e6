package claims

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// FirstSent gives the time at which a script was first sent under its key. That is a row of its own, since the
// script's is given back until it has finished.
func (c *Claims) FirstSent(ctx context.Context, script effect.Names) (at time.Time, err error) {
	key := script.Key
	key.Position += "#time"
	row := effect.Claim{
		ID: tool.ExecutionID(key.Name + key.Position), Names: effect.Names{Session: script.Session, Principal: script.Principal, Key: key},
		State: effect.DidNotAct, Caller: effect.Heard, Began: c.now(), Since: c.now(),
	}
	err = c.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		return tx.One(insertClaim+` ON CONFLICT (execution) DO UPDATE SET since = excluded.since RETURNING began`, values(row, ""), &at)
	})
	return at, err
}

// Keep makes a write that took effect, and that nobody had heard of, one of a script's.
func (c *Claims) Keep(ctx context.Context, id tool.ExecutionID) error {
	return c.update(ctx, `UPDATE claims SET caller = `+script+` WHERE execution = ? AND state = `+tookEffect+` AND caller = `+unheard, id)
}

// Finish notes that a script which made or replayed the writes has finished. They are heard when its result is.
func (c *Claims) Finish(ctx context.Context, id tool.ExecutionID, writes []tool.ExecutionID) error {
	return c.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		for _, write := range writes {
			tx.Do(`UPDATE claims SET owner = ?, caller = `+script+` WHERE execution = ? AND caller IN (`+script+`, `+reported+`)`, id, write)
		}
		return nil
	})
}
