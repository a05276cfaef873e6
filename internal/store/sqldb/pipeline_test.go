package sqldb

import (
	"context"
	"io"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestOnlyTheServersOwnErrorRulesOutACommit(t *testing.T) {
	for _, c := range []struct {
		err  error
		want bool
	}{
		{&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "23505"}, true},
		{&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "40P01"}, true},
		{pgx.ErrTxCommitRollback, true},
		{&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "40003"}, false},
		{&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "08P01"}, false},
		{&pgconn.PgError{SeverityUnlocalized: "FATAL", Code: "57P01"}, false},
		{io.ErrUnexpectedEOF, false},
		{context.DeadlineExceeded, false},
	} {
		if got := rolledBack(fault(c.err)); got != c.want {
			t.Errorf("%v: rolled back is %t", c.err, got)
		}
	}
}
