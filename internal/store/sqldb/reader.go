package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

var (
	// ErrUnavailable wraps each fault of the database. Any other error is an answer.
	ErrUnavailable = errors.New("the database failed")
	// ErrNotFound means that no such record exists, or that retention has dropped it.
	ErrNotFound = errors.New("not found")
	// ErrEnough ends Each early, without an error.
	ErrEnough = errors.New("enough rows")
)

func fault(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// A queryFunc gives the rows of a query. Its error is a fault, or the refusal of an earlier statement.
type queryFunc func(ctx context.Context, query string, args []any) (*sql.Rows, error)

// A Reader runs queries whose parameters are written "?". It takes and gives values as values.go describes.
type Reader struct {
	ctx   context.Context
	query queryFunc
	// timeout, if set, bounds each query.
	timeout time.Duration
}

// Each scans every row into dest, and then calls row.
func (r Reader) Each(query string, args, dest []any, row func() error) error {
	if r.timeout > 0 {
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(r.ctx, r.timeout)
		defer cancel()
	}
	rows, err := r.query(r.ctx, query, encode(args))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows, dest); err != nil {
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
func (r Reader) One(query string, args []any, dest ...any) error {
	found := false
	err := r.Each(query, args, dest, func() error { found = true; return ErrEnough })
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

// Exists reports whether the query gives a row. The query selects one number.
func (r Reader) Exists(query string, args ...any) (bool, error) {
	err := r.One(query, args, new(int))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Column gives the values of a query that selects one column.
func Column[T any](r Reader, query string, args ...any) (all []T, err error) {
	var value T
	err = r.Each(query, args, []any{&value}, func() error {
		all = append(all, value)
		return nil
	})
	return all, err
}
