package approvals

import (
	"context"
	"errors"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// ErrDeniedMeanwhile refuses a call that has been denied since the gate looked.
var ErrDeniedMeanwhile = errors.New("the call has been denied since the gate looked")

// Standing says what the operator has said of a call. It changes nothing.
func (a *Approvals) Standing(ctx context.Context, q *approval.Question) (approval.Standing, error) {
	return a.standing(a.db.Reader(ctx), q)
}

func (a *Approvals) standing(r sqldb.Reader, q *approval.Question) (approval.Standing, error) {
	open, err := askedAbout(r, q, ` AND state IN (`+pending+`, `+denied+`) AND expires > ?`, a.now())
	if err != nil {
		return approval.Standing{}, err
	}
	var given []*tool.Grant
	err = grants(r, `WHERE tool = ? AND (session = ? OR scope = `+always+`) AND (exact = 0 OR digest IN (?, ?)) AND `+live+` ORDER BY seq`,
		[]any{q.Tool, q.Session, q.Digest.Now, q.Digest.Old, a.now()}, func(_ int64, g *tool.Grant) bool { given = append(given, g); return true })
	return q.Standing(open, given), err
}

// sameCall is the condition for the escalations of a question's call, whatever the gate found then.
// Those of release 0.1 have only a digest.
func sameCall(q *approval.Question) (where string, args []any) {
	return `WHERE opened IN (SELECT opened FROM escalations WHERE session = ? AND asked IN (?, ?) UNION SELECT opened FROM escalations WHERE session = ? AND digest IN (?, ?))
		AND principal = ?`, []any{q.Session, q.Call.Now, q.Call.Old, q.Session, q.Digest.Now, q.Digest.Old, q.Principal}
}

// askedAbout gives the escalations of a question's call that the further clauses pick.
func askedAbout(r sqldb.Reader, q *approval.Question, clauses string, more ...any) (all []approval.Asked, err error) {
	var (
		row    approval.Asked
		record []byte
	)
	where, args := sameCall(q)
	err = r.Each(`SELECT asked, digest, definition, behaviour, seen, record FROM escalations `+where+clauses, append(args, more...),
		[]any{&row.Call, &row.Digest, &row.Definition, &row.Behaviour, &row.Seen, &record}, func() (err error) {
			row.Escalation, err = decodeEscalation(record)
			all = append(all, row)
			return err
		})
	return all, err
}

// An Ask is a call that needs approval.
type Ask struct {
	*approval.Question
	// Escalation is the one to open for it.
	Escalation secret.Redacted[*pb.Escalation]
	// Guard runs in the transaction, just before that is opened, and can refuse.
	Guard func(*sqldb.Tx) error
}

// Escalate is Standing, except that where the operator has said nothing it stores the escalation and returns it. It
// refuses with a *tool.Error if the session has no room for it, or with the error of its guard.
//
// The others ask with it, in the same transaction, and count as one with it against max_pending. Any of them that
// would be refused is left to ask by itself.
func (a *Approvals) Escalate(ctx context.Context, limits approval.Settings, first Ask, others ...Ask) (found approval.Standing, err error) {
	asks, parent := append([]Ask{first}, others...), first.Escalation.Value().GetParentExecutionId()
	err = a.change(ctx, func(tx *sqldb.Tx) (err error) {
		var (
			outside int
			held    int64
		)
		err = tx.One(`SELECT COUNT(CASE WHEN parent = '' OR parent <> ? THEN 1 END), CAST(COALESCE(SUM(size), 0) AS BIGINT)
			FROM escalations WHERE session = ? AND state = `+pending+` AND expires > ?`, []any{parent, first.Session, a.now()}, &outside, &held)
		var fresh []int
		seen := map[approval.Digests]bool{}
		for i := 0; i < len(asks) && err == nil; i++ {
			var standing approval.Standing
			switch standing, err = a.standing(tx.Reader, asks[i].Question); {
			case seen[asks[i].Digest]:
			case standing == approval.Standing{}:
				fresh = append(fresh, i)
			case standing.Escalation != nil && !standing.Denied() && string(standing.Escalation.Parent) != parent:
				outside-- // An earlier run of the group opened it.
			}
			if seen[asks[i].Digest] = true; i == 0 {
				found = standing
			}
		}
		for _, i := range fresh {
			if err != nil {
				break
			}
			var e *tool.Escalation
			if e, err = a.escalate(tx, asks[i], limits, outside, &held); i == 0 {
				found.Escalation = e
			} else if errors.As(err, new(*tool.Error)) || errors.Is(err, claims.ErrOvertaken) {
				err = nil
			}
		}
		return err
	})
	return found, err
}

// escalate opens an escalation, where its session has so many outside its group, and holds so many bytes.
func (a *Approvals) escalate(tx *sqldb.Tx, ask Ask, limits approval.Settings, outside int, held *int64) (*tool.Escalation, error) {
	q, e := ask.Question, wire.FromEscalation(ask.Escalation.Value())
	whole := e.Arguments
	e.Arguments = text.Head(whole, maxShownArguments)
	e.ArgumentsTruncated = len(e.Arguments) < len(whole)
	if err := ask.Guard(tx); err != nil {
		return nil, err
	}
	var (
		replaced int
		freed    int64
	)
	where, args := sameCall(q)
	if err := tx.One(`SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM escalations `+where+` AND state = `+pending, args, &replaced, &freed); err != nil {
		return nil, err
	}
	if refusal := limits.CheckRoom(len(whole), outside-replaced, *held-freed); refusal != nil {
		return nil, refusal
	}
	if err := a.replace(tx, q, e); err != nil {
		return nil, err
	}
	change, record, err := a.stamp(tx, e)
	if err != nil {
		return nil, err
	}
	*held += int64(len(whole)) - freed
	tx.Do(`INSERT INTO escalations (opened, settled, id, parent, session, principal, asked, digest, definition, behaviour, seen, state, expires, record, arguments, size)
		VALUES (?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, `+pending+`, ?, ?, ?, ?)`,
		change, e.ID, e.Parent, q.Session, q.Principal, q.Call.Now, q.Digest.Now, q.Definition, q.Behaviour, q.Seen,
		e.Expires.UnixMicro(), record, []byte(whole), len(whole))
	return e, addAsker(tx, e.ID, q)
}

// replace ends what is pending for the same call, and says in e why an earlier escalation no longer fits.
func (a *Approvals) replace(tx *sqldb.Tx, q *approval.Question, e *tool.Escalation) error {
	found, err := askedAbout(tx.Reader, q, ` ORDER BY opened DESC LIMIT 1`)
	if err != nil || len(found) == 0 {
		return err
	}
	last := found[0]
	granted, err := tx.Exists(`SELECT 1 FROM grants WHERE escalation = ? AND `+live, last.ID, a.now())
	why := q.WhyAgain(last, granted)
	if err != nil || why == "" {
		return err
	}
	e.Replaces, e.Reason = last.ID, e.Reason+" "+why+" since "+last.ID+" asked about the same call, so this replaces it."
	where, args := sameCall(q)
	return a.expireAll(tx, tool.Replaced, where+` AND state = `+pending, args...)
}

func addAsker(tx *sqldb.Tx, id string, q *approval.Question) error {
	tx.Do(`INSERT INTO askers (escalation, session, key) SELECT id, session, CAST(? AS TEXT) FROM escalations WHERE id = ? AND state = `+pending+`
		ON CONFLICT DO NOTHING`, q.Key, id)
	return nil
}

// Join notes that a call depends on a pending escalation, which an interrupt of another key then leaves alone.
func (a *Approvals) Join(ctx context.Context, id string, q *approval.Question) error {
	if known, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM askers WHERE escalation = ? AND key = ?`, id, q.Key); known || err != nil {
		return err
	}
	return a.change(ctx, func(tx *sqldb.Tx) error { return addAsker(tx, id, q) })
}

// NotNeeded ends the pending escalations of a call that is let through without them. It refuses with
// ErrDeniedMeanwhile.
func (a *Approvals) NotNeeded(ctx context.Context, q *approval.Question) error {
	where, args := sameCall(q)
	where += ` AND state = ` + pending
	var id string
	if err := a.db.Reader(ctx).One(`SELECT id FROM escalations `+where, args, &id); errors.Is(err, sqldb.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return a.change(ctx, func(tx *sqldb.Tx) error {
		if lost, err := tx.Exists(`SELECT 1 FROM escalations WHERE id = ? AND state = `+denied, id); err != nil {
			return err
		} else if lost {
			return ErrDeniedMeanwhile
		}
		return a.expireAll(tx, tool.NotNeeded, where, args...)
	})
}
