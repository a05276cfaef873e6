package journal

import (
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// hasClaims is the condition for a call whose record its claims still need.
const hasClaims = `EXISTS (SELECT 1 FROM claims WHERE execution = calls.id)`

// Expiries drop what is older than the retention time. A call stays for as long as its claims do, so a key
// always has its result.
var Expiries = []string{
	`DELETE FROM outputs WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM outputs ORDER BY seq LIMIT 4) o WHERE created < ?)`,
	`DELETE FROM calls WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM calls
		WHERE ` + hasEnded + ` AND (created >= $1 OR NOT ` + hasClaims + `) ORDER BY seq LIMIT 200) c WHERE created < $1)`,
	`DELETE FROM budgets WHERE (session, name) IN (SELECT session, name FROM budgets WHERE updated < ? LIMIT 200)`,
}

// Erase drops the record and the output of a call that has ended.
func Erase(tx *sqldb.Tx, id tool.ExecutionID) {
	tx.Do(`DELETE FROM outputs WHERE id = ?`, id)
	tx.Do(`DELETE FROM calls WHERE id = ?`, id)
}

// Note records something that an operator has done, as a call that has ended.
func Note(tx *sqldb.Tx, record Record) error {
	r, err := rowOf(record.Value())
	if err != nil {
		return err
	}
	r.first = true
	r.put(tx)
	return nil
}
