package approvals

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxShownArguments is how much of its arguments an escalation carries, except from Escalation.
const maxShownArguments = 64 << 10

// stamp gives a change to an escalation its number, and redacts and encodes the escalation.
func (a *Approvals) stamp(tx *sqldb.Tx, e *tool.Escalation) (change int64, record []byte, err error) {
	if err := tx.One(`UPDATE changes SET last = last + 1 RETURNING last`, nil, &change); err != nil {
		return 0, nil, err
	}
	// The arguments were redacted whole. Once they are cut, they would be taken for malformed ones.
	message := wire.Escalation(e)
	message.Arguments, message.ArgumentsPatch = "", ""
	message = secret.Message(a.secrets.Masker(), message).Value()
	message.Arguments, message.ArgumentsPatch = e.Arguments, e.Patch
	*e = *wire.FromEscalation(message)
	if err := a.announce(tx, message); err != nil {
		return 0, nil, err
	}
	record, err = proto.Marshal(message)
	return change, record, err
}

// close stores an escalation that is no longer pending.
func (a *Approvals) close(tx *sqldb.Tx, e *tool.Escalation) error {
	change, record, err := a.stamp(tx, e)
	if err != nil {
		return err
	}
	tx.Do(`DELETE FROM askers WHERE escalation = ?`, e.ID)
	// An agent can end escalations as fast as it opens them, so these keep only what their record shows.
	if e.End != 0 && e.End != tool.Lifted {
		tx.Do(`UPDATE escalations SET arguments = ? WHERE id = ?`, []byte{}, e.ID)
	}
	tx.Do(`UPDATE escalations SET state = ?, settled = ?, expires = ?, record = ? WHERE id = ?`,
		int64(e.State), change, e.Expires.UnixMicro(), record, e.ID)
	return nil
}

// A Decider may change an escalation, given the grant that it has led to so far, and returns its grant.
type Decider func(*tool.Escalation, *tool.Grant) (*tool.Grant, error)

// Decide stores what decide makes of an escalation, and of any more, all or none. It returns the first. A widened
// grant comes with one for a single run of the exact call, which lasts for ttl.
func (a *Approvals) Decide(ctx context.Context, id string, ttl time.Duration, decide Decider, more ...string) (e *tool.Escalation, g *tool.Grant, err error) {
	err = a.change(ctx, func(tx *sqldb.Tx) (err error) {
		e, g, err = a.decide(tx, id, ttl, decide)
		for i := 0; i < len(more) && err == nil; i++ {
			_, _, err = a.decide(tx, more[i], ttl, decide)
		}
		return err
	})
	return e, g, err
}

func (a *Approvals) decide(tx *sqldb.Tx, id string, ttl time.Duration, decide Decider) (e *tool.Escalation, g *tool.Grant, err error) {
	var (
		record                              []byte
		digest, definition, behaviour, seen string
		given                               *tool.Grant
	)
	if err := tx.One(`SELECT record, digest, definition, behaviour, seen FROM escalations WHERE id = ?`, []any{id}, &record, &digest, &definition, &behaviour, &seen); err != nil {
		return nil, nil, fmt.Errorf("escalation %q: %w", id, err)
	}
	if e, err = decodeEscalation(record); err != nil {
		return nil, nil, err
	}
	if err := grants(tx.Reader, `WHERE escalation = ?`, []any{id}, func(_ int64, g *tool.Grant) bool { given = g; return false }); err != nil {
		return nil, nil, err
	}
	before := e.State
	if g, err = decide(e, given); err != nil || e.State == before {
		return e, g, err
	}
	if err := a.close(tx, e); err != nil || g == nil {
		return e, g, err
	}
	g.Digest, g.Definition, g.Behaviour, g.Seen = digest, definition, behaviour, seen
	if err := a.insertGrant(tx, g, id); err != nil || !g.Reach.Widened() {
		return e, g, err
	}
	return e, g, a.insertGrant(tx, approval.SingleRun(g, ttl), id+approval.OnceSuffix)
}

// Expire ends the pending escalations whose time is up.
func (a *Approvals) Expire(ctx context.Context) error {
	const due = `WHERE state = ` + pending + ` AND expires <= ?`
	now := a.now()
	a.forgetExpired(now)
	if found, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM escalations `+due, now); !found {
		return err
	}
	return a.change(ctx, func(tx *sqldb.Tx) error { return a.expireAll(tx, 0, due, now) })
}

func (a *Approvals) expireAll(tx *sqldb.Tx, end tool.End, where string, args ...any) error {
	var due []*tool.Escalation
	err := escalations(tx.Reader, where, args, func(_ int64, e *tool.Escalation) bool { due = append(due, e); return true })
	for _, e := range due {
		e.State, e.End = tool.Expired, end
		if end != 0 {
			e.Expires = a.now()
		}
		if err == nil {
			err = a.close(tx, e)
		}
	}
	return err
}

// CloseKey ends the pending escalations whose calls were sent under no other key than this.
func (a *Approvals) CloseKey(ctx context.Context, session, key string) error {
	args := []any{session, key}
	if found, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM askers WHERE session = ? AND key = ?`, args...); !found {
		return err
	}
	return a.change(ctx, func(tx *sqldb.Tx) error {
		err := a.expireAll(tx, tool.Interrupted, `WHERE id IN (SELECT escalation FROM askers k WHERE session = ? AND key = ?
			AND NOT EXISTS (SELECT 1 FROM askers WHERE escalation = k.escalation AND key <> k.key))`, args...)
		if err != nil {
			return err
		}
		tx.Do(`DELETE FROM askers WHERE session = ? AND key = ?`, args...)
		return nil
	})
}

// CloseSession ends the session's pending escalations and its grants, except those for always.
// Its budgets, keys and denials stay, or an agent could shed them.
func (a *Approvals) CloseSession(ctx context.Context, session string) error {
	return a.change(ctx, func(tx *sqldb.Tx) error {
		tx.Do(`UPDATE grants SET revoked = 1 WHERE session = ? AND scope <> `+always, session)
		return a.expireAll(tx, 0, `WHERE session = ? AND state = `+pending, session)
	})
}

func decodeEscalation(record []byte) (*tool.Escalation, error) {
	e := &pb.Escalation{}
	err := proto.Unmarshal(record, e)
	return wire.FromEscalation(e), err
}

func escalations(r sqldb.Reader, clauses string, args []any, yield func(position int64, e *tool.Escalation) bool) error {
	var (
		position int64
		record   []byte
	)
	return r.Each(`SELECT opened, record FROM escalations `+clauses, args, []any{&position, &record}, func() error {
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
	if err := a.db.Reader(ctx).One(`SELECT record, arguments FROM escalations WHERE id = ?`, []any{id}, &record, &arguments); err != nil {
		return nil, fmt.Errorf("escalation %q: %w", id, err)
	}
	e, err := decodeEscalation(record)
	if whole && len(arguments) > 0 {
		e.Arguments, e.ArgumentsTruncated = string(arguments), false
	}
	return e, err
}

// Escalations yields those past a position, oldest first. A zero state or session matches all.
func (a *Approvals) Escalations(ctx context.Context, state tool.EscalationState, session string, after int64, limit int, yield func(position int64, e *tool.Escalation) bool) error {
	_ = a.Expire(ctx) // A journal that is full can still be read.
	return escalations(a.db.Reader(ctx), `WHERE opened > ? AND ? IN (0, state) AND ? IN ('', session) ORDER BY opened LIMIT ?`,
		[]any{after, int64(state), session, limit}, yield)
}

// Denials is Escalations for the denials that still apply.
func (a *Approvals) Denials(ctx context.Context, limit int, yield func(position int64, e *tool.Escalation) bool) error {
	return escalations(a.db.Reader(ctx), `WHERE state = `+denied+` AND expires > ? ORDER BY settled DESC LIMIT ?`, []any{a.now(), limit}, yield)
}

// Pending gives the ids of the escalations that wait: the oldest of each session, then the second of each, and
// so on. It reads no record, and so is cheap enough to poll.
func (a *Approvals) Pending(ctx context.Context, limit int) ([]string, error) {
	return sqldb.Column[string](a.db.Reader(ctx), `SELECT id FROM escalations WHERE state = `+pending+` AND expires > ?
		ORDER BY ROW_NUMBER() OVER (PARTITION BY session ORDER BY opened), opened LIMIT ?`, a.now(), limit)
}
