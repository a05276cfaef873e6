package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	_ "modernc.org/sqlite" // The database/sql driver.
)

const (
	// maxGroup is the most writes in one transaction, and the length of the queue.
	maxGroup = 512
	// linger is how long deferred writes wait for company.
	linger = 10 * time.Millisecond
)

var sqliteDialect = strings.NewReplacer("{serial}", "INTEGER PRIMARY KEY", "{bytes}", "BLOB", "{clustered}", "WITHOUT ROWID")

// sqlite has one writer, which commits all the writes that wait in one transaction.
type sqlite struct {
	log             *slog.Logger
	readers, writer *statements
	queue           chan *job
	// urgent wakes the writer for a write that somebody waits for.
	urgent chan struct{}
	// some wakes it for the first deferred write, so that the others cost no switch of goroutine.
	some    chan struct{}
	quit    chan struct{}
	done    sync.WaitGroup
	syncing bool
	failing bool
}

type job struct {
	durability durability
	op         func(conn) error
	err        error
	done       chan struct{}
}

func openSQLite(ctx context.Context, path string, log *slog.Logger) (_ *sqlite, err error) {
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
	open := func(conns int, pragmas ...string) *statements {
		query := url.Values{"_pragma": append(pragmas, "busy_timeout(5000)"), "_txlock": {"immediate"}}
		db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()) // Fails only for an unknown driver.
		db.SetMaxOpenConns(conns)
		db.SetMaxIdleConns(conns)
		return &statements{db: db}
	}
	s := &sqlite{
		log:     log,
		writer:  open(1, "journal_mode(WAL)", "synchronous(FULL)", "journal_size_limit(16777216)", "wal_autocheckpoint(4000)"),
		readers: open(4, "query_only(1)"),
		queue:   make(chan *job, maxGroup),
		urgent:  make(chan struct{}, 1),
		some:    make(chan struct{}, 1),
		quit:    make(chan struct{}),
		syncing: true,
	}
	tx, err := s.writer.db.BeginTx(ctx, nil)
	if err == nil {
		err = migrate(ctx, tx, sqliteDialect)
		_ = tx.Rollback() // Does nothing after a commit.
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	s.done.Go(s.run)
	return s, nil
}

func (s *sqlite) reader(ctx context.Context) conn {
	// Reads are short, and a context that can end costs the driver a goroutine for each.
	return s.readers.conn(context.WithoutCancel(ctx))
}

var errClosed = errors.New("the store is closed")

// write does not heed ctx: a caller that gave up could not know whether its write was made.
func (s *sqlite) write(_ context.Context, d durability, op func(conn) error) error {
	j := &job{durability: d, op: op}
	if d != deferred {
		j.done = make(chan struct{})
	}
	select {
	case s.queue <- j:
	case <-s.quit:
		return errClosed
	}
	if d == deferred && len(s.queue) < maxGroup/2 {
		nudge(s.some)
		return nil
	}
	nudge(s.urgent)
	if d == deferred {
		return nil
	}
	select {
	case <-j.done:
		return j.err
	case <-s.quit:
		return errClosed
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *sqlite) settle(ctx context.Context) {
	_ = s.write(ctx, committed, func(conn) error { return nil }) // A lost deferred write is logged.
}

func (s *sqlite) run() {
	for stopping := false; !stopping; {
		select {
		case <-s.urgent:
		case <-s.some:
			select {
			case <-s.urgent:
			case <-time.After(linger):
			}
		case <-s.quit:
			stopping = true
		}
		group := make([]*job, len(s.queue))
		for i := range group {
			group[i] = <-s.queue
		}
		if len(group) > 0 {
			s.commit(group)
		}
	}
}

func (s *sqlite) commit(group []*job) {
	err := s.transact(group)
	if err != nil && len(group) > 1 {
		// One write's fault, such as its size, must not fail its neighbours.
		for i := range group {
			s.commit(group[i : i+1])
		}
		return
	}
	if err != nil && !s.failing {
		s.log.Error("the journal cannot be written", "error", err)
	}
	s.failing = err != nil
	for _, j := range group {
		if err != nil {
			j.err = err
		}
		if j.done != nil {
			close(j.done)
		}
	}
}

func (s *sqlite) transact(group []*job) (err error) {
	c := s.writer.conn(context.Background())
	syncing := false
	for _, j := range group {
		syncing = syncing || j.durability == synced
	}
	// SQLite applies this pragma when it is compiled, so it cannot be a prepared statement. A synced
	// group sets it even if it seems set, in case the pool has replaced the connection.
	if syncing || s.syncing {
		level := "NORMAL"
		if syncing {
			level = "FULL"
		}
		if _, err := s.writer.db.ExecContext(c.ctx, "PRAGMA synchronous = "+level); err != nil {
			return err
		}
		s.syncing = syncing
	}
	if err := c.do("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = c.do("ROLLBACK") // SQLite may have rolled back already.
		}
	}()
	for _, j := range group {
		if j.err = j.op(c); j.err != nil && !Refused(j.err) {
			return j.err
		}
	}
	return c.do("COMMIT")
}

func (s *sqlite) size(ctx context.Context) (n int64, err error) {
	err = s.reader(ctx).one(`SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size`, nil, &n)
	return n, err
}

func (s *sqlite) close() error {
	close(s.quit)
	s.done.Wait()
	return errors.Join(s.readers.db.Close(), s.writer.db.Close())
}

// statements prepares each query once.
type statements struct {
	db    *sql.DB
	cache sync.Map
}

func (s *statements) conn(ctx context.Context) conn {
	return conn{ctx, func(query string) (*sql.Stmt, error) {
		if stmt, ok := s.cache.Load(query); ok {
			return stmt.(*sql.Stmt), nil
		}
		stmt, err := s.db.PrepareContext(ctx, query) //nolint:sqlclosecheck // Closed with the database.
		if err == nil {
			s.cache.Store(query, stmt)
		}
		return stmt, err
	}}
}
