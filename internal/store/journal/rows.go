package journal

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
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
	// key is the idempotency key that the call holds.
	key tool.Key
	// owner and mayWrite are set while the call is open.
	owner    string
	mayWrite bool
	// digest and keepUntil are those of the Spend. They are set once, by Begin.
	digest    string
	keepUntil int64
	vouches   bool
	// first says that the call has no row yet.
	first bool
}

func idOf(call *pb.Call) tool.ExecutionID { return tool.ExecutionID(call.GetResult().GetExecutionId()) }

const (
	insertCall = `INSERT INTO calls (id, session, parent, tool, status, created, owner, may_write, key, position, record, digest, keep_until, vouches, shadowed, bad_exit)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	upsertCall = insertCall + `
		ON CONFLICT (id) DO UPDATE SET tool = excluded.tool, status = excluded.status, owner = excluded.owner, may_write = excluded.may_write,
			key = excluded.key, position = excluded.position, record = excluded.record, vouches = excluded.vouches, shadowed = excluded.shadowed,
			bad_exit = excluded.bad_exit,
			digest = COALESCE(NULLIF(excluded.digest, ''), calls.digest), keep_until = calls.keep_until + excluded.keep_until WHERE calls.` + isOpen
)

// put writes the row, or refuses with ErrTakenOver if the call has ended.
func (r row) put(c sqldb.Conn) error {
	result := r.call.GetResult()
	query, refusal := upsertCall, ErrTakenOver
	if r.first {
		query, refusal = insertCall, nil
	}
	return c.Must(refusal, query,
		result.GetExecutionId(), sqldb.EscapeNUL(r.call.GetSessionId()), result.GetParentExecutionId(), result.GetTool(),
		int64(result.GetStatus()), r.call.GetCreateTime().AsTime().UnixMicro(), r.owner, sqldb.Flag(r.mayWrite),
		sqldb.EscapeNUL(r.key.Name), r.key.Position, r.record, r.digest, r.keepUntil, sqldb.Flag(r.vouches), sqldb.Flag(len(r.call.GetShadowDecisions()) > 0),
		sqldb.Flag(wire.CommandOf(result).Failed()))
}

// An ending is all that is written when a call ends.
type ending struct {
	call *pb.Call
	// whole is the output, where the result holds only a part of it.
	whole string
	// key and budgets are what the call may have taken. With refund it gives them back, and whatever
	// it took in other ledgers.
	key     tool.Key
	budgets []tool.Budget
	refund  bool
	// unknown says that the call itself may have acted, and nobody knows.
	unknown bool
	vouches bool
	// first says that the call has no row yet.
	first bool
}

func (j *Journal) save(ctx context.Context, e *ending, d sqldb.Durability) error {
	record, err := proto.Marshal(e.call)
	if err != nil {
		return err
	}
	if len(record) > maxDeferredBytes || e.whole != "" {
		d = sqldb.Committed
	}
	write := j.db.WriteAlong
	if e.refund || e.unknown { // These take locks in other ledgers.
		write = j.db.Write
	}
	return write(ctx, d, func(c sqldb.Conn) error { return j.end(c, e, record) })
}

func (j *Journal) end(c sqldb.Conn, e *ending, record []byte) error {
	r := row{call: e.call, record: record, vouches: e.vouches, first: e.first}
	if !e.refund {
		r.key = e.key
	}
	if err := r.put(c); err != nil {
		return err
	}
	if e.refund {
		if err := j.refund(c, e); err != nil {
			return err
		}
	}
	if e.unknown {
		if err := j.noteUnknown(c, e.call); err != nil {
			return err
		}
	}
	if e.whole == "" {
		return nil
	}
	return c.Do(`INSERT INTO outputs (id, session, created, data) VALUES (?, ?, ?, ?)`,
		string(idOf(e.call)), sqldb.EscapeNUL(e.call.GetSessionId()), j.now().UnixMicro(), []byte(e.whole))
}

// refund goes in the order of Begin, so that the two cannot deadlock.
func (j *Journal) refund(c sqldb.Conn, e *ending) error {
	if err := freeKey(c, e.call.GetSessionId(), e.key, idOf(e.call)); err != nil {
		return err
	}
	if err := refundBudgets(c, e.call.GetSessionId(), e.budgets); err != nil {
		return err
	}
	for _, refund := range j.refunds {
		if err := refund(c, e.call); err != nil {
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
	}
	j.unsaved[idOf(e.call)] = e
}

// discard removes an open row. If that fails, SaveUnsaved does it later.
func (j *Journal) discard(ctx context.Context, id tool.ExecutionID) error {
	err := j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) error {
		return c.Do(`DELETE FROM calls WHERE id = ? AND `+isOpen, string(id))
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
		delete(j.unsaved, idOf(e.call))
		j.mu.Unlock()
	}
	for _, id := range replays {
		if err := j.discard(ctx, id); err != nil {
			return errors.Join(append(errs, err)...)
		}
	}
	return errors.Join(errs...)
}
