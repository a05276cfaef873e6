package journal

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrBudgetSpent refuses a call for which a budget had room until another call took it.
var ErrBudgetSpent = errors.New("the budget is used up")

// Spent is the number of calls that have been charged to a budget of the session.
func (j *Journal) Spent(ctx context.Context, session, budget string) (used int, err error) {
	err = j.db.Reader(ctx).One(`SELECT COALESCE(MAX(used), 0) FROM budgets WHERE session = ? AND name = ?`, []any{session, budget}, &used)
	return used, err
}

func (j *Journal) takeBudgets(tx *sqldb.Tx, session string, budgets []tool.Budget) {
	if len(budgets) > 0 {
		tx.Lock("budgets", session)
	}
	for _, b := range budgets {
		tx.Must(ErrBudgetSpent, `INSERT INTO budgets (session, name, used, updated) VALUES (?, ?, 1, ?)
			ON CONFLICT (session, name) DO UPDATE SET used = budgets.used + 1, updated = excluded.updated WHERE budgets.used < ?`,
			session, b.Name, j.now(), b.Calls)
	}
}

func refundBudgets(tx *sqldb.Tx, session string, budgets []tool.Budget) {
	for _, b := range budgets {
		tx.Do(`UPDATE budgets SET used = used - 1 WHERE session = ? AND name = ? AND used > 0`, session, b.Name)
	}
}
