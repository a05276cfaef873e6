package store

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/text"
)

// Each statement takes the cut-off time, and deletes few rows so that calls get their turn between two.
// Keys go before calls, and a key is never older than its call, so a key always has its result.
var expiries = []string{
	`DELETE FROM keys WHERE (session, key, position) IN (SELECT session, key, position FROM keys k WHERE created < ?
		AND NOT EXISTS (SELECT 1 FROM calls WHERE id = k.execution AND status = 0) LIMIT 200)`,
	`DELETE FROM outputs WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM outputs ORDER BY seq LIMIT 4) o WHERE created < ?)`,
	`DELETE FROM calls WHERE seq IN (SELECT seq FROM (SELECT seq, id, session, key, position, created FROM calls WHERE status <> 0 ORDER BY seq LIMIT 200) c
		WHERE created < ? AND NOT EXISTS (SELECT 1 FROM keys k WHERE k.session = c.session AND k.key = c.key AND k.position = c.position AND k.execution = c.id))`,
	`DELETE FROM budgets WHERE (session, name) IN (SELECT session, name FROM budgets WHERE updated < ? LIMIT 200)`,
	`DELETE FROM grants WHERE seq IN (SELECT seq FROM grants WHERE CASE WHEN revoked = 1 OR spent_by <> '' THEN created ELSE expires END < ? LIMIT 200)`,
	`DELETE FROM escalations WHERE opened IN (SELECT opened FROM escalations e WHERE state IN (2, 3, 4) AND expires < ?
		AND NOT EXISTS (SELECT 1 FROM grants WHERE escalation = e.id) LIMIT 20)`,
}

// Prune drops what is older than the retention time. Then, while the store is over its size cap, it
// drops whole outputs, calls that hold no key, and the bodies of those that do, oldest first.
func (s *Store) Prune(ctx context.Context) error {
	s.pruning.Lock()
	defer s.pruning.Unlock()
	cutoff := s.Now().Add(-s.Retention).UnixMicro()
	for _, statement := range expiries {
		for n := int64(1); n > 0; {
			err := s.db.write(ctx, committed, func(c conn) (err error) {
				n, err = c.exec(statement, cutoff)
				return err
			})
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
	}
	for _, step := range []func(conn) (bool, error){
		func(c conn) (bool, error) {
			n, err := c.exec(`DELETE FROM outputs WHERE seq = (SELECT MIN(seq) FROM outputs)`)
			return n > 0, err
		},
		func(c conn) (bool, error) { return shrink(c, &s.shrunk) },
	} {
		for more := true; more; {
			size, err := s.db.size(ctx)
			if err = errors.Join(err, ctx.Err()); err != nil || size <= s.MaxMB<<20 {
				return err
			}
			if err := s.db.write(ctx, committed, func(c conn) (err error) { more, err = step(c); return err }); err != nil {
				return err
			}
		}
	}
	return nil
}

// shrink frees the space of a few ended calls past a position, which it moves on.
func shrink(c conn, after *int64) (more bool, err error) {
	const smallEnough, bytesAtOnce = 2048, 256 << 10
	var (
		seq, size, total int64
		key              string
		keyed            []int64
		from             = *after
	)
	err = c.each(`SELECT seq, key, length(record) FROM calls WHERE seq > ? AND status <> 0 ORDER BY seq LIMIT 200`,
		[]any{from}, []any{&seq, &key, &size}, func() error {
			if key != "" && size > smallEnough {
				keyed = append(keyed, seq)
			}
			if total += size; total > bytesAtOnce {
				return errEnough
			}
			return nil
		})
	if err != nil {
		return false, err
	}
	if seq == 0 {
		// SQLite numbers rows from the highest that is left, so the position must not lie beyond that.
		err := c.one(`SELECT COALESCE(MAX(seq), 0) FROM calls`, nil, &seq)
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
	return true, c.do(`DELETE FROM calls WHERE seq > ? AND seq <= ? AND seq < (SELECT MAX(seq) FROM calls) AND status <> 0 AND key = ''`, from, seq)
}

// abridge cuts a call's record down to what a replay cannot do without.
func abridge(c conn, seq int64) error {
	var record []byte
	call := &pb.Call{}
	if err := c.one(`SELECT record FROM calls WHERE seq = ?`, []any{seq}, &record); err != nil {
		return err
	}
	if err := proto.Unmarshal(record, call); err != nil || call.GetAbridged() {
		return err
	}
	call.Abridged, call.Arguments, call.RawArguments, call.Dispatches = true, text.Clip(call.GetArguments(), 200), "", nil
	r := call.GetResult()
	r.Text = text.Clip(r.GetText(), 400) + "\n[The rest of this output was dropped to keep the journal within store.max_mb.]"
	r.OutputJson, r.Content, r.Escalation, r.Repairs, r.Truncated = "", nil, nil, nil, true
	if r.GetError() != nil {
		r.Error.Message = text.Clip(r.GetError().GetMessage(), 400)
	}
	record, err := proto.Marshal(call)
	if err != nil {
		return err
	}
	return c.do(`UPDATE calls SET record = ? WHERE seq = ?`, record, seq)
}
