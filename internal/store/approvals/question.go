package approvals

import (
	"context"
	"errors"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// The ways in which a question is refused.
var (
	ErrTooManyPending  = errors.New("too many escalations are pending")
	ErrPendingTooLarge = errors.New("the pending escalations are too large")
	ErrDeniedMeanwhile = errors.New("the call has been denied since the gate looked")
)

// Question asks what the operator has said of a call.
type Question struct {
	Session, Principal, Tool string
	// Asked identifies the call, and Digest the call together with what the gate has found out about it.
	Asked, Digest string
	// Definition identifies its tool's definition, and Seen the state that its preview shows.
	Definition, Seen string
	// Key is the name of its idempotency key.
	Key string
	// Covers says whether a live grant for the tool covers the call.
	Covers func(*tool.Grant) bool
}

// Standing is the answer to a Question: a grant, a denied or pending escalation, or neither.
type Standing struct {
	Grant      *tool.Grant
	Escalation *tool.Escalation
}

// Standing changes nothing. A denial comes before any grant.
func (a *Approvals) Standing(ctx context.Context, q Question) (Standing, error) {
	return a.standing(a.db.Reader(ctx), q)
}

func (a *Approvals) standing(c sqldb.Conn, q Question) (Standing, error) {
	var found Standing
	err := escalations(c, `WHERE session = ? AND digest = ? AND principal = ? AND definition = ? AND expires > ?
		AND (state = `+denied+` OR state = `+pending+` AND seen IN ('', ?))`,
		[]any{sqldb.EscapeNUL(q.Session), q.Digest, sqldb.EscapeNUL(q.Principal), q.Definition, a.now().UnixMicro(), q.Seen},
		func(_ int64, e *tool.Escalation) bool { found.Escalation = e; return e.State != tool.Denied })
	if err != nil || found.Escalation != nil && found.Escalation.State == tool.Denied {
		return found, err
	}
	// Standing grants come first, so that one for a single run is not spent needlessly. An edit beats
	// them all, since its approver did not want the call as it is.
	err = grants(c, `WHERE tool = ? AND (session = ? OR scope = `+always+`) AND (exact = 0 OR digest = ?) AND `+live+` ORDER BY scope DESC, seq`,
		[]any{q.Tool, sqldb.EscapeNUL(q.Session), q.Digest, a.now().UnixMicro()}, func(_ int64, g *tool.Grant) bool {
			if (found.Grant == nil || g.Patch != "") && q.Covers(g) {
				found = Standing{Grant: g}
			}
			return found.Grant == nil || found.Grant.Patch == ""
		})
	return found, err
}

// Escalate is Standing, except that where the operator has said nothing it stores the escalation
// and returns it. It refuses with ErrTooManyPending, ErrPendingTooLarge, or the error of guard, which
// runs in the same transaction just before.
func (a *Approvals) Escalate(ctx context.Context, q Question, asked secret.Redacted[*pb.Escalation], limits approval.Settings, guard func(sqldb.Conn) error) (found Standing, err error) {
	whole := asked.Value().GetArguments()
	err = a.change(ctx, func(c sqldb.Conn) (err error) {
		if found, err = a.standing(c, q); err != nil || found != (Standing{}) {
			return err
		}
		e := wire.FromEscalation(asked.Value())
		e.Arguments = text.Head(whole, maxShownArguments)
		e.ArgumentsTruncated = len(e.Arguments) < len(whole)
		if err := guard(c); err != nil {
			return err
		}
		if err := a.replace(c, q, e); err != nil {
			return err
		}
		if err := a.checkRoom(c, q.Session, len(whole), limits); err != nil {
			return err
		}
		change, record, err := a.stamp(c, e)
		if err != nil {
			return err
		}
		found.Escalation = e
		err = c.Do(`INSERT INTO escalations (opened, settled, id, session, principal, asked, digest, definition, seen, state, expires, record, arguments, size)
			VALUES (?, 0, ?, ?, ?, ?, ?, ?, ?, `+pending+`, ?, ?, ?, ?)`,
			change, e.ID, sqldb.EscapeNUL(q.Session), sqldb.EscapeNUL(q.Principal), q.Asked, q.Digest, q.Definition, q.Seen,
			e.Expires.UnixMicro(), record, []byte(whole), len(whole))
		if err != nil {
			return err
		}
		return addAsker(c, e.ID, q)
	})
	return found, err
}

func (a *Approvals) checkRoom(c sqldb.Conn, session string, size int, limits approval.Settings) error {
	var count, held int64
	err := c.One(`SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM escalations WHERE session = ? AND state = `+pending+` AND expires > ?`,
		[]any{sqldb.EscapeNUL(session), a.now().UnixMicro()}, &count, &held)
	switch {
	case err != nil:
		return err
	case count >= int64(limits.MaxPending):
		return ErrTooManyPending
	case held+int64(size) > limits.MaxPendingMB<<20:
		return ErrPendingTooLarge
	}
	return nil
}

// sameCall is the condition for the escalations of a question's call, whatever the gate found then.
// Those of release 0.1 have only a digest.
func sameCall(q Question) (where string, args []any) {
	session := sqldb.EscapeNUL(q.Session)
	return `WHERE opened IN (SELECT opened FROM escalations WHERE session = ? AND asked = ? UNION SELECT opened FROM escalations WHERE session = ? AND digest = ?)
		AND principal = ?`, []any{session, q.Asked, session, q.Digest, sqldb.EscapeNUL(q.Principal)}
}

// replace ends what is pending for the same call, and says in e why an earlier escalation no longer fits.
func (a *Approvals) replace(c sqldb.Conn, q Question, e *tool.Escalation) error {
	var (
		id, definition, seen string
		open                 int64
	)
	where, args := sameCall(q)
	err := c.One(`SELECT id, definition, seen, CASE WHEN state = `+pending+` THEN 1 ELSE (SELECT COUNT(*) FROM grants WHERE escalation = e.id AND `+live+`) END
		FROM escalations e `+where+` ORDER BY opened DESC LIMIT 1`, append([]any{a.now().UnixMicro()}, args...), &id, &definition, &seen, &open)
	why := "What the call needs has changed"
	switch {
	case errors.Is(err, sqldb.ErrNotFound):
		return nil
	case err != nil:
		return err
	case definition != q.Definition:
		why = "The tool's definition has changed"
	case open == 0:
		return nil
	case seen != q.Seen:
		why = "A file has changed"
	}
	e.Replaces, e.Reason = id, e.Reason+" "+why+" since "+id+" asked about the same call, so this replaces it."
	return a.expireAll(c, tool.Replaced, where+` AND state = `+pending, args...)
}

func addAsker(c sqldb.Conn, id string, q Question) error {
	return c.Do(`INSERT INTO askers (escalation, session, key) SELECT id, session, CAST(? AS TEXT) FROM escalations WHERE id = ? AND state = `+pending+`
		ON CONFLICT DO NOTHING`, sqldb.EscapeNUL(q.Key), id)
}

// Join notes that a call depends on a pending escalation, which an interrupt of another key then leaves alone.
func (a *Approvals) Join(ctx context.Context, id string, q Question) error {
	if known, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM askers WHERE escalation = ? AND key = ?`, id, sqldb.EscapeNUL(q.Key)); known || err != nil {
		return err
	}
	return a.change(ctx, func(c sqldb.Conn) error { return addAsker(c, id, q) })
}

// NotNeeded ends the pending escalations of a call that is let through without them. It refuses with
// ErrDeniedMeanwhile.
func (a *Approvals) NotNeeded(ctx context.Context, q Question) error {
	where, args := sameCall(q)
	where += ` AND state = ` + pending
	var id string
	if err := a.db.Reader(ctx).One(`SELECT id FROM escalations `+where, args, &id); errors.Is(err, sqldb.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return a.change(ctx, func(c sqldb.Conn) error {
		if lost, err := c.Exists(`SELECT 1 FROM escalations WHERE id = ? AND state = `+denied, id); err != nil {
			return err
		} else if lost {
			return ErrDeniedMeanwhile
		}
		return a.expireAll(c, tool.NotNeeded, where, args...)
	})
}
