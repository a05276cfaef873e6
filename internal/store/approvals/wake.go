package approvals

import (
	"context"
	"maps"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type waiter struct {
	*approval.Question
	woken chan struct{}
}

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// Await returns a channel that gets a value whenever the answer to the question may have changed,
// until stop is called. A decision on another call does not count, unless its grant covers this one.
func (a *Approvals) Await(q *approval.Question) (woken <-chan struct{}, stop func()) {
	w := &waiter{q, make(chan struct{}, 1)}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiters[q.Session] == nil {
		a.waiters[q.Session] = map[*waiter]bool{}
	}
	a.waiters[q.Session][w] = true
	return w.woken, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.waiters[q.Session], w)
		if len(a.waiters[q.Session]) == 0 {
			delete(a.waiters, q.Session)
		}
	}
}

// Wait returns when the question has another answer than the pending escalation, or ctx ends. It gives that escalation
// if it has ended with no grant. It reports pending if it has given up because one of the channels was closed.
func (a *Approvals) Wait(ctx context.Context, q *approval.Question, id string, over, stopping <-chan struct{}) (ended *tool.Escalation, pending bool) {
	woken, stop := a.Await(q)
	defer stop()
	for {
		switch now, err := a.Standing(ctx, q); {
		case err != nil:
		case now.Grant != nil:
			return nil, false
		case now.Escalation == nil || now.Escalation.ID != id || now.Denied():
			ended, _ = a.Escalation(ctx, id, false) // Without it, the call is only decided again.
			return ended, false
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return nil, false
		case <-over:
			return nil, true
		case <-stopping:
			return nil, true
		}
	}
}

// HasOpen reports, from memory, whether the session has an escalation that is pending or denied. It lags a moment
// behind a peer that opens one.
func (a *Approvals) HasOpen(session string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open[session]) > 0
}

func (a *Approvals) forgetExpired(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.forgot) < time.Minute {
		return
	}
	a.forgot = now
	maps.DeleteFunc(a.open, func(_ string, open map[string]time.Time) bool {
		maps.DeleteFunc(open, func(_ string, expires time.Time) bool { return expires.Before(now) })
		return len(open) == 0
	})
}

// A changedRow is an escalation that has been opened or has ended.
type changedRow struct {
	id, session, digest string
	state               tool.EscalationState
	expires             time.Time
}

// Wake reads the changes since it last ran, and tells the watchers and the calls that they concern.
// Where it cannot read them it tells all, and the next Wake reads them.
func (a *Approvals) Wake(ctx context.Context) {
	a.waking.Lock()
	defer a.waking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	last, rows, given, err := a.changesSince(a.db.Reader(ctx), a.woken)
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.changed)
	a.changed = make(chan struct{})
	if err != nil {
		a.wakeAll(func(*waiter) bool { return true })
		return
	}
	a.woken = last
	for _, row := range rows {
		a.note(row)
	}
	for _, g := range given {
		a.wakeAll(func(w *waiter) bool { return w.CoveredBy(g) })
	}
}

func (a *Approvals) wakeAll(concerned func(*waiter) bool) {
	for _, same := range a.waiters {
		for w := range same {
			if concerned(w) {
				w.wake()
			}
		}
	}
}

func (a *Approvals) note(row changedRow) {
	if a.open[row.session] == nil {
		a.open[row.session] = map[string]time.Time{}
	}
	a.open[row.session][row.id] = row.expires
	if row.state != tool.Pending && row.state != tool.Denied {
		delete(a.open[row.session], row.id)
	}
	if len(a.open[row.session]) == 0 {
		delete(a.open, row.session)
	}
	for w := range a.waiters[row.session] {
		if row.state != tool.Pending && (w.Digest.Now == row.digest || w.Digest.Old == row.digest) {
			w.wake()
		}
	}
}

// changesSince also gives the new grants that may cover other calls than their own. Since a negative
// change, it gives only what is pending or denied.
func (a *Approvals) changesSince(r sqldb.Reader, since int64) (last int64, rows []changedRow, given []*tool.Grant, err error) {
	if err := r.One(`SELECT last FROM changes`, nil, &last); err != nil || last == since {
		return last, nil, nil, err
	}
	const columns = `SELECT id, session, digest, state, expires FROM escalations WHERE `
	query, args := columns+`opened > ? AND settled + 0 = 0 UNION ALL `+columns+`settled > ?`, []any{since, since}
	if since < 0 {
		query, args, since = columns+`state IN (`+pending+`, `+denied+`) AND expires > ?`, []any{a.now()}, last
	}
	var row changedRow
	err = r.Each(query, args, []any{&row.id, &row.session, &row.digest, &row.state, &row.expires}, func() error {
		rows = append(rows, row)
		return nil
	})
	if err != nil {
		return last, nil, nil, err
	}
	err = grants(r, `WHERE escalation IN (SELECT id FROM escalations WHERE settled > ?) AND (exact = 0 OR scope = `+always+`)`, []any{since},
		func(_ int64, g *tool.Grant) bool { given = append(given, g); return true })
	return last, rows, given, err
}
