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

// ErrDamaged is the fault of a synced write that finds that the database may have lost records.
var ErrDamaged = errors.New("the database may have lost records")

const lossWarning = "the journal has lost records that were on disk, so a call that is sent again may run twice; " +
	"writes that could repeat one are refused until you run `sidecar accept-loss`"

// A markFile holds a name, and a count of synced transactions. It is written only after their sync, so
// it needs none of its own: it may lag, and is never ahead.
type markFile struct {
	*os.File
	name string
}

// openMarkFile gives no name for a file that is new, or that a loss of power left empty.
func openMarkFile(path string) (_ *markFile, name string, count int64, err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, "", 0, err
	}
	if n, _ := fmt.Fscan(bufio.NewReader(file), &name, &count); n < 2 {
		name = ""
	}
	return &markFile{File: file}, name, count, nil
}

// write has a fixed width, so that it replaces the whole.
func (f *markFile) write(count int64) {
	_, _ = f.WriteAt(fmt.Appendf(nil, "%16s %20d\n", f.name, count), 0) // Else it lags.
}

// A mark stands beside the SQLite database. A database that is behind its mark, or is another one, has
// lost what was on disk.
type mark struct {
	// file's name tells this database from one that was made in its place.
	file *markFile
	// log stays open, since a descriptor that is opened after a write-back error may never hear of it.
	log     *os.File
	logInfo os.FileInfo
	// committed counts the transactions that hold a synced write.
	committed atomic.Int64
	// damaged says that records were lost. With unsound, the log cannot be trusted with more either.
	damaged, unsound atomic.Bool
}

// openMark reads the mark, and compares the database with it.
func openMark(path, log string, r Reader) (*mark, error) {
	var (
		key     []byte
		count   int64
		damaged bool
	)
	if err := r.One(`SELECT digest_key, count, damaged FROM meta, syncs`, nil, &key, &count, &damaged); err != nil {
		return nil, err
	}
	file, name, marked, err := openMarkFile(path)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(key)
	file.name = hex.EncodeToString(sum[:8])
	m := &mark{file: file}
	m.committed.Store(count)
	m.damaged.Store(damaged || name != "" && (name != file.name || marked > count))
	return m, m.followLog(log)
}

// followLog opens the log, unless the file that is open is still the one at the path. SQLite holds no lock
// on it that closing could drop.
func (m *mark) followLog(path string) error {
	info, err := os.Stat(path)
	if err != nil || m.log != nil && os.SameFile(info, m.logInfo) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err == nil {
		m.log.Close()
		m.log, m.logInfo = file, info
	}
	return err
}

// count is a part of each transaction that will be synced. It stores what the mark has found too,
// before the sync moves the mark on.
func (m *mark) count(tx *Tx) error {
	tx.Do(`UPDATE syncs SET count = count + 1, damaged = ?`, m.damaged.Load())
	return nil
}

// sync puts the write-ahead log on disk, and then moves the mark. It does what "synchronous = FULL"
// adds to a commit, without holding up the next one.
func (m *mark) sync(log string, fsync func(*os.File) error) error {
	if m.unsound.Load() {
		return ErrDamaged
	}
	covered := m.committed.Load()
	if err := m.followLog(log); err != nil {
		return err
	}
	if err := fsync(m.log); err != nil {
		// The kernel may drop the pages that it could not write, and report success the next time.
		m.unsound.Store(true)
		m.damaged.Store(true)
		m.file.write(math.MaxInt64)
		return fmt.Errorf("%w: a sync has failed: %w", ErrDamaged, err)
	}
	m.file.write(covered)
	return nil
}

func (s *sqlite) Damaged() bool { return s.mark.damaged.Load() }

// AcceptLoss first empties the log into the database, so that no later write rests on a part of it that
// may not be on disk.
func (s *sqlite) AcceptLoss(ctx context.Context) error {
	if !s.Damaged() {
		return nil
	}
	if err := s.emptyLog(); err != nil {
		return err
	}
	s.mark.unsound.Store(false)
	s.mark.damaged.Store(false)
	err := s.Write(ctx, Synced, func(*Tx) error { return nil })
	if err != nil {
		s.mark.damaged.Store(true)
	}
	return err
}
