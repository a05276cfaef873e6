package sqldb

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
)

// ErrDamaged is the fault of a synced write after a sync has failed.
var ErrDamaged = errors.New("a sync has failed, so the log may have lost records")

// A mark is a file beside the SQLite database that says how many transactions have been synced. It is
// written only after their sync, so it needs none of its own: it may lag, and is never ahead. A
// database that is behind its mark, or is another one, has lost what was on disk.
type mark struct {
	file *os.File
	// database tells this database from one that was made in its place.
	database string
	// committed counts the transactions that hold a synced write.
	committed atomic.Int64
	// damaged says that records were lost. With unsound, the log cannot be trusted with more either.
	damaged, unsound atomic.Bool
}

// markFormat has a fixed width, so that one write replaces the whole.
const markFormat = "%16s %20d\n"

// openMark reads the mark, and compares the database with it.
func openMark(path string, c Conn) (*mark, error) {
	var (
		key            []byte
		count, damaged int64
	)
	if err := c.One(`SELECT digest_key, count, damaged FROM meta, syncs`, nil, &key, &count, &damaged); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(key)
	m := &mark{file: file, database: hex.EncodeToString(sum[:8])}
	m.committed.Store(count)
	var (
		database string
		marked   int64
	)
	// A mark that is new, or that a loss of power left empty, says nothing.
	n, _ := fmt.Fscan(bufio.NewReader(file), &database, &marked)
	m.damaged.Store(damaged != 0 || n == 2 && (database != m.database || marked > count))
	return m, nil
}

func (m *mark) write(count int64) {
	_, _ = m.file.WriteAt(fmt.Appendf(nil, markFormat, m.database, count), 0) // Else it lags.
}

// count is a part of each transaction that will be synced. It stores what the mark has found too,
// before the sync moves the mark on.
func (m *mark) count(c Conn) error {
	return c.Do(`UPDATE syncs SET count = count + 1, damaged = ?`, Flag(m.damaged.Load()))
}

// sync puts the write-ahead log on disk, and then moves the mark.
//
// It does what "synchronous = FULL" adds to a commit, without holding up the next one. It opens the
// log anew, since SQLite may replace the file. SQLite holds no lock on it that closing could drop.
func (m *mark) sync(log string, fsync func(*os.File) error) error {
	if m.unsound.Load() {
		return ErrDamaged
	}
	covered := m.committed.Load()
	f, err := os.OpenFile(log, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := fsync(f); err != nil {
		// The kernel may drop the pages that it could not write, and report success the next time.
		m.unsound.Store(true)
		m.damaged.Store(true)
		m.write(math.MaxInt64)
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	m.write(covered)
	return nil
}

// Damaged reports whether a SQLite database has lost synced writes, and the operator has not accepted that.
func (db *DB) Damaged() bool {
	s, ok := db.backend.(*sqlite)
	return ok && s.mark.damaged.Load()
}

// AcceptLoss ends the state that Damaged reports. It first empties the log into the database, so that
// no later write rests on a part of it that may not be on disk.
func (db *DB) AcceptLoss(ctx context.Context) error {
	s, ok := db.backend.(*sqlite)
	if !ok || !s.mark.damaged.Load() {
		return nil
	}
	if err := s.emptyLog(); err != nil {
		return err
	}
	s.mark.unsound.Store(false)
	s.mark.damaged.Store(false)
	err := db.Write(ctx, Synced, func(Conn) error { return nil })
	if err != nil {
		s.mark.damaged.Store(true)
	}
	return err
}
