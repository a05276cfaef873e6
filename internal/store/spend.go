package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The ways in which a key or a grant refuses a call.
var (
	ErrKeyTaken  = errors.New("the same call has taken this idempotency key")
	ErrKeyReused = errors.New("this idempotency key was used for another call in this session; use a new key for each call")
	ErrKeyClosed = errors.New("this idempotency key was closed by an interrupt")
	ErrGrantGone = errors.New("the grant is spent, revoked or expired")
)

// BudgetError names a budget that is used up.
type BudgetError struct{ tool.Budget }

func (e *BudgetError) Error() string { return fmt.Sprintf("the budget %s is used up", e.Name) }

// A Claim is a call's wish for an idempotency key.
type Claim struct {
	Key tool.Key
	// Digest identifies the call, and RootDigest the batch or parent that was sent under Key.Name.
	Digest, RootDigest string
}

// Spend is what a call uses up by starting.
type Spend struct {
	Session string
	Claim   Claim
	Budgets []tool.Budget
	// Grant is the id of the grant that the call runs on. One for a single run is used up.
	Grant string
}

// column makes a caller's text fit a TEXT column, which in PostgreSQL cannot hold a zero byte.
func column(s string) string { return escapeZero.Replace(s) }

var escapeZero = strings.NewReplacer("\x00", "\x010", "\x01", "\x011")

// holder returns the call that holds the claimed key, if any does, and whether the key's root is known.
func holder(c conn, session string, claim Claim) (id tool.ExecutionID, rooted bool, err error) {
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
	err = c.each(query, []any{column(session), column(claim.Key.Name), claim.Key.Position},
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
		return "", rooted, refusal{ErrKeyReused}
	case id == "" && anyClosed != 0:
		return "", rooted, refusal{ErrKeyClosed}
	}
	return id, rooted, nil
}

// keyFree refuses unless a call may start under the claim.
func keyFree(c conn, session string, claim Claim) (rooted bool, err error) {
	if err := c.lock("key", session, claim.Key.Name); err != nil {
		return false, err
	}
	taken, rooted, err := holder(c, session, claim)
	if taken != "" {
		return false, refusal{ErrKeyTaken}
	}
	return rooted, err
}

// Holder returns the call that was dispatched under the claimed key, or "" if the key is free.
// It refuses with ErrKeyReused or ErrKeyClosed.
func (s *Store) Holder(ctx context.Context, session string, claim Claim) (tool.ExecutionID, error) {
	if s.keys.isNew(column(session), column(claim.Key.Name)) {
		return "", nil
	}
	id, _, err := holder(s.db.reader(ctx), session, claim)
	return id, err
}

// CloseKey makes sure that no call starts under the key from now on.
func (s *Store) CloseKey(ctx context.Context, session, key string) error {
	return s.db.write(ctx, synced, func(c conn) error {
		if err := c.lock("key", session, key); err != nil {
			return err
		}
		s.keys.add(column(session), column(key))
		return c.do(`INSERT INTO keys VALUES (?, ?, '', '', '', 1, ?) ON CONFLICT (session, key, position) DO UPDATE SET closed = 1`,
			column(session), column(key), s.Now().UnixMicro())
	})
}

// CheckBudgets refuses with a *BudgetError if one of the budgets has no call left.
func (s *Store) CheckBudgets(ctx context.Context, session string, budgets []tool.Budget) error {
	return checkBudgets(s.db.reader(ctx), session, budgets)
}

func checkBudgets(c conn, session string, budgets []tool.Budget) error {
	for _, b := range budgets {
		var used int
		err := c.one(`SELECT used FROM budgets WHERE session = ? AND name = ?`, []any{column(session), column(b.Name)}, &used)
		if err != nil && !Refused(err) {
			return err
		}
		if used >= b.Calls {
			return refusal{&BudgetError{b}}
		}
	}
	return nil
}

// spend makes every check before the first change, as a refusal undoes nothing.
func (s *Store) spend(c conn, id tool.ExecutionID, spend *Spend) (err error) {
	session, key, now := column(spend.Session), spend.Claim.Key, s.Now().UnixMicro()
	// A new key is taken by a plain insert, so that the table, not the filter, has the last word.
	take, rooted := `INSERT INTO keys VALUES (?, ?, ?, ?, ?, 0, ?)`, false
	if !key.IsZero() && !s.keys.isNew(session, column(key.Name)) {
		take += ` ON CONFLICT (session, key, position) DO UPDATE SET execution = excluded.execution, created = excluded.created`
		rooted, err = keyFree(c, spend.Session, spend.Claim)
	}
	if err == nil && len(spend.Budgets) > 0 {
		err = c.lock("budgets", spend.Session, "")
	}
	if err == nil {
		err = checkBudgets(c, spend.Session, spend.Budgets)
	}
	if err == nil && spend.Grant != "" {
		err = s.useGrant(c, spend.Grant, id)
	}
	if err != nil {
		return err
	}
	for _, b := range spend.Budgets {
		if err := c.do(`INSERT INTO budgets VALUES (?, ?, 1, ?)
			ON CONFLICT (session, name) DO UPDATE SET used = budgets.used + 1, updated = excluded.updated`, session, column(b.Name), now); err != nil {
			return err
		}
	}
	if key.IsZero() {
		return nil
	}
	s.keys.add(session, column(key.Name))
	if !rooted && key.Position != "" {
		if err := c.do(take, session, column(key.Name), "", spend.Claim.RootDigest, "", now); err != nil {
			return err
		}
	}
	return c.do(take, session, column(key.Name), key.Position, spend.Claim.Digest, string(id), now)
}

// refund undoes spend. A key that was closed stays closed.
func (s *Store) refund(c conn, id tool.ExecutionID, spend *Spend) error {
	session, key := column(spend.Session), spend.Claim.Key
	for _, b := range spend.Budgets {
		if err := c.do(`UPDATE budgets SET used = used - 1 WHERE session = ? AND name = ? AND used > 0`, session, column(b.Name)); err != nil {
			return err
		}
	}
	if spend.Grant != "" {
		if err := c.do(`UPDATE grants SET spent_by = '' WHERE id = ? AND spent_by = ?`, spend.Grant, string(id)); err != nil {
			return err
		}
	}
	const mine = ` WHERE session = ? AND key = ? AND position = ? AND execution = ?`
	args := []any{session, column(key.Name), key.Position, string(id)}
	if err := c.do(`DELETE FROM keys`+mine+` AND closed = 0`, args...); err != nil {
		return err
	}
	return c.do(`UPDATE keys SET execution = ''`+mine, args...)
}

// Await returns the record of a call once it has ended.
func (s *Store) Await(ctx context.Context, id tool.ExecutionID) (*tool.Result, error) {
	for {
		s.mu.Lock()
		call := s.running[id]
		s.mu.Unlock()
		var (
			done <-chan struct{}
			poll <-chan time.Time
		)
		if call != nil {
			done = call.done
		} else {
			result, err := s.result(ctx, id)
			if err != nil || result.Status != tool.Open {
				return result, err
			}
			poll = time.After(50 * time.Millisecond) // Another sidecar runs it.
		}
		select {
		case <-done:
		case <-poll:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
