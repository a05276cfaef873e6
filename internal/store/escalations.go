package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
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
func (s *Store) Standing(ctx context.Context, q Question) (Standing, error) {
	return s.standing(s.db.reader(ctx), q)
}

func (s *Store) standing(c conn, q Question) (Standing, error) {
	var found Standing
	err := escalations(c, `WHERE session = ? AND digest = ? AND principal = ? AND definition = ? AND state IN (1, 3) AND expires > ?`,
		[]any{column(q.Session), q.Digest, column(q.Principal), q.Definition, s.Now().UnixMicro()},
		func(_ int64, e *tool.Escalation) bool { found.Escalation = e; return e.State != tool.Denied })
	if err != nil || found.Escalation != nil && found.Escalation.State == tool.Denied {
		return found, err
	}
	// Standing grants come first, so that one for a single run is not spent needlessly.
	err = grants(c, `WHERE tool = ? AND (session = ? OR scope = 3) AND `+live+` ORDER BY scope DESC, seq`,
		[]any{q.Tool, column(q.Session), s.Now().UnixMicro()}, func(_ int64, g *tool.Grant) bool {
			if q.Covers(g) {
				found = Standing{Grant: g}
			}
			return found.Grant == nil
		})
	return found, err
}

// Escalate is Standing, except that where the operator has said nothing it stores e and returns it.
// It refuses with ErrTooManyPending, or as Begin would for the claim.
func (s *Store) Escalate(ctx context.Context, q Question, claim Claim, e tool.Escalation, maxPending int) (found Standing, err error) {
	whole := e.Arguments
	e.Arguments = text.Head(whole, maxShownArguments)
	e.ArgumentsTruncated = len(e.Arguments) < len(whole)
	err = s.changeApprovals(ctx, func(c conn) (err error) {
		if found, err = s.standing(c, q); err != nil || found != (Standing{}) {
			return err
		}
		// The call's twin may have spent the grant that this one found gone.
		if _, err := keyFree(c, q.Session, claim); err != nil {
			return err
		}
		var pending int
		if err := c.one(`SELECT COUNT(*) FROM escalations WHERE session = ? AND state = 1 AND expires > ?`,
			[]any{column(q.Session), s.Now().UnixMicro()}, &pending); err != nil {
			return err
		} else if pending >= maxPending {
			return refusal{ErrTooManyPending}
		}
		change, record, err := stamp(c, &e)
		if err != nil {
			return err
		}
		found.Escalation = &e
		return c.do(`INSERT INTO escalations VALUES (?, 0, ?, ?, ?, ?, ?, 1, ?, ?, ?)`, change, e.ID, column(q.Session), column(q.Principal),
			q.Digest, q.Definition, e.Expires.UnixMicro(), record, []byte(whole))
	})
	return found, err
}

// stamp gives a change to an escalation its number, and encodes the escalation.
func stamp(c conn, e *tool.Escalation) (change int64, record []byte, err error) {
	if err := c.one(`UPDATE changes SET last = last + 1 RETURNING last`, nil, &change); err != nil {
		return 0, nil, err
	}
	record, err = proto.Marshal(wire.Escalation(e))
	return change, record, err
}

func settle(c conn, e *tool.Escalation) error {
	change, record, err := stamp(c, e)
	if err != nil {
		return err
	}
	return c.do(`UPDATE escalations SET state = ?, settled = ?, expires = ?, record = ? WHERE id = ?`,
		int64(e.State), change, e.Expires.UnixMicro(), record, e.ID)
}

// changeApprovals runs one change to escalations or grants at a time, and wakes those who wait for one.
func (s *Store) changeApprovals(ctx context.Context, op func(conn) error) error {
	var before, after int64
	err := s.db.write(ctx, synced, func(c conn) error {
		if err := c.one(`UPDATE changes SET last = last RETURNING last`, nil, &before); err != nil {
			return err
		}
		if err := op(c); err != nil {
			return err
		}
		if err := c.one(`SELECT last FROM changes`, nil, &after); err != nil || after == before || !c.shared {
			return err
		}
		return c.do(`NOTIFY ` + channel)
	})
	if err == nil && after != before {
		s.wake()
	}
	return err
}

func (s *Store) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// Changed returns a channel that is closed at the next change to any escalation.
func (s *Store) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// Decide lets decide change an escalation, given the grant that it has led to so far. If a pending
// escalation gets another state, that and the returned grant are stored together.
func (s *Store) Decide(ctx context.Context, id string, decide func(*tool.Escalation, *tool.Grant) (*tool.Grant, error)) (e *tool.Escalation, g *tool.Grant, err error) {
	err = s.changeApprovals(ctx, func(c conn) (err error) {
		var (
			record             []byte
			digest, definition string
			given              *tool.Grant
		)
		if err := c.one(`SELECT record, digest, definition FROM escalations WHERE id = ?`, []any{column(id)}, &record, &digest, &definition); err != nil {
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
			return refusal{err}
		}
		if e.State == before {
			return nil
		}
		if err := settle(c, e); err != nil || g == nil {
			return err
		}
		g.Digest, g.Definition = digest, definition
		return insertGrant(c, g)
	})
	return e, g, err
}

// expire ends the pending escalations whose time is up.
func (s *Store) expire(ctx context.Context) error {
	const due = `WHERE state = 1 AND expires <= ?`
	now := s.Now().UnixMicro()
	if err := s.db.reader(ctx).one(`SELECT 1 FROM escalations `+due, []any{now}, new(int)); Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	return s.changeApprovals(ctx, func(c conn) error { return expireAll(c, due, now) })
}

func expireAll(c conn, where string, args ...any) error {
	var due []*tool.Escalation
	err := escalations(c, where, args, func(_ int64, e *tool.Escalation) bool { due = append(due, e); return true })
	for _, e := range due {
		if e.State = tool.Expired; err == nil {
			err = settle(c, e)
		}
	}
	return err
}

// CloseSession ends the session's pending escalations and its grants, except those for always.
// Its budgets, keys and denials stay, or an agent could shed them.
func (s *Store) CloseSession(ctx context.Context, session string) error {
	return s.changeApprovals(ctx, func(c conn) error {
		if err := c.do(`UPDATE grants SET revoked = 1 WHERE session = ? AND scope <> 3`, column(session)); err != nil {
			return err
		}
		return expireAll(c, `WHERE session = ? AND state = 1`, column(session))
	})
}

func decodeEscalation(record []byte) (*tool.Escalation, error) {
	e := &pb.Escalation{}
	err := proto.Unmarshal(record, e)
	return wire.FromEscalation(e), err
}

func escalations(c conn, clauses string, args []any, yield func(position int64, e *tool.Escalation) bool) error {
	var (
		position int64
		record   []byte
	)
	return c.each(`SELECT opened, record FROM escalations `+clauses, args, []any{&position, &record}, func() error {
		e, err := decodeEscalation(record)
		if err == nil && !yield(position, e) {
			return errEnough
		}
		return err
	})
}

// Escalation returns an escalation, with its arguments whole if asked.
func (s *Store) Escalation(ctx context.Context, id string, whole bool) (*tool.Escalation, error) {
	_ = s.expire(ctx) // A journal that is full can still be read.
	var record, arguments []byte
	if err := s.db.reader(ctx).one(`SELECT record, arguments FROM escalations WHERE id = ?`, []any{column(id)}, &record, &arguments); err != nil {
		return nil, fmt.Errorf("escalation %q: %w", id, err)
	}
	e, err := decodeEscalation(record)
	if whole {
		e.Arguments, e.ArgumentsTruncated = string(arguments), false
	}
	return e, err
}

// Escalations yields those past a position, oldest first. A zero state or session matches all.
func (s *Store) Escalations(ctx context.Context, state tool.EscalationState, session string, after int64, limit int, yield func(position int64, e *tool.Escalation) bool) error {
	_ = s.expire(ctx) // A journal that is full can still be read.
	return escalations(s.db.reader(ctx), `WHERE opened > ? AND ? IN (0, state) AND ? IN ('', session) ORDER BY opened LIMIT ?`,
		[]any{after, int64(state), column(session), limit}, yield)
}

// Watch sends the pending escalations, and then each change in order, until ctx ends or send fails.
// It holds no connection while it sends, so a slow watcher stalls nobody, and it misses nothing.
func (s *Store) Watch(ctx context.Context, send func(*tool.Escalation) error) error {
	_ = s.expire(ctx) // A journal that is full can still be read.
	var start int64
	if err := s.db.reader(ctx).one(`SELECT last FROM changes`, nil, &start); err != nil {
		return err
	}
	for after := int64(0); ; {
		changed := s.Changed()
		var (
			batch  []*tool.Escalation
			record []byte
			opened int64
		)
		// An escalation changes twice: when it opens, and when it is settled.
		err := s.db.reader(ctx).each(`SELECT opened AS change, 1, record FROM escalations WHERE opened > ? AND (settled = 0 OR settled > ?)
			UNION ALL SELECT settled, 0, record FROM escalations WHERE settled > ? ORDER BY 1 LIMIT 32`,
			[]any{after, start, max(after, start)}, []any{&after, &opened, &record}, func() error {
				e, err := decodeEscalation(record)
				if opened == 1 {
					e.State, e.Decided, e.DecidedBy, e.DecisionReason, e.Scope = tool.Pending, time.Time{}, "", "", 0
				}
				batch = append(batch, e)
				return err
			})
		for _, e := range batch {
			if err == nil {
				err = send(e)
			}
		}
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}
