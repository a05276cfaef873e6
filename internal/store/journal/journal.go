// Package journal is the ledger of calls: their intents, results and budgets.
package journal

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The conditions on a call's status, which is the contract's number.
const (
	isOpen   = "status = 0"
	hasEnded = "status <> 0"
)

// A Record is a call as the journal takes it.
type Record = secret.Redacted[*pb.Call]

// A Refund gives back, in another ledger, what Begin took for a call that changed nothing. It is
// also called for calls that took nothing there.
type Refund func(*sqldb.Tx, *pb.Call) error

// Journal is safe for concurrent use.
type Journal struct {
	db      *sqldb.DB
	now     func() time.Time
	log     *slog.Logger
	refunds []Refund
	// announce runs in the transaction in which an outcome becomes unknown, or a resolution is corrected.
	announce func(*sqldb.Tx, *pb.Call) error
	claims   *claims.Claims
	// These remember how far they have got.
	bulky bulkyCalls
	calls endedCalls
	// searching holds a token while a step of a search reads, so that searches take one connection between them.
	searching chan struct{}
	// watermark is a position up to which no call can still appear.
	watermark atomic.Int64

	mu sync.Mutex
	// running holds, for each call that this process has begun, a channel that is closed at its end.
	running map[tool.ExecutionID]chan struct{}
	// unsaved holds results that could not be written, until they can.
	unsaved map[tool.ExecutionID]*ending
	// undiscarded holds replays whose open rows could not be removed, until they can.
	undiscarded map[tool.ExecutionID]bool
	// recovered is what TakeRecovered gives next.
	recovered map[tool.Status]int
}

// New makes the ledger.
func New(db *sqldb.DB, claims *claims.Claims, now func() time.Time, log *slog.Logger, announce func(*sqldb.Tx, *pb.Call) error, refunds ...Refund) *Journal {
	return &Journal{
		db: db, claims: claims, now: now, log: log, announce: announce, refunds: refunds, recovered: map[tool.Status]int{}, searching: make(chan struct{}, 1),
		running: map[tool.ExecutionID]chan struct{}{}, unsaved: map[tool.ExecutionID]*ending{}, undiscarded: map[tool.ExecutionID]bool{},
	}
}
