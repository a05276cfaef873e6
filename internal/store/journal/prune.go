package journal

// notUnknown is the condition for a call that did not end with its outcome unknown.
const notUnknown = `NOT EXISTS (SELECT 1 FROM unknowns WHERE execution = calls.id)`

// Expiries drop what is older than the retention time.
// Keys go before calls, and a key is never older than its call, so a key always has its result. A call
// whose outcome is unknown stays, with its key, until the retention time after it was settled.
var Expiries = []string{
	`DELETE FROM unknowns WHERE execution IN (SELECT execution FROM unknowns WHERE outcome IN (1, 2) AND settled < ? LIMIT 200)`,
	`DELETE FROM keys WHERE (session, key, position) IN (SELECT session, key, position FROM keys k WHERE created < ?
		AND NOT EXISTS (SELECT 1 FROM calls WHERE id = k.execution AND ` + isOpen + `)
		AND NOT EXISTS (SELECT 1 FROM unknowns WHERE execution = k.execution) LIMIT 200)`,
	`DELETE FROM outputs WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM outputs ORDER BY seq LIMIT 4) o WHERE created < ?)`,
	`DELETE FROM calls WHERE seq IN (SELECT seq FROM (SELECT seq, id, session, key, position, created FROM calls
			WHERE ` + hasEnded + ` AND ` + notUnknown + ` AND (created >= $1 OR keep_until < $1) ORDER BY seq LIMIT 200) c
		WHERE created < $1 AND NOT EXISTS (SELECT 1 FROM keys k WHERE k.session = c.session AND k.key = c.key AND k.position = c.position AND k.execution = c.id))`,
	`DELETE FROM budgets WHERE (session, name) IN (SELECT session, name FROM budgets WHERE updated < ? LIMIT 200)`,
}
