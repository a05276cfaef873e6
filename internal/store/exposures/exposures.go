// Package exposures is the ledger of flow: which sessions have been given untrusted text, and what
// their users and approvers have vouched for.
package exposures

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The bounds on what is kept of one session. Past them the oldest is forgotten, and its values ask.
const (
	maxVouchers     = 1000
	maxVoucherBytes = 1 << 20
)

const (
	// freshFor is how long an exposure that was written is not written again.
	freshFor = time.Minute
	// maxCached bounds the exposures in memory.
	maxCached = 100_000
)

// Expiries drop what is older than the retention time. A session stays exposed while it has any call.
var Expiries = []string{
	`DELETE FROM exposures WHERE session IN (SELECT session FROM exposures e WHERE updated < ?
		AND NOT EXISTS (SELECT 1 FROM calls WHERE session = e.session) LIMIT 200)`,
	`DELETE FROM vouchers WHERE seq IN (SELECT seq FROM vouchers WHERE created < ? LIMIT 20)`,
}

// Exposures is safe for concurrent use.
type Exposures struct {
	db  *sqldb.DB
	now func() time.Time

	mu sync.Mutex
	// written holds when each session's exposure was last stored, and unsaved those that could not be.
	written map[string]time.Time
	unsaved map[string]bool
}

// New makes the ledger.
func New(db *sqldb.DB, now func() time.Time) *Exposures {
	return &Exposures{db: db, now: now, written: map[string]time.Time{}, unsaved: map[string]bool{}}
}

func (e *Exposures) fresh(session string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.now().Sub(e.written[session]) < freshFor
}

// Expose notes that a session is being given untrusted text. If that fails, this sidecar goes by it
// all the same, and SaveUnsaved stores it later.
func (e *Exposures) Expose(ctx context.Context, session string) error {
	if e.fresh(session) {
		return nil
	}
	now := e.now()
	err := e.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		tx.Do(`INSERT INTO exposures (session, updated) VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET updated = excluded.updated`,
			session, now.UnixMicro())
		return nil
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil {
		if len(e.unsaved) < maxCached {
			e.unsaved[session] = true
		}
		return err
	}
	if len(e.written) >= maxCached {
		clear(e.written)
	}
	e.written[session] = now
	delete(e.unsaved, session)
	return nil
}

// SaveUnsaved writes what could not be written earlier.
func (e *Exposures) SaveUnsaved(ctx context.Context) error {
	e.mu.Lock()
	sessions := slices.Collect(maps.Keys(e.unsaved))
	e.mu.Unlock()
	for _, session := range sessions {
		if err := e.Expose(ctx, session); err != nil {
			return err
		}
	}
	return nil
}

// Exposed reports whether a session has been given untrusted text. In doubt it has.
func (e *Exposures) Exposed(ctx context.Context, session string) bool {
	e.mu.Lock()
	unsaved := e.unsaved[session] || len(e.unsaved) >= maxCached
	e.mu.Unlock()
	if unsaved || e.fresh(session) {
		return true
	}
	exposed, err := e.db.Reader(ctx).Exists(`SELECT 1 FROM exposures WHERE session IN (?, ?)`, session, e.erasedName(session))
	return exposed || err != nil
}

// AddUserText keeps what a session's user wrote. The same text a second time changes nothing.
func (e *Exposures) AddUserText(ctx context.Context, s *tool.Session, text secret.Redacted[string]) error {
	if len(text.Value()) > maxVoucherBytes {
		return nil // Cutting it could leave a part of an address.
	}
	return e.db.Write(ctx, sqldb.Committed, e.add(s, false, []secret.Redacted[string]{text}))
}

// Approve returns the charge that keeps the values of a call that the operator has approved. It needs
// no refund: they were approved whether or not the call runs.
func (e *Exposures) Approve(s *tool.Session, values []secret.Redacted[string]) func(*sqldb.Tx) error {
	return e.add(s, true, values)
}

func (e *Exposures) add(s *tool.Session, approved bool, texts []secret.Redacted[string]) func(*sqldb.Tx) error {
	session := s.ID
	return func(tx *sqldb.Tx) error {
		tx.Lock("vouchers", s.ID)
		for _, text := range texts {
			tx.Do(`INSERT INTO vouchers (session, digest, principal, approved, created, data) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
				session, e.db.Digest("voucher", s.Principal, strconv.FormatBool(approved), text.Value()), s.Principal,
				approved, e.now().UnixMicro(), []byte(text.Value()))
		}
		tx.Do(`DELETE FROM vouchers WHERE seq IN (SELECT seq FROM (
			SELECT seq, COUNT(*) OVER newest AS n, SUM(length(data)) OVER newest AS size FROM vouchers WHERE session = ? WINDOW newest AS (ORDER BY seq DESC)
		) v WHERE n > ? OR size > ?)`, session, maxVouchers, maxVoucherBytes)
		return nil
	}
}

// Vouchers gives visit each text of the session's user, and each approved value.
func (e *Exposures) Vouchers(ctx context.Context, s *tool.Session, visit func(text string, approved bool)) error {
	var (
		data     []byte
		approved int
	)
	return e.db.Reader(ctx).Each(`SELECT data, approved FROM vouchers WHERE session = ? AND principal = ?`,
		[]any{s.ID, s.Principal}, []any{&data, &approved}, func() error {
			visit(string(data), approved != 0)
			return nil
		})
}

func (e *Exposures) erasedName(session string) string { return e.db.Digest("exposed", session) }

// Erase drops what the subject has vouched for. Its sessions stay exposed, under a digest, since a model may still
// have the text.
func (e *Exposures) Erase(tx *sqldb.Tx, s tool.Subject, sessions []string) error {
	const theirs = ` FROM vouchers WHERE ? IN ('', session) AND ? IN ('', principal)`
	more, err := sqldb.Column[string](tx.Reader, `SELECT DISTINCT session`+theirs, s.Session, s.Principal)
	tx.Do(`DELETE`+theirs, s.Session, s.Principal)
	for _, session := range append(more, sessions...) {
		tx.Do(`INSERT INTO exposures (session, updated) SELECT CAST(? AS TEXT), CAST(? AS BIGINT) FROM exposures WHERE session = ?
			ON CONFLICT (session) DO UPDATE SET updated = excluded.updated`, e.erasedName(session), e.now(), session)
		tx.Do(`DELETE FROM exposures WHERE session = ?`, session)
	}
	return err
}
