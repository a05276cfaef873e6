// Package approvals is the ledger of escalations and grants.
package approvals

import (
	"sync"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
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

	// announce runs in the transaction of each change to an escalation.
	announce func(*sqldb.Tx, *pb.Escalation) error

	// waking lets one Wake run at a time, and guards woken: the last change that one has seen.
	waking sync.Mutex
	woken  int64

	mu sync.Mutex
	// changed is closed, and replaced, at each change to an escalation.
	changed chan struct{}
	// waiters holds the calls that wait, by session.
	waiters map[string]map[*waiter]bool
	// open holds the pending and the denied escalations as of woken: by session and id, when each expires.
	open map[string]map[string]time.Time
	// forgot is when open last lost those that had expired.
	forgot time.Time
}

// New makes the ledger. It redacts the operator's decisions with secrets. Wake must follow.
func New(db *sqldb.DB, secrets *secret.Set, now func() time.Time, announce func(*sqldb.Tx, *pb.Escalation) error) *Approvals {
	return &Approvals{
		db: db, secrets: secrets, now: now, announce: announce, woken: -1,
		changed: make(chan struct{}), waiters: map[string]map[*waiter]bool{}, open: map[string]map[string]time.Time{},
	}
}
