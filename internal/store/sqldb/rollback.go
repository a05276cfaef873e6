package sqldb

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync/atomic"
)

// A rollbackWatch notices that PostgreSQL has lost writes which it had confirmed, as after a restore
// from a backup or a failover to a replica that lagged.
//
// Each sidecar counts its synced writes in the database, in memory and in a file of its state folder. A
// database that has fewer has lost some. The count is split into slots, so that no write waits for another's row.
// A sidecar with a new state folder knows of no earlier write, and learns of a loss only from its peers.
type rollbackWatch struct {
	db  *postgres
	log *slog.Logger
	// file names this sidecar, and holds the sum of its slots.
	file    *markFile
	slots   [postgresConns]atomic.Int64
	free    chan int
	damaged atomic.Bool
}

const (
	countedWrites = `(SELECT COALESCE(SUM(count), 0) FROM sync_counts WHERE sidecar = ?)`
	setCount      = `INSERT INTO sync_counts (sidecar, slot, count) VALUES (?, ?, ?)
		ON CONFLICT (sidecar, slot) DO UPDATE SET count = GREATEST(sync_counts.count, excluded.count)`
)

func watchForRollback(ctx context.Context, db *postgres, path string, log *slog.Logger) (*rollbackWatch, error) {
	file, name, marked, err := openMarkFile(path)
	if err != nil {
		return nil, err
	}
	file.name = name
	if name == "" {
		file.name = rand.Text()[:16]
	}
	w := &rollbackWatch{db: db, log: log, file: file, free: make(chan int, postgresConns)}
	for slot := range w.slots {
		w.free <- slot
	}
	var slot, count int64
	err = db.Reader(ctx).Each(`SELECT slot, count FROM sync_counts WHERE sidecar = ?`, []any{file.name}, []any{&slot, &count}, func() error {
		w.slots[slot%postgresConns].Add(count)
		return nil
	})
	w.slots[0].Add(max(marked-w.confirmed(), 0))
	if err == nil {
		err = w.look(ctx, db.Reader(ctx))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return w, nil
}

func (w *rollbackWatch) confirmed() (sum int64) {
	for i := range w.slots {
		sum += w.slots[i].Load()
	}
	return sum
}

// write runs a synced write and counts it. It refuses with ErrDamaged if it is the first to meet a loss.
func (w *rollbackWatch) write(ctx context.Context, op func(*Tx) error) error {
	var slot int
	select {
	case slot = <-w.free:
		defer func() { w.free <- slot }()
	case <-ctx.Done():
		return fault(ctx.Err())
	}
	err := w.db.transact(ctx, func(tx *Tx) error {
		tx.Must(fault(ErrDamaged), `SELECT 1 WHERE `+countedWrites+` >= ?`, w.file.name, w.confirmed())
		err := op(tx)
		tx.Do(setCount, w.file.name, slot, w.slots[slot].Load()+1)
		return err
	})
	if errors.Is(err, ErrDamaged) {
		return errors.Join(err, w.noteLoss(ctx))
	}
	if err == nil {
		w.slots[slot].Add(1)
		w.file.write(w.confirmed())
	}
	return err
}

// look compares the counts, and learns what peers have found and what the operator has accepted.
func (w *rollbackWatch) look(ctx context.Context, r Reader) error {
	var lost, damaged bool
	if err := r.One(`SELECT `+countedWrites+` < ?, damaged FROM syncs`, []any{w.file.name, w.confirmed()}, &lost, &damaged); err != nil {
		return err
	}
	if lost {
		return w.noteLoss(ctx)
	}
	w.damaged.Store(damaged)
	return nil
}

// noteLoss tells the peers, and raises the counts again, so that the next loss is noticed too.
func (w *rollbackWatch) noteLoss(ctx context.Context) error {
	if !w.damaged.Swap(true) {
		w.log.Error(lossWarning)
	}
	return w.db.transact(ctx, func(tx *Tx) error {
		tx.Do(`UPDATE syncs SET damaged = 1`)
		for slot := range w.slots {
			tx.Do(setCount, w.file.name, slot, w.slots[slot].Load())
		}
		return nil
	})
}

func (p *postgres) Damaged() bool { return p.rollbacks.damaged.Load() }

func (p *postgres) AcceptLoss(ctx context.Context) error {
	err := p.Write(ctx, Synced, func(tx *Tx) error {
		tx.Do(`UPDATE syncs SET damaged = 0`)
		return nil
	})
	if err == nil {
		p.rollbacks.damaged.Store(false)
	}
	return err
}
