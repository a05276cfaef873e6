package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// ErrUnavailable wraps each fault of the database.
var ErrUnavailable = errors.New("the database failed")

// durability says what a write survives once it has returned.
type durability int

const (
	// deferred returns at once. The write follows within milliseconds, and before the next settle ends.
	deferred durability = iota
	// committed survives a crash of the process.
	committed
	// synced survives a loss of power. Others may see it a moment before, and a failure may leave it made.
	synced
)

// A backend is a database that speaks the SQL of this package.
type backend interface {
	// write runs op in a transaction, perhaps more than once. An op that returns a refusal must not
	// have changed anything; after any other error its changes are undone.
	write(ctx context.Context, d durability, op func(conn) error) error
	// settle waits for the deferred writes made so far.
	settle()
	reader(ctx context.Context) conn
	// size is the number of bytes that count against the size cap.
	size(ctx context.Context) (int64, error)
	close() error
}

// A refusal is an op's answer, as opposed to a fault of the database.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refused reports whether an error is the store's answer, as opposed to a fault of the database.
func Refused(err error) bool { return errors.As(err, new(refusal)) }

func fault(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// conn runs statements whose parameters are written "?".
type conn struct {
	ctx context.Context
	db  querier
	// timeout, if set, bounds each query.
	timeout time.Duration
	// shared says that other transactions run at the same time, in this sidecar and in others.
	shared bool
}

// lock keeps other transactions that lock the same name waiting until this one ends.
func (c conn) lock(kind, session, name string) error {
	if !c.shared {
		return nil
	}
	return c.do(`SELECT pg_advisory_xact_lock(hashtextextended(?, 0))`, column(kind+"/"+session+"/"+name))
}

// exec returns the number of rows that changed.
func (c conn) exec(query string, args ...any) (int64, error) {
	result, err := c.db.ExecContext(c.ctx, query, args...)
	if err != nil {
		return 0, fault(err)
	}
	return result.RowsAffected()
}

func (c conn) do(query string, args ...any) error {
	_, err := c.exec(query, args...)
	return err
}

// errEnough ends each early, without an error.
var errEnough = errors.New("enough rows")

// each scans every row into dest, and then calls row.
func (c conn) each(query string, args, dest []any, row func() error) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, c.timeout)
		defer cancel()
	}
	rows, err := c.db.QueryContext(c.ctx, query, args...)
	if err != nil {
		return fault(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return fault(err)
		}
		if err := row(); errors.Is(err, errEnough) {
			return fault(rows.Close())
		} else if err != nil {
			return err
		}
	}
	return fault(rows.Err())
}

// one scans the first row into dest, or refuses with ErrNotFound.
func (c conn) one(query string, args []any, dest ...any) error {
	found := false
	err := c.each(query, args, dest, func() error { found = true; return errEnough })
	if err == nil && !found {
		return refusal{ErrNotFound}
	}
	return err
}
