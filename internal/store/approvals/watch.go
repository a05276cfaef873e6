package approvals

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// change runs one change to escalations or grants at a time, and wakes those who wait for one.
func (a *Approvals) change(ctx context.Context, op func(*sqldb.Tx) error) error {
	var before, after int64
	err := a.db.Write(ctx, sqldb.Synced, func(tx *sqldb.Tx) error {
		if err := tx.One(`UPDATE changes SET last = last RETURNING last`, nil, &before); err != nil {
			return err
		}
		if err := op(tx); err != nil {
			return err
		}
		if err := tx.One(`SELECT last FROM changes`, nil, &after); err != nil || after == before {
			return err
		}
		tx.Notify()
		return nil
	})
	if err == nil && after != before {
		a.Wake(context.WithoutCancel(ctx))
	}
	return err
}

// nextChange returns a channel that is closed at the next change to any escalation.
func (a *Approvals) nextChange() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changed
}

// A Place is where a watch stands.
type Place struct {
	// Start is the last change before the watch began, and After the last that it has passed.
	Start, After int64
}

// Now returns the place of a watch that begins now.
func (a *Approvals) Now(ctx context.Context) (at Place, err error) {
	_ = a.Expire(ctx) // A journal that is full can still be read.
	err = a.db.Reader(ctx).One(`SELECT last FROM changes`, nil, &at.Start)
	return at, err
}

// Watch sends the escalations that were pending at the place's start, and then each change in order,
// until ctx ends or send fails. It holds no connection while it sends, so a slow watcher stalls
// nobody, and it misses nothing.
func (a *Approvals) Watch(ctx context.Context, from Place, send func(*tool.Escalation, Place) error) error {
	for start, after := from.Start, from.After; ; {
		changed := a.nextChange()
		var (
			batch  []*tool.Escalation
			places []Place
			record []byte
			opened int64
		)
		// An escalation changes twice: when it opens, and when it ends.
		err := a.db.Reader(ctx).Each(`SELECT opened AS change, 1, record FROM escalations WHERE opened > ? AND (settled = 0 OR settled > ?)
			UNION ALL SELECT settled, 0, record FROM escalations WHERE settled > ? ORDER BY 1 LIMIT 32`,
			[]any{after, start, max(after, start)}, []any{&after, &opened, &record}, func() error {
				e, err := decodeEscalation(record)
				if opened == 1 {
					e.State, e.Decided, e.DecidedBy, e.DecisionReason, e.Scope = tool.Pending, time.Time{}, "", "", 0
					e.Patch, e.End = "", 0
				}
				batch, places = append(batch, e), append(places, Place{start, after})
				return err
			})
		for i, e := range batch {
			if err == nil {
				err = send(e, places[i])
			}
		}
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}
