package approvals

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// change runs one change to escalations or grants at a time, and wakes those who wait for one.
func (a *Approvals) change(ctx context.Context, op func(sqldb.Conn) error) error {
	var before, after int64
	err := a.db.Write(ctx, sqldb.Synced, func(c sqldb.Conn) error {
		if err := c.One(`UPDATE changes SET last = last RETURNING last`, nil, &before); err != nil {
			return err
		}
		if err := op(c); err != nil {
			return err
		}
		if err := c.One(`SELECT last FROM changes`, nil, &after); err != nil || after == before {
			return err
		}
		return c.Notify()
	})
	if err == nil && after != before {
		a.Wake()
	}
	return err
}

// Wake tells those who wait that an escalation may have changed.
func (a *Approvals) Wake() {
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.changed)
	a.changed = make(chan struct{})
}

// Changed returns a channel that is closed at the next change to any escalation.
func (a *Approvals) Changed() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changed
}

// Watch sends the pending escalations, and then each change in order, until ctx ends or send fails.
// It holds no connection while it sends, so a slow watcher stalls nobody, and it misses nothing.
func (a *Approvals) Watch(ctx context.Context, send func(*tool.Escalation) error) error {
	_ = a.Expire(ctx) // A journal that is full can still be read.
	var start int64
	if err := a.db.Reader(ctx).One(`SELECT last FROM changes`, nil, &start); err != nil {
		return err
	}
	for after := int64(0); ; {
		changed := a.Changed()
		var (
			batch  []*tool.Escalation
			record []byte
			opened int64
		)
		// An escalation changes twice: when it opens, and when it is settled.
		err := a.db.Reader(ctx).Each(`SELECT opened AS change, 1, record FROM escalations WHERE opened > ? AND (settled = 0 OR settled > ?)
			UNION ALL SELECT settled, 0, record FROM escalations WHERE settled > ? ORDER BY 1 LIMIT 32`,
			[]any{after, start, max(after, start)}, []any{&after, &opened, &record}, func() error {
				e, err := decodeEscalation(record)
				if opened == 1 {
					e.State, e.Decided, e.DecidedBy, e.DecisionReason, e.Scope = tool.Pending, time.Time{}, "", "", 0
				}
				batch = append(batch, e)
				return err
			})
		for _, e := range batch {
			if err == nil {
				err = send(e)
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
