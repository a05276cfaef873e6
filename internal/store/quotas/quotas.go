// Package quotas is the ledger of what calls have used of each quota.
//
// A pool keeps the sum of its uses after a horizon. Each charge moves the horizon to the start of the
// window, so a use is added once and subtracted once, however many calls the window holds.
package quotas

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// ErrOver refuses a call for which a pool had room until another call took it.
var ErrOver = errors.New("the quota is used up")

// Expiries drop what is older than the retention time. A use stays while its pool's sum holds it.
var Expiries = []string{
	`DELETE FROM quota_pools WHERE pool IN (SELECT pool FROM quota_pools WHERE expires < ? LIMIT 200)`,
	`DELETE FROM quota_uses WHERE (execution, pool) IN (SELECT execution, pool FROM quota_uses u WHERE expires < ?
		AND NOT EXISTS (SELECT 1 FROM quota_pools WHERE pool = u.pool AND horizon < u.created) LIMIT 200)`,
}

// Quotas is safe for concurrent use.
type Quotas struct {
	db  *sqldb.DB
	now func() time.Time
}

// New makes the ledger.
func New(db *sqldb.DB, now func() time.Time) *Quotas { return &Quotas{db, now} }

// number reads a sum or an amount from its column.
type number struct{ big.Rat }

func (n *number) Scan(column any) error {
	if _, ok := n.SetString(fmt.Sprintf("%s", column)); !ok {
		return fmt.Errorf("%q is no number", column)
	}
	return nil
}

// used gives the sum of a pool's uses after start. It is one statement, so that it sees one moment.
func used(r sqldb.Reader, pool string, start int64) (*big.Rat, error) {
	var (
		sum, part number
		negative  bool
	)
	err := r.Each(`SELECT used, 1 = 0 FROM quota_pools WHERE pool = $1
		UNION ALL SELECT amount, 1 = 1 FROM quota_uses WHERE pool = $1 AND created > (SELECT horizon FROM quota_pools WHERE pool = $1) AND created <= $2
		UNION ALL SELECT amount, 1 = 0 FROM quota_uses WHERE pool = $1 AND created > $2 AND created <= (SELECT horizon FROM quota_pools WHERE pool = $1)`,
		[]any{pool, start}, []any{&part, &negative}, func() error {
			if negative {
				part.Neg(&part.Rat)
			}
			sum.Add(&sum.Rat, &part.Rat)
			return nil
		})
	return &sum.Rat, err
}

func (q *Quotas) start(window time.Duration) int64 { return q.now().Add(-window).UnixMicro() }

// Used is what the pool has used within its window.
func (q *Quotas) Used(ctx context.Context, p limit.Pool) (*big.Rat, error) {
	return used(q.db.Reader(ctx), p.ID, q.start(p.Window))
}

// maxFreeing is how many uses Freeing looks at.
const maxFreeing = 100

// Freeing says when as much as is needed comes free. If that takes more than a hundred uses, or more
// than there are, it says how much those free.
func (q *Quotas) Freeing(ctx context.Context, p limit.Pool, needed *big.Rat) (freed *big.Rat, at time.Time, err error) {
	var (
		amount  number
		created int64
	)
	freed = new(big.Rat)
	err = q.db.Reader(ctx).Each(`SELECT amount, created FROM quota_uses WHERE pool = ? AND created > ? ORDER BY created LIMIT ?`,
		[]any{p.ID, q.start(p.Window), maxFreeing}, []any{&amount, &created}, func() error {
			if freed.Add(freed, &amount.Rat).Cmp(needed) >= 0 {
				return sqldb.ErrEnough
			}
			return nil
		})
	return freed, time.UnixMicro(created).Add(p.Window), err
}

// Take returns the charge for a call's uses. It refuses with ErrOver.
func (q *Quotas) Take(uses []limit.Use, by tool.ExecutionID) func(*sqldb.Tx) error {
	// Pools are locked in one order everywhere.
	slices.SortFunc(uses, func(a, b limit.Use) int { return strings.Compare(a.ID, b.ID) })
	return func(tx *sqldb.Tx) error {
		for _, use := range uses {
			if err := q.take(tx, use, by); err != nil {
				return err
			}
		}
		return nil
	}
}

func (q *Quotas) take(tx *sqldb.Tx, use limit.Use, by tool.ExecutionID) error {
	tx.Lock("quota", use.ID)
	now := q.now()
	start, expires := now.Add(-use.Window).UnixMicro(), now.Add(use.Window).UnixMicro()
	sum, err := used(tx.Reader, use.ID, start)
	if err != nil {
		return err
	}
	if use.Fits != nil && !use.Fits(sum) {
		return ErrOver
	}
	sum.Add(sum, use.Amount)
	tx.Do(`INSERT INTO quota_pools (pool, name, per, used, horizon, expires) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (pool) DO UPDATE SET per = excluded.per, used = excluded.used, horizon = excluded.horizon, expires = excluded.expires`,
		use.ID, use.Name, text.Clip(use.Per.Value(), 256), limit.Format(sum), start, expires)
	tx.Do(`INSERT INTO quota_uses (execution, pool, created, expires, amount) VALUES (?, ?, ?, ?, ?)`,
		by, use.ID, now.UnixMicro(), expires, limit.Format(use.Amount))
	return nil
}

// Refund undoes Take for a call that changed nothing.
func Refund(tx *sqldb.Tx, call *pb.Call) error {
	id := call.GetResult().GetExecutionId()
	pools, err := sqldb.Column[string](tx.Reader, `SELECT pool FROM quota_uses WHERE execution = ? ORDER BY pool`, id)
	for _, pool := range pools {
		if err == nil {
			err = refund(tx, id, pool)
		}
	}
	return err
}

func refund(tx *sqldb.Tx, id, pool string) error {
	tx.Lock("quota", pool)
	var sum, amount number
	err := tx.One(`SELECT p.used, u.amount FROM quota_uses u JOIN quota_pools p ON p.pool = u.pool
		WHERE u.execution = ? AND u.pool = ? AND u.created > p.horizon`, []any{id, pool}, &sum, &amount)
	if err == nil {
		tx.Do(`UPDATE quota_pools SET used = ? WHERE pool = ?`, limit.Format(sum.Sub(&sum.Rat, &amount.Rat)), pool)
	}
	if err != nil && !errors.Is(err, sqldb.ErrNotFound) {
		return err
	}
	tx.Do(`DELETE FROM quota_uses WHERE execution = ? AND pool = ?`, id, pool)
	return nil
}

// erased stands for the name of a pool until somebody uses that again.
const erased = `UPDATE quota_pools SET per = '[erased]' WHERE per <> '' AND `

// EraseCall takes the names off the pools that a call has used. Their sums stay.
func EraseCall(tx *sqldb.Tx, id tool.ExecutionID) {
	tx.Do(erased+`pool IN (SELECT pool FROM quota_uses WHERE execution = ?)`, id)
}

// Erase does the same for the pools that are named after the subject.
func Erase(tx *sqldb.Tx, s tool.Subject) { tx.Do(erased+`per IN (?, ?)`, s.Session, s.Principal) }

// Usage is what one pool has used.
type Usage struct {
	Per  string
	Used *big.Rat
}

// Usages gives at most limit pools of a quota that have used something, the last to have done so first.
func (q *Quotas) Usages(ctx context.Context, name string, window time.Duration, limit int) (all []Usage, err error) {
	var (
		pool, per   string
		pools, pers []string
		c           = q.db.Reader(ctx)
	)
	err = c.Each(`SELECT pool, per FROM quota_pools WHERE name = ? ORDER BY expires DESC LIMIT ?`, []any{name, limit}, []any{&pool, &per}, func() error {
		pools, pers = append(pools, pool), append(pers, per)
		return nil
	})
	for i, pool := range pools {
		sum, err := used(c, pool, q.start(window))
		if err != nil {
			return nil, err
		}
		if sum.Sign() > 0 {
			all = append(all, Usage{pers[i], sum})
		}
	}
	return all, err
}
