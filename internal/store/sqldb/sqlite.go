package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	_ "modernc.org/sqlite" // The database/sql driver.
)

var sqliteDialect = strings.NewReplacer("{serial}", "INTEGER PRIMARY KEY", "{bytes}", "BLOB", "{clustered}", "WITHOUT ROWID", "{shared}", "FALSE")

// sqlite is the backend of a sidecar that is alone. All its writes go through one committer.
type sqlite struct {
	*committer
	readers, writer *prepared
	// writing is held for each transaction on the one connection of writer.
	writing sync.Mutex
	locked  bool
	mark    *mark
	// fsync is replaced by a test that has no failing disk.
	fsync func(*os.File) error
}

func openSQLite(ctx context.Context, o Options) (_ *sqlite, err error) {
	path := o.Path
	defer func() {
		if err != nil {
			err = fmt.Errorf("open the store %s: %w", path, err)
		}
	}()
	// SQLite gives its side files the mode of this one.
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	f.Close()
	// It keeps them beside the file that a link leads to.
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	open := func(conns int, pragmas ...string) *prepared {
		query := url.Values{"_pragma": append(pragmas, "busy_timeout("+lockPatience+")"), "_txlock": {"immediate"}}
		db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()) // Fails only for an unknown driver.
		db.SetMaxOpenConns(conns)
		db.SetMaxIdleConns(conns)
		return &prepared{db: db}
	}
	s := &sqlite{
		writer:  open(1, "journal_mode(WAL)", "synchronous(NORMAL)", "checkpoint_fullfsync(1)", "journal_size_limit(33554432)", "wal_autocheckpoint(4000)"),
		readers: open(4, "query_only(1)"),
		fsync:   syncData,
	}
	s.committer = startCommitter(o.Log, s.transact, func() error { return s.mark.sync(target+"-wal", s.fsync) })
	tx, err := s.writer.db.BeginTx(ctx, nil)
	if err == nil {
		err = migrate(ctx, tx, sqliteDialect, converter(ctx, tx, o.Conversions))
		_ = tx.Rollback() // Does nothing after a commit.
	}
	if err == nil {
		s.mark, err = openMark(path+".mark", target+"-wal", s.Reader(ctx))
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	if s.mark.damaged.Load() {
		o.Log.Error(lossWarning)
	}
	return s, nil
}

func (s *sqlite) Reader(ctx context.Context) Reader {
	// Reads are short, and a context that can end costs the driver a goroutine for each.
	return Reader{ctx: context.WithoutCancel(ctx), query: queryOf(s.readers)}
}

func (s *sqlite) Write(_ context.Context, d Durability, op func(*Tx) error) error {
	if d == Synced && s.mark.unsound.Load() {
		return fault(ErrDamaged)
	}
	return s.submit(d, op)
}

func (s *sqlite) transact(synced bool, op func(*Tx) error) (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.begin(); err != nil {
		return fmt.Errorf("%w: %w", errNotBegun, err)
	}
	err = runAtOnce(context.Background(), s.writer, op)
	if err == nil && synced {
		err = runAtOnce(context.Background(), s.writer, s.mark.count)
	}
	if err == nil {
		err = s.exec("COMMIT")
	}
	if err == nil && synced {
		s.mark.committed.Add(1)
	}
	if err != nil {
		_ = s.exec("ROLLBACK") // SQLite may have rolled back already.
	}
	return err
}

func (s *sqlite) exec(statement string) error {
	_, err := s.writer.ExecContext(context.Background(), statement)
	return fault(err)
}

// lockPatience is how long a write waits for another program to let go of the database.
const lockPatience = "2000"

// begin starts a transaction. Once it has waited for another program in vain it no longer waits, until
// it succeeds, so that the calls of that time are each refused at once.
func (s *sqlite) begin() error {
	err := s.exec("BEGIN IMMEDIATE")
	if locked := err != nil; locked != s.locked {
		s.locked = locked
		// Not through the cache of statements, since SQLite acts on this when it compiles it.
		_, _ = s.writer.db.ExecContext(context.Background(), "PRAGMA busy_timeout = "+map[bool]string{true: "0", false: lockPatience}[locked])
	}
	return err
}

// emptyLog moves the write-ahead log into the database, and syncs that.
func (s *sqlite) emptyLog() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var busy int
	r := Reader{ctx: context.Background(), query: queryOf(s.writer)}
	if err := r.One(`PRAGMA wal_checkpoint(TRUNCATE)`, nil, &busy, new(int), new(int)); err != nil || busy == 0 {
		return err
	}
	return fault(errors.New("another program is reading the database"))
}

// Scrub rewrites the database, since parts of a row also stay where it stood before a page was split. Writes wait meanwhile.
func (s *sqlite) Scrub() error {
	s.Flush()
	s.writing.Lock()
	err := s.exec("VACUUM")
	s.writing.Unlock()
	if err != nil {
		return err
	}
	return s.emptyLog()
}

// AwaitWriters need not wait, since one transaction follows the other.
func (s *sqlite) AwaitWriters(context.Context, string) error { return nil }

func (s *sqlite) Size(ctx context.Context) (n int64, err error) {
	err = s.Reader(ctx).One(`SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, nil, &n)
	return n, err
}

func (s *sqlite) close() error {
	s.stop()
	if s.mark != nil {
		defer s.mark.file.Close()
		defer s.mark.log.Close()
	}
	return errors.Join(s.readers.db.Close(), s.writer.db.Close())
}

// prepared compiles each query once.
type prepared struct {
	db    *sql.DB
	cache sync.Map
}

func (p *prepared) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := p.cache.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := p.db.PrepareContext(ctx, query)
	if err == nil {
		p.cache.Store(query, stmt)
	}
	return stmt, err
}

func (p *prepared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	stmt, err := p.statement(ctx, query) //nolint:sqlclosecheck // Closed with the database.
	if err != nil {
		return nil, err
	}
	return stmt.ExecContext(ctx, args...)
}

func (p *prepared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	stmt, err := p.statement(ctx, query) //nolint:sqlclosecheck // Closed with the database.
	if err != nil {
		return nil, err
	}
	return stmt.QueryContext(ctx, args...)
}
