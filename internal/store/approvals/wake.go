package approvals

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type waiter struct {
	Question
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
func (a *Approvals) Await(q Question) (woken <-chan struct{}, stop func()) {
	w := &waiter{q, make(chan struct{}, 1)}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiters[q.Digest] == nil {
		a.waiters[q.Digest] = map[*waiter]bool{}
	}
	a.waiters[q.Digest][w] = true
	return w.woken, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.waiters[q.Digest], w)
		if len(a.waiters[q.Digest]) == 0 {
			delete(a.waiters, q.Digest)
		}
	}
}

// HasPending reports, from memory, whether an escalation of the session waits. It lags a moment behind a peer.
func (a *Approvals) HasPending(session string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.waiting[session]) > 0
}

// A changedRow is an escalation that has been opened or settled.
type changedRow struct {
	id, session, digest string
	settled             int64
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
		a.wakeAll(func(w *waiter) bool { return w.Covers(g) })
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
	if row.settled == 0 {
		if a.waiting[row.session] == nil {
			a.waiting[row.session] = map[string]bool{}
		}
		a.waiting[row.session][row.id] = true
		return
	}
	delete(a.waiting[row.session], row.id)
	if len(a.waiting[row.session]) == 0 {
		delete(a.waiting, row.session)
	}
	for w := range a.waiters[row.digest] {
		if w.Session == row.session {
			w.wake()
		}
	}
}

// changesSince also gives the new grants that may cover other calls than their own. Since a negative
// change, it gives only what is pending.
func (a *Approvals) changesSince(c sqldb.Conn, since int64) (last int64, rows []changedRow, given []*tool.Grant, err error) {
	if err := c.One(`SELECT last FROM changes`, nil, &last); err != nil || last == since {
		return last, nil, nil, err
	}
	const columns = `SELECT id, session, digest, settled FROM escalations WHERE `
	query, args := columns+`opened > ? AND settled + 0 = 0 UNION ALL `+columns+`settled > ?`, []any{since, since}
	if since < 0 {
		query, args, since = columns+`state = `+pending, nil, last
	}
	var row changedRow
	err = c.Each(query, args, []any{&row.id, &row.session, &row.digest, &row.settled}, func() error {
		row.session = sqldb.UnescapeNUL(row.session)
		rows = append(rows, row)
		return nil
	})
	if err != nil {
		return last, nil, nil, err
	}
	err = grants(c, `WHERE escalation IN (SELECT id FROM escalations WHERE settled > ?) AND (exact = 0 OR scope = `+always+`)`, []any{since},
		func(_ int64, g *tool.Grant) bool { given = append(given, g); return true })
	return last, rows, given, err
}
