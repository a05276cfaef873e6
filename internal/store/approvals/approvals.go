// Package approvals is the ledger of escalations and grants.
package approvals

import (
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// The states of an escalation and the scopes of a grant, as the tables hold them: the contract's numbers.
const (
	pending  = "1"
	approved = "2"
	denied   = "3"
	expired  = "4"

	once   = "1"
	always = "3"
)

// Expiries drop what is older than the retention time.
var Expiries = []string{
	`DELETE FROM grants WHERE seq IN (SELECT seq FROM grants WHERE CASE WHEN revoked = 1 OR spent_by <> '' THEN created ELSE expires END < ? LIMIT 200)`,
	`DELETE FROM escalations WHERE opened IN (SELECT opened FROM escalations e WHERE state IN (` + approved + `, ` + denied + `, ` + expired + `) AND expires < ?
		AND NOT EXISTS (SELECT 1 FROM grants WHERE escalation = e.id) LIMIT 20)`,
}

// Approvals is safe for concurrent use.
type Approvals struct {
	db      *sqldb.DB
	secrets *secret.Set
	now     func() time.Time

	mu sync.Mutex
	// changed is closed, and replaced, at each change to an escalation.
	changed chan struct{}
}

// New makes the ledger. It redacts the operator's decisions with secrets.
func New(db *sqldb.DB, secrets *secret.Set, now func() time.Time) *Approvals {
	return &Approvals{db: db, secrets: secrets, now: now, changed: make(chan struct{})}
}
