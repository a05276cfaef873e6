package journal

import (
	"context"
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/crashpoint"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// An Intent is what the journal holds of a call that has not ended. It is ended by exactly one of End and Discard.
type Intent struct {
	journal *Journal
	id      tool.ExecutionID
	state   state
	// spend and owner are set by Begin.
	spend Spend
	owner string
	// read is the claim of a keyed read that spends nothing else.
	read *claims.Wish
	// awaitable says that Await waits for the call in memory.
	awaitable, yielded bool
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
	// Harmless says that the call only reads, and that its caller waits for it.
	Harmless bool
	// Claims is nil for a call that makes none.
	Claims  *claims.Wish
	Budgets []tool.Budget
	// Charges take what the call spends in other ledgers, in order. Each has a Refund to undo it.
	Charges []func(*sqldb.Tx) error
}

// Arrive returns the intent of a call of which nothing is written yet.
func (j *Journal) Arrive(id tool.ExecutionID) *Intent { return &Intent{journal: j, id: id} }

// Accept records calls that have not started, so that each gets a result even after a crash.
func (j *Journal) Accept(ctx context.Context, intents []*Intent, records []Record) error {
	rows := make([]row, len(records))
	for i, r := range records {
		var err error
		if rows[i], err = rowOf(r.Value()); err != nil {
			return err
		}
		intents[i].state = accepted
	}
	return j.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		owner := j.db.Owner(tx)
		for _, r := range rows {
			r.owner = owner
			r.put(tx)
		}
		return nil
	})
}

// Begin takes what the call spends and records that it is about to start, all or nothing. When it
// returns nil for a call that may write, the record is on disk. That does not mean that the tool
// ran: a crash may come first. A read that spends nothing is not written, and record is not called.
//
// It refuses with claims.ErrOvertaken, ErrBudgetSpent, ErrTakenOver or a charge's error, and may then be called again.
func (in *Intent) Begin(ctx context.Context, spend Spend, record func() Record) error {
	switch free := len(spend.Budgets) == 0 && len(spend.Charges) == 0; {
	case free && spend.Claims == nil:
		return nil
	case free && spend.Harmless && !in.journal.db.Shared() && !in.journal.db.Failing():
		in.enter()
		err := in.journal.claims.TakeForRead(spend.Claims)
		if err == nil {
			in.read = spend.Claims
		}
		return err
	}
	r, err := rowOf(record().Value())
	if err != nil {
		return err
	}
	r.mayWrite, r.first = spend.MayWrite, in.state == unwritten
	in.enter()
	crashpoint.Reach(crashpoint.BeforeIntent)
	in.owner, err = in.journal.open(ctx, spend, r)
	crashpoint.Reach(crashpoint.AfterIntent)
	if err == nil && !in.Owned() {
		err = sqldb.ErrNoLease
	}
	if err == nil {
		in.state, in.spend = begun, spend
	} else if errors.Is(err, sqldb.ErrUnavailable) {
		in.state, in.spend = doubtful, spend
	}
	return err
}

// open writes a call's open row and takes its spend, in one transaction. It returns the row's owner.
func (j *Journal) open(ctx context.Context, spend Spend, r row) (owner string, err error) {
	durability := sqldb.Committed
	if spend.MayWrite {
		durability = sqldb.Synced
	}
	err = j.db.Write(ctx, durability, func(tx *sqldb.Tx) error {
		r.owner = j.db.Owner(tx)
		if spend.Claims != nil {
			if err := j.claims.Take(tx, spend.Claims, r.owner); err != nil {
				return err
			}
		}
		j.takeBudgets(tx, r.call.GetSessionId(), spend.Budgets)
		for _, charge := range spend.Charges {
			if err := charge(tx); err != nil {
				return err
			}
		}
		r.put(tx)
		return nil
	})
	return r.owner, err
}

// Yield records that the call's caller is told RUNNING, so that its result can be had later. started says that
// it has reached its tool. Nothing but Owned may be called meanwhile.
func (in *Intent) Yield(ctx context.Context, call effect.Call, started bool, record Record) error {
	r, err := rowOf(record.Value())
	if err != nil {
		return err
	}
	j, open := in.journal, in.state >= doubtful
	in.enter()
	in.state = max(in.state, accepted)
	err = j.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		r.owner = j.db.Owner(tx)
		if !open {
			r.put(tx)
		}
		j.claims.Yield(tx, call, started, r.owner)
		return nil
	})
	in.yielded = err == nil
	return err
}

// Yielded reports whether Yield has succeeded.
func (in *Intent) Yielded() bool { return in.yielded }

// InDoubt reports whether Begin met a fault.
func (in *Intent) InDoubt() bool { return in.state == doubtful }

// Owned reports whether no peer can have closed a call that has begun.
func (in *Intent) Owned() bool { return in.journal.db.StillOwns(in.owner) }

// Outcome is how a call ended.
type Outcome struct {
	Record Record
	// Whole is the output, where the result holds only a part of it.
	Whole secret.Redacted[string]
	// State is what is known of its effect.
	State effect.State
	// HasChildren says that other records name the call as their parent.
	HasChildren bool
	// Vouches says that the values in the output may be sent to.
	Vouches bool
	// Unfinished says that it is a script which has not come to its end.
	Unfinished bool
}

// End records the call's outcome. A call that never reached its tool gives back what it spent. Any other keeps
// it. So does a read whose Begin is in doubt: if it did take the key, a twin may be waiting for this result.
//
// If the write fails for a call with an open row, the journal keeps the outcome in memory, answers
// for it, and writes it when it can. It refuses with ErrTakenOver.
func (in *Intent) End(ctx context.Context, o Outcome) error {
	defer in.leave()
	r, err := rowOf(o.Record.Value())
	if err != nil {
		return err
	}
	r.vouches, r.first = o.Vouches, in.state == unwritten
	e := &ending{row: r, whole: o.Whole.Value()}
	status := r.call.GetResult().GetStatus()
	switch unrun := status == tool.Refused || status == tool.Skipped || status == tool.ApprovalRequired; {
	case in.read != nil && unrun:
		defer in.journal.claims.DropRead(in.read)
	case in.read != nil:
		e.read = in.read
		defer in.journal.claims.EndRead(in.read)
	case in.state < doubtful && !in.yielded:
	case unrun:
		e.refund = true
	case in.spend.Claims != nil || in.yielded:
		e.claims = &claims.End{State: o.State, Wish: in.spend.Claims, Unfinished: o.Unfinished, Unheard: in.yielded || o.State == effect.TookEffect && status != tool.OK}
	}
	if in.state == begun {
		e.budgets = in.spend.Budgets // A budget does not say who spent it, so in doubt it is not refunded.
	}
	crashpoint.Reach(crashpoint.BeforeResult)
	err = in.journal.save(ctx, e, in.durability(o))
	crashpoint.Reach(crashpoint.AfterResult)
	if in.state != unwritten && errors.Is(err, sqldb.ErrUnavailable) {
		in.journal.keep(e)
	}
	return err
}

// durability lets a record be written after its caller has been answered only if nothing rests on
// it. A crash can then lose it, but every later read finds it.
func (in *Intent) durability(o Outcome) sqldb.Durability {
	call := o.Record.Value()
	related := o.HasChildren || call.GetResult().GetParentExecutionId() != ""
	if in.state != unwritten || related || call.GetIdempotencyKey() != "" && in.read == nil {
		return sqldb.Committed
	}
	return sqldb.Deferred
}

// Discard ends a call that has not begun and turned out to be a replay. It gets no record.
func (in *Intent) Discard(ctx context.Context) {
	defer in.leave()
	if in.state != unwritten {
		_ = in.journal.discard(ctx, in.id) // The journal tries again.
	}
}

// enter makes Await wait for the call in memory, from before its claims can be seen.
func (in *Intent) enter() {
	if in.awaitable {
		return
	}
	in.awaitable = true
	in.journal.mu.Lock()
	defer in.journal.mu.Unlock()
	in.journal.running[in.id] = make(chan struct{})
}

func (in *Intent) leave() {
	if !in.awaitable {
		return
	}
	in.journal.mu.Lock()
	defer in.journal.mu.Unlock()
	close(in.journal.running[in.id])
	delete(in.journal.running, in.id)
}
