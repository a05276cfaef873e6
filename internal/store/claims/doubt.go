package claims

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Unresolved selects the ids of the calls that wait for somebody to settle them: those whose outcome is unknown,
// and those that may have acted and have held another.
const Unresolved = `SELECT execution FROM claims WHERE listed = 1`

// List makes a call that may have acted an unresolved one.
func (c *Claims) List(ctx context.Context, id tool.ExecutionID) error {
	return c.update(ctx, `UPDATE claims SET listed = 1 WHERE execution = ? AND state = `+mayHaveActed+` AND listed = 0
		AND EXISTS (SELECT 1 FROM calls WHERE id = execution)`, id)
}

// Settle moves a call from one of two states into another, or fails the transaction with the refusal. What
// it claims counts from now, and nobody has heard of it.
func (c *Claims) Settle(tx *sqldb.Tx, id tool.ExecutionID, from [2]effect.State, to effect.State, refusal error) {
	tx.Must(refusal, `UPDATE claims SET state = ?, since = ?, listed = 0, collected = 0, caller = `+unheard+` WHERE execution = ? AND state IN (?, ?)`,
		to, c.now(), id, from[0], from[1])
}

// Linger notes that the functions of calls run on until a time, as far as is known now.
func (c *Claims) Linger(ctx context.Context, until time.Time, ids ...tool.ExecutionID) error {
	return c.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		for _, id := range ids {
			tx.Do(`UPDATE claims SET lingers = ? WHERE execution = ?`, until, id)
		}
		return nil
	})
}

// SharingEffectID returns the calls whose outcome is unknown and that were sent as the same write as a new one.
func (c *Claims) SharingEffectID(ctx context.Context, identity, effectID string) ([]tool.ExecutionID, error) {
	return sqldb.Column[tool.ExecutionID](c.db.Reader(ctx), `SELECT execution FROM claims WHERE identity = ? AND caller <> `+heard+` AND effect_id = ? AND state = ?`,
		identity, effectID, effect.Unknown)
}
