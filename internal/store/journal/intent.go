package journal

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// An Intent is what the journal holds of a call that has not ended. Each call has one at a time, from
// Arrive, Accept or Begin, and its last is ended by exactly one of Commit, Abort and Discard.
type Intent struct {
	journal *Journal
	id      tool.ExecutionID
	state   state
	// spend and owner are set by Begin.
	spend Spend
	owner string
}

type state int

const (
	// unwritten has no row.
	unwritten state = iota
	// accepted has an open row, and has spent nothing.
	accepted
	// doubtful met a fault in Begin, which may have been committed all the same.
	doubtful
	// begun has an open row, and holds its spend.
	begun
)

// Spend is what a call uses up by starting.
type Spend struct {
	// MayWrite says that the tool may change something, so that the intent must be on disk first.
	MayWrite bool
	Claim    Claim
	Budgets  []tool.Budget
	// Digest is that of a Write.
	Digest string
	// KeepUntil, if set, keeps the record from being pruned before then.
	KeepUntil time.Time
	// Charges take what the call spends in other ledgers, in order. Each has a Refund to undo it.
	Charges []func(sqldb.Conn) error
}

// Arrive returns the intent of a call of which nothing is written yet.
func (j *Journal) Arrive(id tool.ExecutionID) Intent { return Intent{journal: j, id: id} }

// Accept records calls that have not started, so that each gets a result even after a crash. It
// returns their intents also with an error.
func (j *Journal) Accept(ctx context.Context, records []Record) ([]Intent, error) {
	intents := make([]Intent, len(records))
	for i, r := range records {
		intents[i] = Intent{journal: j, id: idOf(r.Value()), state: accepted}
	}
	return intents, j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) error {
		owner, err := j.db.Owner(c)
		if err != nil {
			return err
		}
		for _, r := range records {
			record, err := proto.Marshal(r.Value())
			if err != nil {
				return err
			}
			if err := (row{call: r.Value(), record: record, owner: owner}).put(c); err != nil {
				return err
			}
		}
		return nil
	})
}

// Begin takes what the call spends and records that it is about to start, all or nothing. When it
// returns nil for a call that may write, the record is on disk. That does not mean that the tool
// ran: a crash may come first. A read that spends nothing is not written, and record is not called.
//
// The intent that it returns replaces the earlier one, also with an error. It refuses with
// ErrKeyTaken, ErrKeyReused, ErrKeyClosed, ErrTakenOver, a *BudgetError or a charge's error.
func (j *Journal) Begin(ctx context.Context, earlier Intent, spend Spend, record func() Record) (Intent, error) {
	if !spend.MayWrite && spend.Claim.Key.IsZero() && len(spend.Budgets) == 0 && len(spend.Charges) == 0 {
		return earlier, nil
	}
	in := Intent{journal: j, id: earlier.id, state: begun, spend: spend}
	call := record().Value()
	encoded, err := proto.Marshal(call)
	if err != nil {
		return earlier, err
	}
	if earlier.state < doubtful {
		j.enter(in.id)
	}
	crashpoint.Reach(crashpoint.BeforeIntent)
	in.owner, err = j.open(ctx, spend, row{
		call: call, record: encoded, key: spend.Claim.Key, mayWrite: spend.MayWrite,
		digest: spend.Digest, keepUntil: max(spend.KeepUntil.UnixMicro(), 0), first: earlier.state == unwritten,
	})
	crashpoint.Reach(crashpoint.AfterIntent)
	switch {
	case err == nil && !in.Owned():
		in.state = doubtful
		return in, sqldb.ErrNoLease
	case errors.Is(err, sqldb.ErrUnavailable):
		in.state = doubtful
	case err != nil:
		if earlier.state < doubtful {
			j.leave(in.id)
		}
		return earlier, err
	}
	return in, err
}

// open writes a call's open row and takes its spend, in one transaction. It returns the row's owner.
func (j *Journal) open(ctx context.Context, spend Spend, r row) (owner string, err error) {
	durability := sqldb.Committed
	if spend.MayWrite {
		durability = sqldb.Synced
	}
	session, takeKey := r.call.GetSessionId(), j.takeKey
	op := func(c sqldb.Conn) (err error) {
		if r.owner, err = j.db.Owner(c); err != nil {
			return err
		}
		if err := takeKey(c, session, spend.Claim, idOf(r.call)); err != nil {
			return err
		}
		if err := j.takeBudgets(c, session, spend.Budgets); err != nil {
			return err
		}
		for _, charge := range spend.Charges {
			if err := charge(c); err != nil {
				return err
			}
		}
		return r.put(c)
	}
	if key := spend.Claim.Key; j.db.Shared() && !key.IsZero() && key.Position == "" {
		write := j.db.Write
		if len(spend.Budgets) == 0 && len(spend.Charges) == 0 {
			write = j.db.WriteAlong
		}
		takeKey = j.takeNewKey
		if err := write(ctx, durability, op); !errors.Is(err, errKeyKnown) {
			return r.owner, err
		}
		takeKey = j.takeKey
	}
	err = j.db.Write(ctx, durability, op)
	return r.owner, err
}

// Begun reports whether the call holds what Begin was to take.
func (in Intent) Begun() bool { return in.state == begun }

// Owned reports whether no peer can have closed a call that has begun.
func (in Intent) Owned() bool { return in.journal.db.StillOwns(in.owner) }

// Outcome is how a call ended.
type Outcome struct {
	Record Record
	// Whole is the output, where the result holds only a part of it.
	Whole secret.Redacted[string]
	// HasChildren says that other records name the call as their parent.
	HasChildren bool
	// Vouches says that the values in the output may be sent to.
	Vouches bool
}

// Commit records the outcome of a call that reached its tool. The call keeps what it spent. So
// does a read whose Begin is in doubt: if it did take the key, a twin may be waiting for this result.
//
// If the write fails for a call with an open row, the journal keeps the outcome in memory, answers
// for it, and writes it when it can. It refuses with ErrTakenOver.
func (in Intent) Commit(ctx context.Context, o Outcome) error {
	return in.end(ctx, o, false)
}

// Abort is Commit for a call that changed nothing. The call gives back what it spent.
func (in Intent) Abort(ctx context.Context, o Outcome) error {
	return in.end(ctx, o, in.state >= doubtful)
}

func (in Intent) end(ctx context.Context, o Outcome, refund bool) error {
	e := &ending{call: o.Record.Value(), whole: o.Whole.Value(), key: in.spend.Claim.Key, refund: refund, vouches: o.Vouches}
	e.unknown = e.call.GetResult().GetStatus() == tool.OutcomeUnknown && len(e.call.GetDispatches()) > 0
	e.first = in.state == unwritten
	if in.state == begun {
		e.budgets = in.spend.Budgets // A budget does not say who spent it, so in doubt it is not refunded.
	}
	crashpoint.Reach(crashpoint.BeforeResult)
	err := in.journal.save(ctx, e, in.durability(o))
	crashpoint.Reach(crashpoint.AfterResult)
	if in.state != unwritten && errors.Is(err, sqldb.ErrUnavailable) {
		in.journal.keep(e)
	}
	if in.state >= doubtful {
		in.journal.leave(in.id)
	}
	return err
}

// durability lets a record be written after its caller has been answered only if nothing rests on
// it. A crash can then lose it, but every later read finds it.
func (in Intent) durability(o Outcome) sqldb.Durability {
	call := o.Record.Value()
	related := o.HasChildren || call.GetResult().GetParentExecutionId() != ""
	if in.state != unwritten || related || call.GetIdempotencyKey() != "" {
		return sqldb.Committed
	}
	return sqldb.Deferred
}

// Discard ends a call that has not begun and turned out to be a replay. It gets no record.
func (in Intent) Discard(ctx context.Context) {
	if in.state != unwritten {
		_ = in.journal.discard(ctx, in.id) // The journal tries again.
	}
	if in.state >= doubtful {
		in.journal.leave(in.id)
	}
}

// enter makes Await wait for the call in memory, from before its key can be seen.
func (j *Journal) enter(id tool.ExecutionID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.running[id] = make(chan struct{})
}

func (j *Journal) leave(id tool.ExecutionID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	close(j.running[id])
	delete(j.running, id)
}
