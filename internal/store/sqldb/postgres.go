package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// PostgresDialect fills in the words that stand in braces in a migration.
var PostgresDialect = strings.NewReplacer("{serial}", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "{bytes}", "BYTEA", "{clustered}", "", "{shared}", "TRUE")

const (
	// postgresTimeout bounds each read and each transaction.
	postgresTimeout = 15 * time.Second
	postgresConns   = 8
	channel         = "toolsidecar"
)

// postgres is the backend of sidecars that share their state. A write that may wait for a lock is a
// transaction of its own, since locks taken in a shared one could deadlock.
type postgres struct {
	// later takes the deferred writes, which lock nothing.
	later     *committer
	shared    *sharedCommits
	rollbacks *rollbackWatch
	config    *pgx.ConnConfig
	db        *sql.DB
	// away holds the fault while the database does not answer, so that calls need not each wait for it.
	away atomic.Pointer[error]
}

// connector returns how to connect to the URL. The sidecar's own settings are made by
// statements, since a pooler such as PgBouncer refuses start-up parameters that it does not know.
func connector(u URL, lease time.Duration) (*pgx.ConnConfig, error) {
	config, err := u.config()
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	config.RuntimeParams["application_name"] = "toolsidecar"
	// A sidecar that is paused in a transaction must not hold its locks for longer than its lease.
	settings := fmt.Sprintf(`SET synchronous_commit = on; SET default_transaction_isolation = 'read committed';
		SET idle_in_transaction_session_timeout = %d`, lease.Milliseconds())
	config.AfterConnect = func(ctx context.Context, c *pgconn.PgConn) error { return c.Exec(ctx, settings).Close() }
	return config, nil
}

func openPostgres(ctx context.Context, o Options) (*postgres, error) {
	config, err := connector(o.URL, o.Lease)
	if err != nil {
		return nil, err
	}
	p := &postgres{config: config, db: stdlib.OpenDB(*config)}
	p.db.SetMaxOpenConns(postgresConns)
	p.db.SetMaxIdleConns(postgresConns)
	p.db.SetConnMaxIdleTime(time.Minute)
	p.shared = &sharedCommits{commit: p.commit, underWay: make(chan struct{}, maxCommitsUnderWay)}
	p.later = startCommitter(o.Log, func(_ bool, op func(*Tx) error) error { return p.transact(context.Background(), op) }, nil)
	err = p.migrate(ctx, o.Conversions)
	if err == nil {
		p.rollbacks, err = watchForRollback(ctx, p, o.Path+".postgres-mark", o.Log)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s on %s:%d: %w", config.Database, config.Host, config.Port, err), p.close())
	}
	return p, nil
}

// Ping reports whether the URL's PostgreSQL takes a connection as a sidecar makes it. It changes nothing there.
func Ping(ctx context.Context, u URL) error {
	config, err := connector(u, time.Minute)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	c, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	return c.Close(ctx)
}

// migrate lets sidecars that start together take turns, so that only the first changes the schema.
func (p *postgres) migrate(ctx context.Context, conversions map[int]Conversion) error {
	tx, err := p.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // Does nothing after a commit.
	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('schema//', 0))`); err != nil {
		return err
	}
	return migrate(ctx, tx, PostgresDialect, converter(ctx, numbered{tx}, conversions))
}

func (p *postgres) Reader(ctx context.Context) Reader {
	if away := p.away.Load(); away != nil {
		return Reader{ctx: ctx, query: func(context.Context, string, []any) (*sql.Rows, error) { return nil, *away }}
	}
	return Reader{ctx: ctx, query: queryOf(numbered{p.db}), timeout: postgresTimeout}
}

func (p *postgres) Write(ctx context.Context, d Durability, op func(*Tx) error) error {
	switch away := p.away.Load(); {
	case away != nil:
		return *away
	case d >= Background:
		return p.later.submit(d, op)
	case d == Synced:
		ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
		defer cancel()
		return p.rollbacks.write(ctx, op)
	}
	return p.transact(ctx, op)
}

func (p *postgres) transact(ctx context.Context, op func(*Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	line := &pipeline{db: p.db}
	defer line.close(ctx)
	tx := newTx(ctx, line.query, line.hold, true)
	if err := op(tx); err != nil {
		return err
	}
	if !line.begun && !tx.locked {
		return p.shared.write(ctx, line.held)
	}
	return line.commit(ctx)
}

// commit runs statements as one transaction.
func (p *postgres) commit(ctx context.Context, statements []statement) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	line := &pipeline{db: p.db, held: statements}
	defer line.close(ctx)
	return line.commit(ctx)
}

func (p *postgres) Flush() { p.later.Flush() }

// Size is 0: a table does not shrink until it is vacuumed, so only retention bounds this store.
func (p *postgres) Size(context.Context) (int64, error) { return 0, nil }

// Scrub leaves that to the server's operator.
func (p *postgres) Scrub() error { return nil }

// AwaitWriters goes by the lock that a statement takes on its table before it draws a serial number.
func (p *postgres) AwaitWriters(ctx context.Context, table string) error {
	writers := func() ([]string, error) {
		return Column[string](p.Reader(ctx), `SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = to_regclass(?)
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, table)
	}
	open, err := writers()
	for err == nil && len(open) > 0 {
		time.Sleep(3 * time.Millisecond)
		var now []string
		now, err = writers()
		open = slices.DeleteFunc(open, func(tx string) bool { return !slices.Contains(now, tx) })
	}
	return err
}

func (p *postgres) close() error {
	p.later.stop()
	if p.rollbacks != nil {
		p.rollbacks.file.Close()
	}
	_ = p.db.Close() // It fails only for connections that the server has dropped.
	return nil
}

// listen calls wake for each notification and after each break in the connection, until ctx ends.
func (p *postgres) listen(ctx context.Context, wake func()) {
	for ctx.Err() == nil {
		if c, err := pgx.ConnectConfig(ctx, p.config); err == nil {
			hear(ctx, c, wake)
		}
		select {
		case <-ctx.Done():
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// silence is how long a listener goes without a word from the server before it asks for one.
const silence = 3 * time.Second

// hear listens on one connection until that fails. A connection that a firewall has dropped never
// fails by itself, so it is tried whenever it has been silent.
func hear(ctx context.Context, c *pgx.Conn, wake func()) {
	within := func(f func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, silence)
		defer cancel()
		return f(ctx)
	}
	defer within(c.Close) //nolint:errcheck // It is of no more use.
	notified := func(ctx context.Context) error { _, err := c.WaitForNotification(ctx); return err }
	listen := func(ctx context.Context) error { _, err := c.Exec(ctx, "LISTEN "+channel); return err }
	if within(listen) != nil {
		return
	}
	wake()
	for ctx.Err() == nil {
		if within(notified) == nil {
			wake()
		} else if within(c.Ping) != nil {
			return
		}
	}
}

// numbered writes each "?" as PostgreSQL wants it. No query of this package has one in a literal.
type numbered struct{ database }

var renumbered sync.Map

func renumber(query string) string {
	if done, ok := renumbered.Load(query); ok {
		return done.(string)
	}
	done := query
	for n := 1; strings.Contains(done, "?"); n++ {
		done = strings.Replace(done, "?", "$"+strconv.Itoa(n), 1)
	}
	renumbered.Store(query, done)
	return done
}

func (n numbered) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return n.database.ExecContext(ctx, renumber(query), args...)
}

func (n numbered) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return n.database.QueryContext(ctx, renumber(query), args...)
}
