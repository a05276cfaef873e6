package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The ways in which a resolution, or a write, is refused.
var (
	ErrNotUnknown = errors.New("the call is not one whose outcome is unknown and unsettled")
	// ErrRepeat means that the same write, or an unknown outcome, came after the chain had looked.
	ErrRepeat = errors.New("the call may repeat another")
)

// unresolved is the condition on the table unknowns for a call that nobody has settled.
const unresolved = "outcome = 0"

// IsUnresolved is the SQL condition that the call whose id is in the column has an unknown, unsettled outcome.
func IsUnresolved(column string) string {
	return `EXISTS (SELECT 1 FROM unknowns WHERE execution = ` + column + ` AND ` + unresolved + `)`
}

// noteUnknown follows the row of a call that has just ended with its outcome unknown.
func (j *Journal) noteUnknown(c sqldb.Conn, call *pb.Call) error {
	if err := j.announce(c, call); err != nil {
		return err
	}
	return c.Do(`INSERT INTO unknowns (execution, session, tool, digest, key, position, since, outcome, settled, told)
		SELECT id, session, tool, digest, key, position, CAST(? AS BIGINT), 0, 0, 0 FROM calls WHERE id = ?`, j.now().UnixMicro(), string(idOf(call)))
}

// A Write is a call that may write, as far as it can repeat another.
type Write struct {
	Session, Tool string
	// Digest identifies the principal, the tool and the repaired arguments.
	Digest string
}

// Earlier is what a write could repeat.
type Earlier struct {
	// Running is the same write, if that has begun and not ended.
	Running tool.ExecutionID
	// Unknowns holds those of the session and the tool that may matter, oldest first.
	Unknowns []effect.Unknown
}

// Earlier looks for what a write could repeat. Of unknowns with other arguments it gives those since a time.
func (j *Journal) Earlier(ctx context.Context, w Write, since time.Time) (Earlier, error) {
	return earlier(j.db.Reader(ctx), w, since)
}

func earlier(c sqldb.Conn, w Write, since time.Time) (found Earlier, err error) {
	// The open calls come first, so that one which ends meanwhile is seen by the second query.
	err = c.One(`SELECT id FROM calls WHERE `+isOpen+` AND digest = ? AND session || '' = ?`, []any{w.Digest, sqldb.EscapeNUL(w.Session)}, &found.Running)
	if err != nil && !errors.Is(err, sqldb.ErrNotFound) {
		return found, err
	}
	found.Unknowns, err = unknowns(c, `session = ? AND tool = ? AND (digest = ? OR since > ?) ORDER BY since, execution`,
		sqldb.EscapeNUL(w.Session), w.Tool, w.Digest, since.UnixMicro())
	return found, err
}

func unknowns(c sqldb.Conn, where string, args ...any) (all []effect.Unknown, err error) {
	var (
		u                    effect.Unknown
		since, settled, told int64
	)
	at := func(micros int64) time.Time {
		if micros == 0 {
			return time.Time{}
		}
		return time.UnixMicro(micros)
	}
	err = c.Each(`SELECT execution, digest, key, position, since, outcome, settled, told FROM unknowns WHERE `+where, args,
		[]any{&u.ID, &u.Digest, &u.Key.Name, &u.Key.Position, &since, &u.Outcome, &settled, &told}, func() error {
			u.Key.Name, u.Since, u.Settled, u.Told = sqldb.UnescapeNUL(u.Key.Name), at(since), at(settled), at(told)
			all = append(all, u)
			return nil
		})
	return all, err
}

// Unchanged returns the charge that refuses with ErrRepeat unless the write could still repeat no
// more than was seen. redone is the unknown that the write does again, if any.
func Unchanged(w Write, since time.Time, seen Earlier, redone tool.ExecutionID) func(sqldb.Conn) error {
	return func(c sqldb.Conn) error {
		if err := c.Lock("write", w.Session, w.Digest); err != nil {
			return err
		}
		now, err := earlier(c, w, since)
		var rival tool.ExecutionID
		if err == nil && redone != "" {
			rival, err = redoneBy(c, w, redone)
		}
		if err == nil && (now.Running != "" || rival != "" || !slices.Equal(now.Unknowns, seen.Unknowns)) {
			return ErrRepeat
		}
		return err
	}
}

// RedoneBy returns the call that made the same write with success after the given one, or "".
func (j *Journal) RedoneBy(ctx context.Context, w Write, after tool.ExecutionID) (tool.ExecutionID, error) {
	return redoneBy(j.db.Reader(ctx), w, after)
}

func redoneBy(c sqldb.Conn, w Write, after tool.ExecutionID) (id tool.ExecutionID, err error) {
	err = c.One(`SELECT id FROM calls WHERE session = ? AND seq > (SELECT seq FROM calls WHERE id = ?) AND digest = ? AND status = ? ORDER BY seq LIMIT 1`,
		[]any{sqldb.EscapeNUL(w.Session), string(after), w.Digest, int64(tool.OK)}, &id)
	if errors.Is(err, sqldb.ErrNotFound) {
		return "", nil
	}
	return id, err
}

// WroteSince reports whether a call of the write's tool and session, made after the given one, did act or may have.
func (j *Journal) WroteSince(ctx context.Context, w Write, after tool.ExecutionID) (bool, error) {
	return j.db.Reader(ctx).Exists(`SELECT 1 FROM calls WHERE session = ? AND seq > (SELECT seq FROM calls WHERE id = ?) AND tool = ? AND status IN (?, ?) LIMIT 1`,
		sqldb.EscapeNUL(w.Session), string(after), w.Tool, int64(tool.OK), int64(tool.OutcomeUnknown))
}

// Told notes that a call's session has heard that it was applied.
func (j *Journal) Told(ctx context.Context, id tool.ExecutionID, session string) error {
	return j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) error {
		return c.Do(`UPDATE unknowns SET told = ? WHERE execution = ? AND session = ? AND told = 0`, j.now().UnixMicro(), string(id), sqldb.EscapeNUL(session))
	})
}

// Unknown returns what is kept of a call that ended with its outcome unknown, or sqldb.ErrNotFound.
func (j *Journal) Unknown(ctx context.Context, id tool.ExecutionID) (effect.Unknown, error) {
	found, err := unknowns(j.db.Reader(ctx), `execution = ?`, sqldb.EscapeNUL(string(id)))
	if len(found) == 0 {
		return effect.Unknown{}, cmp.Or(err, sqldb.ErrNotFound)
	}
	return found[0], nil
}

// Unresolved gives yield the id and the tool of each call whose outcome is unknown and unsettled,
// oldest first, until it returns false. It reads no record, and so is cheap enough to poll.
func (j *Journal) Unresolved(ctx context.Context, yield func(id tool.ExecutionID, tool string) bool) error {
	var (
		id   tool.ExecutionID
		name string
	)
	return j.db.Reader(ctx).Each(`SELECT execution, tool FROM unknowns WHERE `+unresolved+` ORDER BY since, execution`, nil, []any{&id, &name}, func() error {
		if !yield(id, name) {
			return sqldb.ErrEnough
		}
		return nil
	})
}

// CountUnresolved is the number of calls that Unresolved would give.
func (j *Journal) CountUnresolved(ctx context.Context) (n int, err error) {
	err = j.db.Reader(ctx).One(`SELECT COUNT(*) FROM unknowns WHERE `+unresolved, nil, &n)
	return n, err
}

// Resolve settles an unknown outcome. A call that was not applied gives back its key and what it
// took in other ledgers. The same outcome a second time changes nothing. It refuses with ErrNotUnknown.
func (j *Journal) Resolve(ctx context.Context, id tool.ExecutionID, resolution secret.Redacted[*pb.Resolution]) (call *pb.Call, err error) {
	outcome := resolution.Value().GetOutcome()
	err = j.db.Write(ctx, sqldb.Synced, func(c sqldb.Conn) error {
		var (
			e      = ending{call: &pb.Call{}}
			record []byte
		)
		// The update takes the row's lock.
		if err := c.One(`UPDATE calls SET owner = owner WHERE id = ? RETURNING record, key, position`,
			[]any{sqldb.EscapeNUL(string(id))}, &record, &e.key.Name, &e.key.Position); err != nil {
			return fmt.Errorf("call %q: %w", id, err)
		}
		if err := proto.Unmarshal(record, e.call); err != nil {
			return err
		}
		call, e.key.Name = e.call, sqldb.UnescapeNUL(e.key.Name)
		if earlier := call.GetResolution(); earlier.GetOutcome() == outcome {
			return nil
		} else if earlier != nil {
			return fmt.Errorf("%w: %s gave it the other outcome", ErrNotUnknown, earlier.GetDecidedBy())
		}
		n, err := c.Exec(`UPDATE unknowns SET outcome = ?, settled = ? WHERE execution = ?`, int64(outcome), j.now().UnixMicro(), string(id))
		if err != nil || n == 0 {
			return cmp.Or(err, fmt.Errorf("%w: `sidecar history --unresolved` lists those that are", ErrNotUnknown))
		}
		call.Resolution = resolution.Value()
		if record, err = proto.Marshal(call); err != nil {
			return err
		}
		if err := c.Do(`UPDATE calls SET record = ? WHERE id = ?`, record, string(id)); err != nil || outcome == tool.Applied {
			return err
		}
		return j.refund(c, &e)
	})
	return call, err
}
