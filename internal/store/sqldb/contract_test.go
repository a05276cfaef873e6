package sqldb_test

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

var errRefused = errors.New("refused")

func insert(c *sqldb.Tx, name string) error {
	c.Do(`INSERT INTO budgets (session, name, used, updated) VALUES ('', ?, 0, 0)`, name)
	return nil
}

func has(t *testing.T, db *sqldb.DB, name string) bool {
	t.Helper()
	db.Flush()
	found, err := db.Reader(t.Context()).Exists(`SELECT 1 FROM budgets WHERE name = ?`, name)
	st.Must(t, err)
	return found
}

// endings are the ways in which a write that has inserted a row can end.
var endings = map[string]struct {
	end  func(c *sqldb.Tx, name string) error
	want error
}{
	"well":      {func(*sqldb.Tx, string) error { return nil }, nil},
	"a refusal": {func(*sqldb.Tx, string) error { return errRefused }, errRefused},
	"no rows": {func(c *sqldb.Tx, _ string) error {
		return c.One(`SELECT 1 FROM budgets WHERE used = 7`, nil, new(int))
	}, sqldb.ErrNotFound},
	"a statement that finds no row": {func(c *sqldb.Tx, _ string) error {
		c.Must(errRefused, `UPDATE budgets SET used = 1 WHERE used = 7`)
		return nil
	}, errRefused},
	"a query after that": {func(c *sqldb.Tx, _ string) error {
		c.Must(errRefused, `UPDATE budgets SET used = 1 WHERE used = 7`)
		return c.One(`SELECT 1`, nil, new(int))
	}, errRefused},
	"a fault": {insert, sqldb.ErrUnavailable},
}

var contract = map[string]func(*testing.T, *sqldb.DB){
	"a write that returns any error changes nothing, and spoils no neighbour": func(t *testing.T, db *sqldb.DB) {
		var all sync.WaitGroup
		for how, c := range endings {
			for i := range 20 {
				name := fmt.Sprint(how, i)
				all.Go(func() {
					err := db.Write(t.Context(), []sqldb.Durability{sqldb.Synced, sqldb.Committed}[i%2], func(tx *sqldb.Tx) error {
						if err := insert(tx, name); err != nil {
							return err
						}
						return c.end(tx, name)
					})
					if !errors.Is(err, c.want) || has(t, db, name) != (c.want == nil) {
						t.Errorf("%s gave %v, and its row is there: %t", name, err, has(t, db, name))
					}
				})
			}
		}
		all.Wait()
	},
	"a change made by a query is undone too": func(t *testing.T, db *sqldb.DB) {
		var last int
		err := db.Write(t.Context(), sqldb.Committed, func(c *sqldb.Tx) error {
			return errors.Join(c.One(`UPDATE changes SET last = 5 RETURNING last`, nil, &last), errRefused)
		})
		st.Equal(t, "refused", errors.Is(err, errRefused), true)
		st.Must(t, db.Reader(t.Context()).One(`SELECT last FROM changes`, nil, &last))
		st.Equal(t, "last", last, 0)
	},
	"a deferred write is there after Flush, unless it failed": func(t *testing.T, db *sqldb.DB) {
		st.Must(t, db.Write(t.Context(), sqldb.Deferred, func(c *sqldb.Tx) error { return errors.Join(insert(c, "bad"), errRefused) }))
		st.Must(t, db.Write(t.Context(), sqldb.Deferred, func(c *sqldb.Tx) error { return insert(c, "a\x00b") }))
		st.Equal(t, "the rows", fmt.Sprint(has(t, db, "bad"), has(t, db, "a\x00b"), has(t, db, "a\x010b")), "false true false")
	},
	"text, truth values and times come back as they went in": func(t *testing.T, db *sqldb.DB) {
		type name string
		at := time.UnixMicro(1_700_000_000_000_001)
		st.Must(t, db.Write(t.Context(), sqldb.Committed, func(c *sqldb.Tx) error {
			c.Do(`INSERT INTO budgets (session, name, used, updated) VALUES (?, ?, ?, ?)`, "\x00", name("\x010\x00"), true, at)
			return nil
		}))
		var (
			session string
			named   name
			used    bool
			updated time.Time
		)
		st.Must(t, db.Reader(t.Context()).One(`SELECT session, name, used, updated FROM budgets`, nil, &session, &named, &used, &updated))
		st.Equal(t, "the row", fmt.Sprint(session, named, used, updated), fmt.Sprint("\x00", name("\x010\x00"), true, at))
	},
	"no rows is no fault": func(t *testing.T, db *sqldb.DB) {
		err := db.Reader(t.Context()).One(`SELECT 1 FROM budgets`, nil, new(int))
		st.Equal(t, "not found, unavailable", fmt.Sprint(errors.Is(err, sqldb.ErrNotFound), errors.Is(err, sqldb.ErrUnavailable)), "true false")
	},
}

func TestBothBackEndsKeepOneContract(t *testing.T) {
	for _, backend := range []string{"sqlite", "postgres"} {
		t.Run(backend, func(t *testing.T) {
			var server string
			if backend == "postgres" {
				server = st.Database(t)
			}
			for name, test := range contract {
				t.Run(name, func(t *testing.T) {
					o := sqldb.Options{Path: filepath.Join(t.TempDir(), "db"), Lease: time.Minute, Log: slog.New(slog.DiscardHandler)}
					if server != "" {
						st.Must(t, o.URL.UnmarshalText([]byte(st.NewSchema(t, server))))
					}
					db, err := sqldb.Open(t.Context(), o)
					st.Must(t, err)
					test(t, db)
					st.Must(t, db.Close(t.Context()))
				})
			}
		})
	}
}
