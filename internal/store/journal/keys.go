package journal

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The ways in which a key refuses a call.
var (
	ErrKeyTaken  = errors.New("the same call has taken this idempotency key")
	ErrKeyReused = errors.New("this idempotency key was used for another call in this session; use a new key for each call")
	ErrKeyClosed = errors.New("this idempotency key was closed by an interrupt")
)

// A Claim is a call's wish for an idempotency key.
type Claim struct {
	Key tool.Key
	// Digest identifies the call, and RootDigest the batch or parent that was sent under Key.Name.
	Digest, RootDigest string
}

// holder returns the call that holds the claimed key, if any does, and whether the key's root is known.
func holder(c sqldb.Conn, session string, claim Claim) (id tool.ExecutionID, rooted bool, err error) {
	var (
		position, digest, execution string
		closed, anyClosed           int64
		reused                      bool
	)
	// SQLite builds a table for IN, which costs more than the lookup itself.
	query := `SELECT position, digest, execution, closed FROM keys WHERE session = ? AND key = ? AND position = ?`
	if claim.Key.Position != "" {
		query = `SELECT position, digest, execution, closed FROM keys WHERE session = ? AND key = ? AND position IN ('', ?)`
	}
	err = c.Each(query, []any{sqldb.EscapeNUL(session), sqldb.EscapeNUL(claim.Key.Name), claim.Key.Position},
		[]any{&position, &digest, &execution, &closed}, func() error {
			want := claim.RootDigest
			if position == claim.Key.Position {
				want, id = claim.Digest, tool.ExecutionID(execution)
			}
			rooted = rooted || position == ""
			reused = reused || digest != "" && digest != want
			anyClosed |= closed
			return nil
		})
	switch {
	case err != nil:
		return "", false, err
	case reused:
		return "", rooted, ErrKeyReused
	case id == "" && anyClosed != 0:
		return "", rooted, ErrKeyClosed
	}
	return id, rooted, nil
}

// keyFree refuses unless a call may start under the claim.
func keyFree(c sqldb.Conn, session string, claim Claim) (rooted bool, err error) {
	if err := c.Lock("key", session, claim.Key.Name); err != nil {
		return false, err
	}
	taken, rooted, err := holder(c, session, claim)
	if taken != "" {
		return false, ErrKeyTaken
	}
	return rooted, err
}

// KeyFree returns a guard for another ledger's transaction, which refuses as Begin would for the claim.
func KeyFree(session string, claim Claim) func(sqldb.Conn) error {
	return func(c sqldb.Conn) error {
		_, err := keyFree(c, session, claim)
		return err
	}
}

// Holder returns the call that was dispatched under the claimed key, or "" if the key is free.
// It refuses with ErrKeyReused or ErrKeyClosed.
func (j *Journal) Holder(ctx context.Context, session string, claim Claim) (tool.ExecutionID, error) {
	if j.keys.isNew(sqldb.EscapeNUL(session), sqldb.EscapeNUL(claim.Key.Name)) {
		return "", nil
	}
	id, _, err := holder(j.db.Reader(ctx), session, claim)
	return id, err
}

// Knows reports whether any call has started under a key. In doubt one has.
func (j *Journal) Knows(ctx context.Context, session, key string) bool {
	known, err := j.db.Reader(ctx).Exists(`SELECT 1 FROM keys WHERE session = ? AND key = ?`, sqldb.EscapeNUL(session), sqldb.EscapeNUL(key))
	return known || err != nil
}

// CloseKey makes sure that no call starts under the key from now on.
func (j *Journal) CloseKey(ctx context.Context, session, key string) error {
	return j.db.Write(ctx, sqldb.Synced, func(c sqldb.Conn) error {
		if err := c.Lock("key", session, key); err != nil {
			return err
		}
		j.keys.add(sqldb.EscapeNUL(session), sqldb.EscapeNUL(key))
		return c.Do(`INSERT INTO keys (session, key, position, digest, execution, closed, created) VALUES (?, ?, '', '', '', 1, ?)
			ON CONFLICT (session, key, position) DO UPDATE SET closed = 1`,
			sqldb.EscapeNUL(session), sqldb.EscapeNUL(key), j.now().UnixMicro())
	})
}

var errKeyKnown = errors.New("the key has a row already, or is being given one")

// takeNewKey is takeKey for a shared store, and a key that has no position. It needs no round trip and waits for no
// lock, and refuses with errKeyKnown where takeKey must decide.
func (j *Journal) takeNewKey(c sqldb.Conn, session string, claim Claim, id tool.ExecutionID) error {
	return c.Must(errKeyKnown, `INSERT INTO keys (session, key, position, digest, execution, closed, created)
		SELECT ?, ?, '', ?, ?, 0, ? WHERE `+sqldb.TryLock+` ON CONFLICT DO NOTHING`,
		sqldb.EscapeNUL(session), sqldb.EscapeNUL(claim.Key.Name), claim.Digest, string(id), j.now().UnixMicro(),
		sqldb.LockName("key", session, claim.Key.Name))
}

// takeKey gives the claimed key to a call. It refuses with ErrKeyTaken, ErrKeyReused or ErrKeyClosed.
func (j *Journal) takeKey(c sqldb.Conn, session string, claim Claim, id tool.ExecutionID) (err error) {
	if claim.Key.IsZero() {
		return nil
	}
	const insert = `INSERT INTO keys (session, key, position, digest, execution, closed, created) VALUES (?, ?, ?, ?, ?, 0, ?)`
	escaped, name, now := sqldb.EscapeNUL(session), sqldb.EscapeNUL(claim.Key.Name), j.now().UnixMicro()
	// A new key is taken by a plain insert, so that the table, not the filter, has the last word.
	take, rooted := insert, false
	if !j.keys.isNew(escaped, name) {
		take = insert + ` ON CONFLICT (session, key, position) DO UPDATE SET execution = excluded.execution, created = excluded.created`
		if rooted, err = keyFree(c, session, claim); err != nil {
			return err
		}
	}
	j.keys.add(escaped, name)
	if !rooted && claim.Key.Position != "" {
		if err := c.Do(take, escaped, name, "", claim.RootDigest, "", now); err != nil {
			return err
		}
	}
	return c.Do(take, escaped, name, claim.Key.Position, claim.Digest, string(id), now)
}

// freeKey undoes takeKey. A key that was closed stays closed.
func freeKey(c sqldb.Conn, session string, key tool.Key, id tool.ExecutionID) error {
	const mine = ` WHERE session = ? AND key = ? AND position = ? AND execution = ?`
	args := []any{sqldb.EscapeNUL(session), sqldb.EscapeNUL(key.Name), key.Position, string(id)}
	if err := c.Do(`DELETE FROM keys`+mine+` AND closed = 0`, args...); err != nil {
		return err
	}
	return c.Do(`UPDATE keys SET execution = ''`+mine, args...)
}
