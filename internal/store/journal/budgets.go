package journal

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrBudgetSpent refuses a call for which a budget had room until another call took it.
var ErrBudgetSpent = errors.New("the budget is used up")

// budgetRow gives the two names under which a budget is stored. They are digests, since it outlasts the erasing of its session.
func budgetRow(d *sqldb.Digester, session, budget string) []any {
	return []any{effect.Namer(d.Digest).Session(session), d.Digest("budget", budget)}
}

// ConvertBudgets gives the budgets of schema 4 their names of today.
func ConvertBudgets(tx *sqldb.Tx, d *sqldb.Digester) error {
	var (
		row [2]string
		all [][2]string
	)
	err := tx.Each(`SELECT session, name FROM budgets`, nil, []any{&row[0], &row[1]}, func() error {
		all = append(all, row)
		return nil
	})
	for _, row := range all {
		tx.Do(`UPDATE budgets SET session = ?, name = ? WHERE session = ? AND name = ?`, append(budgetRow(d, row[0], row[1]), row[0], row[1])...)
	}
	return err
}

// Spent is the number of calls that have been charged to a budget of the session.
func (j *Journal) Spent(ctx context.Context, session, budget string) (used int, err error) {
	err = j.db.Reader(ctx).One(`SELECT COALESCE(MAX(used), 0) FROM budgets WHERE session = ? AND name = ?`, budgetRow(j.db.Digester, session, budget), &used)
	return used, err
}

func (j *Journal) takeBudgets(tx *sqldb.Tx, session string, budgets []tool.Budget) {
	if len(budgets) > 0 {
		tx.Lock("budgets", session)
	}
	for _, b := range budgets {
		tx.Must(ErrBudgetSpent, `INSERT INTO budgets (session, name, used, updated) VALUES (?, ?, 1, ?)
			ON CONFLICT (session, name) DO UPDATE SET used = budgets.used + 1, updated = excluded.updated WHERE budgets.used < ?`,
			append(budgetRow(j.db.Digester, session, b.Name), j.now(), b.Calls)...)
	}
}

func (j *Journal) refundBudgets(tx *sqldb.Tx, session string, budgets []tool.Budget) {
	for _, b := range budgets {
		tx.Do(`UPDATE budgets SET used = used - 1 WHERE session = ? AND name = ? AND used > 0`, budgetRow(j.db.Digester, session, b.Name)...)
	}
}
