package approvals

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// ErrTooManyPending means that the session has as many escalations waiting as it may.
var ErrTooManyPending = errors.New("too many escalations are pending")

// maxShownArguments is how much of its arguments an escalation carries, except from Escalation.
const maxShownArguments = 64 << 10

// Question asks what the operator has said of a call.
type Question struct {
	Session, Principal, Tool string
	// Digest identifies the exact call, and Definition its tool's definition.
	Digest, Definition string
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
	err := escalations(c, `WHERE session = ? AND digest = ? AND principal = ? AND definition = ? AND state IN (`+pending+`, `+denied+`) AND expires > ?`,
		[]any{sqldb.EscapeNUL(q.Session), q.Digest, sqldb.EscapeNUL(q.Principal), q.Definition, a.now().UnixMicro()},
		func(_ int64, e *tool.Escalation) bool { found.Escalation = e; return e.State != tool.Denied })
	if err != nil || found.Escalation != nil && found.Escalation.State == tool.Denied {
		return found, err
	}
	// Standing grants come first, so that one for a single run is not spent needlessly.
	err = grants(c, `WHERE tool = ? AND (session = ? OR scope = `+always+`) AND `+live+` ORDER BY scope DESC, seq`,
		[]any{q.Tool, sqldb.EscapeNUL(q.Session), a.now().UnixMicro()}, func(_ int64, g *tool.Grant) bool {
			if q.Covers(g) {
				found = Standing{Grant: g}
			}
			return found.Grant == nil
		})
	return found, err
}

// Escalate is Standing, except that where the operator has said nothing it stores the escalation
// and returns it. It refuses with ErrTooManyPending, or with the error of guard, which runs in the
// same transaction just before.
func (a *Approvals) Escalate(ctx context.Context, q Question, asked secret.Redacted[*pb.Escalation], maxPending int, guard func(sqldb.Conn) error) (found Standing, err error) {
	e := wire.FromEscalation(asked.Value())
	whole := e.Arguments
	e.Arguments = text.Head(whole, maxShownArguments)
	e.ArgumentsTruncated = len(e.Arguments) < len(whole)
	err = a.change(ctx, func(c sqldb.Conn) (err error) {
		if found, err = a.standing(c, q); err != nil || found != (Standing{}) {
			return err
		}
		if err := guard(c); err != nil {
			return err
		}
		var waiting int
		if err := c.One(`SELECT COUNT(*) FROM escalations WHERE session = ? AND state = `+pending+` AND expires > ?`,
			[]any{sqldb.EscapeNUL(q.Session), a.now().UnixMicro()}, &waiting); err != nil {
			return err
		} else if waiting >= maxPending {
			return ErrTooManyPending
		}
		change, record, err := a.stamp(c, e)
		if err != nil {
			return err
		}
		found.Escalation = e
		return c.Do(`INSERT INTO escalations (opened, settled, id, session, principal, digest, definition, state, expires, record, arguments)
			VALUES (?, 0, ?, ?, ?, ?, ?, `+pending+`, ?, ?, ?)`,
			change, e.ID, sqldb.EscapeNUL(q.Session), sqldb.EscapeNUL(q.Principal), q.Digest, q.Definition, e.Expires.UnixMicro(), record, []byte(whole))
	})
	return found, err
}

// stamp gives a change to an escalation its number, and redacts and encodes the escalation.
func (a *Approvals) stamp(c sqldb.Conn, e *tool.Escalation) (change int64, record []byte, err error) {
	if err := c.One(`UPDATE changes SET last = last + 1 RETURNING last`, nil, &change); err != nil {
		return 0, nil, err
	}
	// The arguments were redacted whole. Once they are cut, they would be taken for malformed ones.
	message := wire.Escalation(e)
	message.Arguments = ""
	message = secret.Message(a.secrets.Scope(), message).Value()
	message.Arguments = e.Arguments
	*e = *wire.FromEscalation(message)
	record, err = proto.Marshal(message)
	return change, record, err
}

// settle stores an escalation that is no longer pending.
func (a *Approvals) settle(c sqldb.Conn, e *tool.Escalation) error {
	change, record, err := a.stamp(c, e)
	if err != nil {
		return err
	}
	return c.Do(`UPDATE escalations SET state = ?, settled = ?, expires = ?, record = ? WHERE id = ?`,
		int64(e.State), change, e.Expires.UnixMicro(), record, e.ID)
}

// Decide lets decide change an escalation, given the grant that it has led to so far. If a pending
// escalation gets another state, that and the returned grant are stored together. A widened grant comes
// with one for a single run of the exact call, which lasts for ttl.
func (a *Approvals) Decide(ctx context.Context, id string, ttl time.Duration, decide func(*tool.Escalation, *tool.Grant) (*tool.Grant, error)) (e *tool.Escalation, g *tool.Grant, err error) {
	err = a.change(ctx, func(c sqldb.Conn) (err error) {
		var (
			record             []byte
			digest, definition string
			given              *tool.Grant
		)
		if err := c.One(`SELECT record, digest, definition FROM escalations WHERE id = ?`, []any{sqldb.EscapeNUL(id)}, &record, &digest, &definition); err != nil {
			return fmt.Errorf("escalation %q: %w", id, err)
		}
		if e, err = decodeEscalation(record); err != nil {
			return err
		}
		if err := grants(c, `WHERE escalation = ?`, []any{id}, func(_ int64, g *tool.Grant) bool { given = g; return false }); err != nil {
			return err
		}
		before := e.State
		if g, err = decide(e, given); err != nil {
			return err
		}
		if e.State == before {
			return nil
		}
		if err := a.settle(c, e); err != nil || g == nil {
			return err
		}
		g.Digest, g.Definition = digest, definition
		if err := a.insertGrant(c, g, id); err != nil || !g.Reach.Widened() {
			return err
		}
		return a.insertGrant(c, approval.SingleRun(g, ttl), id+approval.OnceSuffix)
	})
	return e, g, err
}

// Expire ends the pending escalations whose time is up.
func (a *Approvals) Expire(ctx context.Context) error {
	const due = `WHERE state = ` + pending + ` AND expires <= ?`
	now := a.now().UnixMicro()
	if found, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM escalations `+due, now); !found {
		return err
	}
	return a.change(ctx, func(c sqldb.Conn) error { return a.expireAll(c, due, now) })
}

func (a *Approvals) expireAll(c sqldb.Conn, where string, args ...any) error {
	var due []*tool.Escalation
	err := escalations(c, where, args, func(_ int64, e *tool.Escalation) bool { due = append(due, e); return true })
	for _, e := range due {
		e.State = tool.Expired
		if err == nil {
			err = a.settle(c, e)
		}
	}
	return err
}

// CloseSession ends the session's pending escalations and its grants, except those for always.
// Its budgets, keys and denials stay, or an agent could shed them.
func (a *Approvals) CloseSession(ctx context.Context, session string) error {
	return a.change(ctx, func(c sqldb.Conn) error {
		if err := c.Do(`UPDATE grants SET revoked = 1 WHERE session = ? AND scope <> `+always, sqldb.EscapeNUL(session)); err != nil {
			return err
		}
		return a.expireAll(c, `WHERE session = ? AND state = `+pending, sqldb.EscapeNUL(session))
	})
}

func decodeEscalation(record []byte) (*tool.Escalation, error) {
	e := &pb.Escalation{}
	err := proto.Unmarshal(record, e)
	return wire.FromEscalation(e), err
}

func escalations(c sqldb.Conn, clauses string, args []any, yield func(position int64, e *tool.Escalation) bool) error {
	var (
		position int64
		record   []byte
	)
	return c.Each(`SELECT opened, record FROM escalations `+clauses, args, []any{&position, &record}, func() error {
		e, err := decodeEscalation(record)
		if err == nil && !yield(position, e) {
			return sqldb.ErrEnough
		}
		return err
	})
}

// Escalation returns an escalation, with its arguments whole if asked.
func (a *Approvals) Escalation(ctx context.Context, id string, whole bool) (*tool.Escalation, error) {
	_ = a.Expire(ctx) // A journal that is full can still be read.
	var record, arguments []byte
	if err := a.db.Reader(ctx).One(`SELECT record, arguments FROM escalations WHERE id = ?`, []any{sqldb.EscapeNUL(id)}, &record, &arguments); err != nil {
		return nil, fmt.Errorf("escalation %q: %w", id, err)
	}
	e, err := decodeEscalation(record)
	if whole {
		e.Arguments, e.ArgumentsTruncated = string(arguments), false
	}
	return e, err
}

// Escalations yields those past a position, oldest first. A zero state or session matches all.
func (a *Approvals) Escalations(ctx context.Context, state tool.EscalationState, session string, after int64, limit int, yield func(position int64, e *tool.Escalation) bool) error {
	_ = a.Expire(ctx) // A journal that is full can still be read.
	return escalations(a.db.Reader(ctx), `WHERE opened > ? AND ? IN (0, state) AND ? IN ('', session) ORDER BY opened LIMIT ?`,
		[]any{after, int64(state), sqldb.EscapeNUL(session), limit}, yield)
}

// PendingIDs returns the ids of the escalations that wait, oldest first. It reads no record, and so
// is cheap enough to poll.
func (a *Approvals) PendingIDs(ctx context.Context, limit int) (ids []string, err error) {
	var id string
	err = a.db.Reader(ctx).Each(`SELECT id FROM escalations WHERE state = `+pending+` AND expires > ? ORDER BY opened + 0 LIMIT ?`,
		[]any{a.now().UnixMicro(), limit}, []any{&id}, func() error { ids = append(ids, id); return nil })
	return ids, err
}
