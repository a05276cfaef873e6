package journal

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// notUnknown is the condition for a call that did not end with its outcome unknown.
const notUnknown = `NOT EXISTS (SELECT 1 FROM unknowns WHERE execution = calls.id)`

// Expiries drop what is older than the retention time.
// Keys go before calls, and a key is never older than its call, so a key always has its result. A call
// whose outcome is unknown stays, with its key, until the retention time after it was settled.
var Expiries = []string{
	`DELETE FROM unknowns WHERE execution IN (SELECT execution FROM unknowns WHERE outcome IN (1, 2) AND settled < ? LIMIT 200)`,
	`DELETE FROM keys WHERE (session, key, position) IN (SELECT session, key, position FROM keys k WHERE created < ?
		AND NOT EXISTS (SELECT 1 FROM calls WHERE id = k.execution AND ` + isOpen + `)
		AND NOT EXISTS (SELECT 1 FROM unknowns WHERE execution = k.execution) LIMIT 200)`,
	`DELETE FROM outputs WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM outputs ORDER BY seq LIMIT 4) o WHERE created < ?)`,
	`DELETE FROM calls WHERE seq IN (SELECT seq FROM (SELECT seq, id, session, key, position, created FROM calls
			WHERE ` + hasEnded + ` AND ` + notUnknown + ` AND (created >= $1 OR keep_until < $1) ORDER BY seq LIMIT 200) c
		WHERE created < $1 AND NOT EXISTS (SELECT 1 FROM keys k WHERE k.session = c.session AND k.key = c.key AND k.position = c.position AND k.execution = c.id))`,
	`DELETE FROM budgets WHERE (session, name) IN (SELECT session, name FROM budgets WHERE updated < ? LIMIT 200)`,
}

// Shrink drops whole outputs, calls that hold no key, and the bodies of those that do, oldest first,
// while the database is over the size. It must not be called from two goroutines at once.
func (j *Journal) Shrink(ctx context.Context, maxBytes int64) error {
	for _, step := range []func(sqldb.Conn) (bool, error){
		func(c sqldb.Conn) (bool, error) {
			n, err := c.Exec(`DELETE FROM outputs WHERE seq = (SELECT MIN(seq) FROM outputs)`)
			return n > 0, err
		},
		func(c sqldb.Conn) (bool, error) { return shrink(c, &j.shrunk) },
	} {
		for more := true; more; {
			size, err := j.db.Size(ctx)
			if err = errors.Join(err, ctx.Err()); err != nil || size <= maxBytes {
				return err
			}
			if err := j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) (err error) { more, err = step(c); return err }); err != nil {
				return err
			}
		}
	}
	return nil
}

// shrink frees the space of a few ended calls past a position, which it moves on.
func shrink(c sqldb.Conn, after *int64) (more bool, err error) {
	const smallEnough, bytesAtOnce = 2048, 256 << 10
	var (
		seq, size, total int64
		needed           bool
		keyed            []int64
		from             = *after
	)
	err = c.Each(`SELECT seq, key <> '' OR keep_until > 0, length(record) FROM calls WHERE seq > ? AND `+hasEnded+` AND `+notUnknown+` ORDER BY seq LIMIT 200`,
		[]any{from}, []any{&seq, &needed, &size}, func() error {
			if needed && size > smallEnough {
				keyed = append(keyed, seq)
			}
			if total += size; total > bytesAtOnce {
				return sqldb.ErrEnough
			}
			return nil
		})
	if err != nil {
		return false, err
	}
	if seq == 0 {
		// SQLite numbers rows from the highest that is left, so the position must not lie beyond that.
		err := c.One(`SELECT COALESCE(MAX(seq), 0) FROM calls`, nil, &seq)
		*after = min(from, seq)
		return false, err
	}
	for _, seq := range keyed {
		if err := abridge(c, seq); err != nil {
			return false, err
		}
	}
	*after = seq
	// The newest row stays, since SQLite would give its position to the next call.
	return true, c.Do(`DELETE FROM calls WHERE seq > ? AND seq <= ? AND seq < (SELECT MAX(seq) FROM calls) AND `+hasEnded+`
		AND key = '' AND keep_until = 0 AND `+notUnknown, from, seq)
}

// abridge cuts a call's record down to what a replay cannot do without.
func abridge(c sqldb.Conn, seq int64) error {
	var record []byte
	call := &pb.Call{}
	if err := c.One(`SELECT record FROM calls WHERE seq = ?`, []any{seq}, &record); err != nil {
		return err
	}
	if err := proto.Unmarshal(record, call); err != nil || call.GetAbridged() {
		return err
	}
	call.Abridged, call.Arguments, call.RawArguments, call.Dispatches = true, text.Clip(call.GetArguments(), 200), "", nil
	r := call.GetResult()
	r.Text = text.Clip(r.GetText(), 400) + tool.AbridgedNote
	r.OutputJson, r.Content, r.Escalation, r.Repairs, r.Truncated = "", nil, nil, nil, true
	if r.GetError() != nil {
		r.Error.Message = text.Clip(r.GetError().GetMessage(), 400)
	}
	record, err := proto.Marshal(call)
	if err != nil {
		return err
	}
	return c.Do(`UPDATE calls SET record = ? WHERE seq = ?`, record, seq)
}
