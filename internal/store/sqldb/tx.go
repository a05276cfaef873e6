package sqldb

import (
	"context"
	"database/sql"
	"strings"
)

// A Tx is a transaction. Its statements return nothing: the first one that fails makes every later
// query fail, and the write too. So it is all the same to a caller whether a back end runs them at once
// or holds them back.
type Tx struct {
	Reader
	run func(statement)
	// shared says that other transactions run at the same time, in this sidecar and in others.
	shared bool
	// changed says that the transaction may have changed the database, and locked that it takes a lock.
	changed, locked bool
}

type statement struct {
	query string
	args  []any
	// refusal, if set, fails the transaction unless the statement finds a row.
	refusal error
}

func newTx(ctx context.Context, query queryFunc, run func(statement), shared bool) *Tx {
	tx := &Tx{run: run, shared: shared}
	tx.Reader = Reader{ctx: ctx, query: func(ctx context.Context, q string, args []any) (*sql.Rows, error) {
		tx.changed = tx.changed || !strings.HasPrefix(q, "SELECT")
		return query(ctx, q, args)
	}}
	return tx
}

// Do runs a statement.
func (tx *Tx) Do(query string, args ...any) { tx.Must(nil, query, args...) }

// Must is Do for a statement that has to find a row. If it finds none, the transaction fails with the refusal.
func (tx *Tx) Must(refusal error, query string, args ...any) {
	tx.changed = true
	tx.run(statement{query, encode(args), refusal})
}

// Lock keeps other transactions that lock the same name waiting until this one ends.
func (tx *Tx) Lock(kind, name string) {
	if tx.shared {
		tx.locked = true
		tx.Do(`SELECT pg_advisory_xact_lock(hashtextextended(?, 0))`, kind+"/"+name)
	}
}

// Notify wakes the listeners of the other sidecars when the transaction commits.
func (tx *Tx) Notify() {
	if tx.shared {
		tx.Do(`NOTIFY ` + channel)
	}
}

// A database is a handle of database/sql.
type database interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func queryOf(db database) queryFunc {
	return func(ctx context.Context, query string, args []any) (*sql.Rows, error) {
		rows, err := db.QueryContext(ctx, query, args...)
		return rows, fault(err)
	}
}

// runAtOnce runs op on a connection that is in a transaction, and holds no statement back.
func runAtOnce(ctx context.Context, db database, op func(*Tx) error) error {
	var failure error
	query := func(ctx context.Context, query string, args []any) (*sql.Rows, error) {
		if failure != nil {
			return nil, failure
		}
		return queryOf(db)(ctx, query, args)
	}
	run := func(s statement) {
		if failure != nil {
			return
		}
		result, err := db.ExecContext(ctx, s.query, s.args...)
		if err != nil {
			failure = fault(err)
		} else if n, _ := result.RowsAffected(); n == 0 { // Both drivers always know it.
			failure = s.refusal
		}
	}
	if err := op(newTx(ctx, query, run, false)); err != nil {
		return err
	}
	return failure
}
