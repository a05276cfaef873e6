package journal

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// ErrTakenOver means that the call was closed by another sidecar, whose result stands.
var ErrTakenOver = errors.New("another sidecar has closed this call")

const (
	// maxDeferredBytes keeps large records out of the queue of deferred writes, to bound its memory.
	maxDeferredBytes = 64 << 10
	// maxUnsaved bounds the calls that never started which wait for the store to return. Any more stay
	// open until this sidecar has ended.
	maxUnsaved = 1000
)

// A row is a call as the table holds it.
type row struct {
	call *pb.Call
	// record is call, encoded.
	record []byte
	// owner and mayWrite are set while the call is open.
	owner    string
	mayWrite bool
	vouches  bool
	// first says that the call has no row yet.
	first bool
}

func rowOf(call *pb.Call) (row, error) {
	record, err := proto.Marshal(call)
	return row{call: call, record: record}, err
}

const (
	insertCall = `INSERT INTO calls (id, session, principal, parent, tool, status, created, owner, may_write, record, vouches, shadowed, bad_exit)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	upsertCall = insertCall + `
		ON CONFLICT (id) DO UPDATE SET tool = excluded.tool, status = excluded.status, owner = excluded.owner, may_write = excluded.may_write,
			record = excluded.record, vouches = excluded.vouches, shadowed = excluded.shadowed, bad_exit = excluded.bad_exit WHERE calls.` + isOpen
)

// put writes the row, or fails the transaction with ErrTakenOver if the call has ended.
func (r row) put(tx *sqldb.Tx) {
	result := r.call.GetResult()
	query, refusal := upsertCall, ErrTakenOver
	if r.first {
		query, refusal = insertCall, nil
	}
	tx.Must(refusal, query,
		result.GetExecutionId(), r.call.GetSessionId(), r.call.GetPrincipal(), result.GetParentExecutionId(), result.GetTool(), result.GetStatus(),
		r.call.GetCreateTime().AsTime(), r.owner, r.mayWrite, r.record, r.vouches, len(r.call.GetShadowDecisions()) > 0, wire.CommandOf(result).Failed())
}

// An ending is all that is written when a call ends.
type ending struct {
	row
	// whole is the output, where the result holds only a part of it.
	whole string
	// claims is nil for a call that has none, or gives them back.
	claims *claims.End
	// read is the claim of a keyed read that has no row yet.
	read *claims.Wish
	// With refund the call gives back the budgets, and whatever it took in other ledgers.
	refund  bool
	budgets []tool.Budget
}

func (j *Journal) save(ctx context.Context, e *ending, d sqldb.Durability) error {
	if len(e.record) > maxDeferredBytes || e.whole != "" {
		d = sqldb.Committed
	}
	return j.db.Write(ctx, d, func(tx *sqldb.Tx) error { return j.end(tx, e) })
}

func (j *Journal) end(tx *sqldb.Tx, e *ending) error {
	id := tool.IDOf(e.call)
	e.put(tx)
	if e.whole != "" {
		tx.Do(`INSERT INTO outputs (id, session, created, data) VALUES (?, ?, ?, ?)`, id, e.call.GetSessionId(), j.now(), []byte(e.whole))
	}
	if e.refund { // In the order of Begin, so that the two cannot deadlock.
		claims.Refund(tx, id)
		j.refundBudgets(tx, e.call.GetSessionId(), e.budgets)
		return j.refundOthers(tx, e.call)
	}
	if e.read != nil {
		j.claims.WriteRead(tx, e.read)
	}
	if e.claims == nil {
		return nil
	}
	j.claims.End(tx, id, *e.claims)
	if e.claims.State != effect.Unknown {
		return nil
	}
	return j.announce(tx, e.call)
}

func (j *Journal) refundOthers(tx *sqldb.Tx, call *pb.Call) error {
	for _, refund := range j.refunds {
		if err := refund(tx, call); err != nil {
			return err
		}
	}
	return nil
}

// keep holds an ending that could not be written in memory, and answers for it until it can.
func (j *Journal) keep(e *ending) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(e.call.GetDispatches()) == 0 {
		if len(j.unsaved) >= maxUnsaved {
			return
		}
		e.call = proto.CloneOf(e.call)
		e.call.Arguments, e.call.RawArguments, e.call.Abridged = "", "", true
		e.record, _ = proto.Marshal(e.call) // It has been encoded before.
	}
	j.unsaved[tool.IDOf(e.call)] = e
	j.claims.SetUnsaved(tool.IDOf(e.call), true)
}

// discard removes an open row. If that fails, SaveUnsaved does it later.
func (j *Journal) discard(ctx context.Context, id tool.ExecutionID) error {
	err := j.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		tx.Do(`DELETE FROM calls WHERE id = ? AND `+isOpen, id)
		return nil
	})
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		delete(j.undiscarded, id)
	} else if len(j.undiscarded) < maxUnsaved {
		j.undiscarded[id] = true
	}
	return err
}

// SaveUnsaved writes what could not be written earlier.
func (j *Journal) SaveUnsaved(ctx context.Context) error {
	j.mu.Lock()
	endings, replays := slices.Collect(maps.Values(j.unsaved)), slices.Collect(maps.Keys(j.undiscarded))
	j.mu.Unlock()
	var errs []error
	for _, e := range endings {
		if err := j.save(ctx, e, sqldb.Committed); errors.Is(err, sqldb.ErrUnavailable) {
			if errs = append(errs, err); len(errs) == 3 {
				break
			}
			continue
		}
		j.mu.Lock()
		delete(j.unsaved, tool.IDOf(e.call))
		j.claims.SetUnsaved(tool.IDOf(e.call), false)
		j.mu.Unlock()
	}
	for _, id := range replays {
		if err := j.discard(ctx, id); err != nil {
			return errors.Join(append(errs, err)...)
		}
	}
	return errors.Join(errs...)
}
