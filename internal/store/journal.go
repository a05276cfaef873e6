package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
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

// A Record is a call as the journal keeps it. It must already be redacted.
type Record struct {
	Call *pb.Call
	// Key is the idempotency key that the call holds once it has begun.
	Key tool.Key
	// Whole is the output, where the result holds only a part of it.
	Whole string
	// Open says that the call may have an open row, from Accept or Begin.
	Open bool
	// Refund, if set, gives back what Begin spent, since the call never reached its tool.
	Refund *Spend
}

func (r *Record) id() tool.ExecutionID { return tool.ExecutionID(r.Call.GetResult().GetExecutionId()) }

// put writes the call's row, unless that is closed. It returns false then.
func put(c conn, r *Record, record []byte, owner string, mayWrite bool) (bool, error) {
	result := r.Call.GetResult()
	n, err := c.exec(`INSERT INTO calls (id, session, parent, tool, status, created, owner, may_write, key, position, record)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET tool = excluded.tool, status = excluded.status, owner = excluded.owner, may_write = excluded.may_write,
			key = excluded.key, position = excluded.position, record = excluded.record WHERE calls.status = 0`,
		result.GetExecutionId(), column(r.Call.GetSessionId()), result.GetParentExecutionId(), result.GetTool(),
		int64(result.GetStatus()), r.Call.GetCreateTime().AsTime().UnixMicro(), owner, flag(mayWrite),
		column(r.Key.Name), r.Key.Position, record)
	return n > 0, err
}

func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// Accept records calls that have not started, so that each gets a result even after a crash.
func (s *Store) Accept(ctx context.Context, records []*Record) error {
	return s.db.write(ctx, committed, func(c conn) error {
		owner, err := s.holdLease(c)
		if err != nil {
			return err
		}
		for _, r := range records {
			record, err := proto.Marshal(r.Call)
			if err == nil {
				_, err = put(c, r, record, owner, false)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Discard removes an accepted call that turned out to be a replay. If that fails, the store does it
// when it can.
func (s *Store) Discard(ctx context.Context, id tool.ExecutionID) error {
	err := s.db.write(ctx, committed, func(c conn) error {
		return c.do(`DELETE FROM calls WHERE id = ? AND status = 0`, string(id))
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.undiscarded, id)
	} else if len(s.undiscarded) < maxUnsaved {
		s.undiscarded[id] = true
	}
	return err
}

// Begin spends what the call needs and records that it is about to start, all or nothing. When it
// returns nil for a call that may write, the record is on disk. That does not mean that the tool
// ran: a crash may come first. Finish must follow, whatever Begin returns.
//
// It refuses with ErrKeyTaken, ErrKeyReused, ErrKeyClosed, ErrGrantGone or a *BudgetError.
func (s *Store) Begin(ctx context.Context, r *Record, spend *Spend, mayWrite bool) error {
	record, err := proto.Marshal(r.Call)
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.running[r.id()] == nil {
		s.running[r.id()] = &begun{done: make(chan struct{})}
	}
	mine := s.running[r.id()]
	s.mu.Unlock()
	d := committed
	if mayWrite {
		d = synced
	}
	var owner string
	err = s.db.write(ctx, d, func(c conn) (err error) {
		if owner, err = s.holdLease(c); err != nil {
			return err
		}
		if err := s.spend(c, r.id(), spend); err != nil {
			return err
		}
		open, err := put(c, r, record, owner, mayWrite)
		if err == nil && !open {
			return ErrTakenOver
		}
		return err
	})
	s.mu.Lock()
	mine.owner = owner
	s.mu.Unlock()
	if err == nil && !s.Owns(r.id()) {
		return errNoLease
	}
	return err
}

// Finish commits a call's result. If that fails for an open call, the store keeps the result in
// memory, answers for it, and writes it when it can.
func (s *Store) Finish(ctx context.Context, r *Record) error {
	err := s.finish(ctx, r, committed)
	s.mu.Lock()
	began := len(r.Call.GetDispatches()) > 0
	if err != nil && !Refused(err) && r.Open && (began || len(s.unsaved) < maxUnsaved) {
		if !began {
			r.Call.Arguments, r.Call.RawArguments, r.Call.Abridged = "", "", true
		}
		s.unsaved[r.id()] = r
	}
	s.mu.Unlock()
	s.Leave(r.id())
	return err
}

// Leave stands in for Finish after a Begin that was refused, where the call gets no record.
func (s *Store) Leave(id tool.ExecutionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if call := s.running[id]; call != nil {
		close(call.done)
		delete(s.running, id)
	}
}

// FinishLater is Finish for a call that was never accepted or begun. It may return before the
// record is written, so a crash can lose it, but every later read finds it.
func (s *Store) FinishLater(ctx context.Context, r *Record) error {
	return s.finish(ctx, r, deferred)
}

func (s *Store) finish(ctx context.Context, r *Record, d durability) error {
	record, err := proto.Marshal(r.Call)
	if err != nil {
		return err
	}
	if len(record) > maxDeferredBytes || r.Whole != "" {
		d = committed
	}
	return s.db.write(ctx, d, func(c conn) error { return s.close(c, r, record) })
}

func (s *Store) close(c conn, r *Record, record []byte) error {
	row := *r
	if r.Refund != nil {
		row.Key = tool.Key{}
	}
	if open, err := put(c, &row, record, "", false); err != nil {
		return err
	} else if !open {
		return refusal{ErrTakenOver}
	}
	if r.Refund != nil {
		if err := s.refund(c, r.id(), r.Refund); err != nil {
			return err
		}
	}
	if r.Whole == "" {
		return nil
	}
	return c.do(`INSERT INTO outputs (id, session, created, data) VALUES (?, ?, ?, ?)`,
		string(r.id()), column(r.Call.GetSessionId()), s.Now().UnixMicro(), []byte(r.Whole))
}

func (s *Store) saveUnsaved(ctx context.Context) error {
	s.mu.Lock()
	records, replays := slices.Collect(maps.Values(s.unsaved)), slices.Collect(maps.Keys(s.undiscarded))
	s.mu.Unlock()
	var errs []error
	for _, r := range records {
		if err := s.finish(ctx, r, committed); err != nil && !Refused(err) {
			if errs = append(errs, err); len(errs) == 3 {
				break
			}
			continue
		}
		s.mu.Lock()
		delete(s.unsaved, r.id())
		s.mu.Unlock()
	}
	for _, id := range replays {
		if err := s.Discard(ctx, id); err != nil {
			return errors.Join(append(errs, err)...)
		}
	}
	return errors.Join(errs...)
}
