package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrUnavailable wraps each fault of the database. Any other error is an answer.
	ErrUnavailable = errors.New("the database failed")
	// ErrNotFound means that no such record exists, or that retention has dropped it.
	ErrNotFound = errors.New("not found")
)

func fault(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) || errors.As(err, new(refusalError)) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Conn runs statements whose parameters are written "?".
type Conn struct {
	ctx context.Context
	db  querier
	// timeout, if set, bounds each query.
	timeout time.Duration
	// shared says that other transactions run at the same time, in this sidecar and in others.
	shared bool
}

// Lock keeps other transactions that lock the same name waiting until this one ends.
func (c Conn) Lock(kind, session, name string) error {
	if !c.shared {
		return nil
	}
	return c.Do(`SELECT pg_advisory_xact_lock(hashtextextended(?, 0))`, LockName(kind, session, name))
}

// TryLock is a condition, for PostgreSQL alone, that takes a lock if it is free. Its parameter is a LockName.
const TryLock = `pg_try_advisory_xact_lock(hashtextextended(?, 0))`

// LockName names the lock that Lock takes.
func LockName(kind, session, name string) string { return EscapeNUL(kind + "/" + session + "/" + name) }

// Exec returns the number of rows that changed.
func (c Conn) Exec(query string, args ...any) (int64, error) {
	result, err := c.db.ExecContext(c.ctx, query, args...)
	if err != nil {
		return 0, fault(err)
	}
	return result.RowsAffected()
}

// Do is Exec without the count. In a transaction, its error may come from a later statement or from the commit.
func (c Conn) Do(query string, args ...any) error { return c.Must(nil, query, args...) }

// Must is Do for a statement that has to find a row. If it finds none, the transaction fails with the refusal.
func (c Conn) Must(refusal error, query string, args ...any) error {
	if p, ok := c.db.(*pipeline); ok {
		p.hold(query, args, refusal)
		return nil
	}
	n, err := c.Exec(query, args...)
	if err == nil && n == 0 {
		return refusal
	}
	return err
}

// ErrEnough ends Each early, without an error.
var ErrEnough = errors.New("enough rows")

// Each scans every row into dest, and then calls row.
func (c Conn) Each(query string, args, dest []any, row func() error) error {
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
		if err := row(); errors.Is(err, ErrEnough) {
			return fault(rows.Close())
		} else if err != nil {
			return err
		}
	}
	return fault(rows.Err())
}

// One scans the first row into dest, or returns ErrNotFound.
func (c Conn) One(query string, args []any, dest ...any) error {
	found := false
	err := c.Each(query, args, dest, func() error { found = true; return ErrEnough })
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

// Exists reports whether the query gives a row. The query selects one number.
func (c Conn) Exists(query string, args ...any) (bool, error) {
	err := c.One(query, args, new(int))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Notify wakes the listeners of the other sidecars when the transaction commits.
func (c Conn) Notify() error {
	if !c.shared {
		return nil
	}
	return c.Do(`NOTIFY ` + channel)
}

var (
	nulEscaper   = strings.NewReplacer("\x00", "\x010", "\x01", "\x011")
	nulUnescaper = strings.NewReplacer("\x010", "\x00", "\x011", "\x01")
)

// EscapeNUL makes a caller's text fit a TEXT column, which in PostgreSQL cannot hold a zero byte.
func EscapeNUL(s string) string { return nulEscaper.Replace(s) }

// UnescapeNUL undoes EscapeNUL.
func UnescapeNUL(s string) string { return nulUnescaper.Replace(s) }

// Flag is a truth value as an INTEGER column holds it.
func Flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
