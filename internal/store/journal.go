package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// ErrTakenOver means that the call was closed by another sidecar, whose result stands.
var ErrTakenOver = errors.New("another sidecar has closed this call")

const (
	// maxDeferredBytes keeps large records out of the queue of deferred writes, to bound its memory.
	maxDeferredBytes = 64 << 10
	// maxUnsaved bounds the results of calls that never started which wait for the store to return.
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
func (s *Store) put(c conn, r *Record, record []byte, mayWrite bool) (bool, error) {
	result := r.Call.GetResult()
	n, err := c.exec(`INSERT INTO calls (id, session, parent, tool, status, created, owner, may_write, key, position, record)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET tool = excluded.tool, status = excluded.status, may_write = excluded.may_write,
			key = excluded.key, position = excluded.position, record = excluded.record WHERE calls.status = 0`,
		result.GetExecutionId(), column(r.Call.GetSessionId()), result.GetParentExecutionId(), result.GetTool(),
		int64(result.GetStatus()), r.Call.GetCreateTime().AsTime().UnixMicro(), "", flag(mayWrite),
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
		for _, r := range records {
			record, err := proto.Marshal(r.Call)
			if err == nil {
				_, err = s.put(c, r, record, false)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Discard removes an accepted call that turned out to be a replay.
func (s *Store) Discard(ctx context.Context, id tool.ExecutionID) error {
	return s.db.write(ctx, deferred, func(c conn) error {
		return c.do(`DELETE FROM calls WHERE id = ? AND status = 0`, string(id))
	})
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
		s.running[r.id()] = make(chan struct{})
	}
	s.mu.Unlock()
	d := committed
	if mayWrite {
		d = synced
	}
	return s.db.write(ctx, d, func(c conn) error {
		if err := s.spend(c, r.id(), spend); err != nil {
			return err
		}
		open, err := s.put(c, r, record, mayWrite)
		if err == nil && !open {
			return ErrTakenOver
		}
		return err
	})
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
	if done := s.running[id]; done != nil {
		close(done)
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
	if open, err := s.put(c, &row, record, false); err != nil {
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
	records := slices.Collect(maps.Values(s.unsaved))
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
	return errors.Join(errs...)
}

// closeOrphans gives a result to each call whose sidecar died first.
func (s *Store) closeOrphans(ctx context.Context) error {
	var ids []string
	var id string
	err := s.db.reader(ctx).each(`SELECT id FROM calls WHERE status = 0`, nil, []any{&id}, func() error {
		ids = append(ids, id)
		return nil
	})
	for _, id := range ids {
		if err == nil {
			err = s.db.write(ctx, committed, func(c conn) error { return s.closeOrphan(c, id) })
		}
	}
	return err
}

func (s *Store) closeOrphan(c conn, id string) error {
	var (
		r        = Record{Call: &pb.Call{}}
		record   []byte
		mayWrite int64
	)
	// The update takes the row's lock.
	err := c.one(`UPDATE calls SET owner = owner WHERE id = ? AND status = 0 RETURNING record, may_write, position`,
		[]any{id}, &record, &mayWrite, &r.Key.Position)
	if Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := proto.Unmarshal(record, r.Call); err != nil {
		return err
	}
	r.Key.Name = r.Call.GetIdempotencyKey()[:len(r.Call.GetIdempotencyKey())-len(r.Key.Position)]
	result := wire.FromResult(r.Call.GetResult())
	result.Attempts = 1
	if mayWrite != 0 {
		result.Status = tool.OutcomeUnknown
		result.Error = tool.Errorf(tool.Unavailable, "sidecar_crashed", "the sidecar stopped while the call was running.")
	} else {
		skipped := tool.Skip("sidecar_crashed", "the sidecar stopped before it ended. It changed nothing; send it again.")
		result.Status, result.Error = skipped.Status, skipped.Error
		r.Refund = &Spend{Session: r.Call.GetSessionId(), Claim: Claim{Key: r.Key}, Grant: r.Call.GetGrantId()}
	}
	result.Error.Stage, result.LastCategory = "journal", result.Error.Category
	result.Text = result.Explain()
	r.Call.Result = wire.Result(result)
	if record, err = proto.Marshal(r.Call); err != nil {
		return err
	}
	return s.close(c, &r, record)
}
