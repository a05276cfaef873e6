package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// A pipeline is a transaction on PostgreSQL that holds statements back until one's answer is needed, and
// then sends them together. A round trip costs more than most of them do.
type pipeline struct {
	conn  *sql.Conn
	held  []statement
	begun bool
	// leased is the owner whose lease the transaction has checked.
	leased string
}

// errInDoubt is in the fault of a transaction that may have been committed.
var errInDoubt = errors.New("the commit was not confirmed")

type statement struct {
	query string
	args  []any
	// refusal, if set, fails the transaction unless the statement finds a row.
	refusal error
}

func (p *pipeline) hold(query string, args []any, refusal error) {
	p.held = append(p.held, statement{renumber(query), slices.Clone(args), refusal})
}

func (p *pipeline) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	p.hold(query, args, nil)
	p.begin()
	n, err := p.send(ctx)
	return driver.RowsAffected(n), err
}

func (p *pipeline) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	p.begin()
	if _, err := p.send(ctx); err != nil {
		return nil, err
	}
	return p.conn.QueryContext(ctx, renumber(query), args...)
}

func (p *pipeline) begin() {
	if !p.begun {
		p.held, p.begun = slices.Insert(p.held, 0, statement{query: "BEGIN"}), true
	}
}

func (p *pipeline) commit(ctx context.Context) error {
	// A lone statement is a transaction by itself.
	if p.begun || len(p.held) > 1 {
		p.begin()
		if slices.ContainsFunc(p.held, func(s statement) bool { return s.refusal != nil }) {
			if _, err := p.send(ctx); err != nil {
				return err
			}
		}
		p.hold("COMMIT", nil, nil)
	}
	_, err := p.send(ctx)
	if errors.Is(err, ErrUnavailable) && !rolledBack(err) {
		return fmt.Errorf("%w (%w)", err, errInDoubt)
	}
	return err
}

// rolledBack reports whether the server itself said that the transaction failed. Class 08 is how a
// pooler tells of a lost server, and 40003 is "statement completion unknown".
func rolledBack(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(e.SQLState(), "08") && e.SQLState() != "40003"
	}
	return errors.Is(err, pgx.ErrTxCommitRollback)
}

// send gives the number of rows of the last statement, or the first refusal.
func (p *pipeline) send(ctx context.Context) (rows int64, _ error) {
	if len(p.held) == 0 {
		return 0, nil
	}
	batch, held := new(pgx.Batch), p.held
	p.held = nil
	for _, s := range held {
		batch.Queue(s.query, s.args...)
	}
	var refusal error
	err := p.conn.Raw(func(conn any) error {
		results := conn.(*stdlib.Conn).Conn().SendBatch(ctx, batch)
		for _, s := range held {
			tag, err := results.Exec()
			if err != nil {
				break // Close has it too.
			}
			if tag.String() == "ROLLBACK" {
				refusal = fault(pgx.ErrTxCommitRollback)
			}
			rows = tag.RowsAffected()
			if rows == 0 && refusal == nil {
				refusal = s.refusal
			}
		}
		return results.Close()
	})
	if refusal != nil {
		return 0, refusalError{refusal}
	}
	return rows, fault(err)
}

// A refusalError is the refusal of a statement that was held back, which is no fault of the one that brings it to light.
type refusalError struct{ error }

func (r refusalError) Unwrap() error { return r.error }

// close undoes what was not committed. A connection on which that fails is dropped, and its transaction with it.
func (p *pipeline) close(ctx context.Context) {
	_ = p.conn.Raw(func(conn any) error {
		server := conn.(*stdlib.Conn).Conn().PgConn()
		if server.IsClosed() || server.TxStatus() != 'I' && server.Exec(ctx, "ROLLBACK").Close() != nil {
			return driver.ErrBadConn
		}
		return nil
	})
	_ = p.conn.Close() // It fails only if it was dropped.
}
