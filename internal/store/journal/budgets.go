package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// BudgetError names a budget that is used up.
type BudgetError struct{ tool.Budget }

func (e *BudgetError) Error() string { return fmt.Sprintf("the budget %s is used up", e.Name) }

// CheckBudgets refuses with a *BudgetError if one of the budgets has no call left.
func (j *Journal) CheckBudgets(ctx context.Context, session string, budgets []tool.Budget) error {
	return checkBudgets(j.db.Reader(ctx), session, budgets)
}

func checkBudgets(c sqldb.Conn, session string, budgets []tool.Budget) error {
	for _, b := range budgets {
		var used int
		err := c.One(`SELECT used FROM budgets WHERE session = ? AND name = ?`, []any{sqldb.EscapeNUL(session), sqldb.EscapeNUL(b.Name)}, &used)
		if err != nil && !errors.Is(err, sqldb.ErrNotFound) {
			return err
		}
		if used >= b.Calls {
			return &BudgetError{b}
		}
	}
	return nil
}

// takeBudgets counts a call against each budget, or refuses with a *BudgetError.
func (j *Journal) takeBudgets(c sqldb.Conn, session string, budgets []tool.Budget) error {
	if len(budgets) == 0 {
		return nil
	}
	if err := c.Lock("budgets", session, ""); err != nil {
		return err
	}
	if err := checkBudgets(c, session, budgets); err != nil {
		return err
	}
	for _, b := range budgets {
		if err := c.Do(`INSERT INTO budgets (session, name, used, updated) VALUES (?, ?, 1, ?)
			ON CONFLICT (session, name) DO UPDATE SET used = budgets.used + 1, updated = excluded.updated`,
			sqldb.EscapeNUL(session), sqldb.EscapeNUL(b.Name), j.now().UnixMicro()); err != nil {
			return err
		}
	}
	return nil
}

func refundBudgets(c sqldb.Conn, session string, budgets []tool.Budget) error {
	for _, b := range budgets {
		if err := c.Do(`UPDATE budgets SET used = used - 1 WHERE session = ? AND name = ? AND used > 0`, sqldb.EscapeNUL(session), sqldb.EscapeNUL(b.Name)); err != nil {
			return err
		}
	}
	return nil
}
