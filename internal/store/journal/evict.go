package journal

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Evictables lists what the journal can give up for a database of this size. The results must not be used
// from two goroutines at once.
func (j *Journal) Evictables(maxBytes int64) []sqldb.Evictable {
	return []sqldb.Evictable{&j.bulky, &wholeOutputs{spare: maxBytes / 4}, &j.calls}
}

// wholeOutputs holds the whole outputs. It spares the newest, up to a number of bytes, so that a model
// can read what it was just told to, whatever else fills the store.
type wholeOutputs struct {
	spare int64
	// spared is the position from which outputs stay, or 0 until that is known.
	spared int64
}

func (s *wholeOutputs) Oldest(tx *sqldb.Tx) (created int64, err error) {
	if s.spared == 0 {
		var size, total int64
		err = tx.Each(`SELECT seq, length(data) FROM outputs ORDER BY seq DESC`, nil, []any{&s.spared, &size}, func() error {
			if total += size; total >= s.spare {
				return sqldb.ErrEnough
			}
			return nil
		})
	}
	if err == nil {
		err = tx.One(`SELECT created FROM outputs WHERE seq < ? ORDER BY seq LIMIT 1`, []any{s.spared}, &created)
	}
	return created, err
}

func (*wholeOutputs) Evict(tx *sqldb.Tx, _ int64) error {
	tx.Do(`DELETE FROM outputs WHERE seq = (SELECT MIN(seq) FROM outputs)`)
	return nil
}

// bulkyCalls holds the large records of calls that never ran. They go before all else, since a model
// can make them without anybody's leave, and would push other sessions' history out with them.
type bulkyCalls struct{ next int64 }

const bulkyBytes = 256 << 10

var bulkyQuery = fmt.Sprintf(`SELECT seq FROM calls WHERE seq >= ? AND status IN (%d, %d, %d) AND length(record) > %d ORDER BY seq LIMIT 1`,
	tool.Refused, tool.ApprovalRequired, tool.Skipped, bulkyBytes)

func (s *bulkyCalls) Oldest(tx *sqldb.Tx) (int64, error) {
	err := tx.One(bulkyQuery, []any{s.next}, &s.next)
	if errors.Is(err, sqldb.ErrNotFound) {
		// What has ended need not be searched again.
		return 0, cmp.Or(tx.One(`SELECT COALESCE(MIN(seq), (SELECT MAX(seq) FROM calls), 0) FROM (SELECT seq + 0 AS seq FROM calls WHERE `+isOpen+`) o`, nil, &s.next), err)
	}
	return 0, err
}

func (s *bulkyCalls) Evict(tx *sqldb.Tx, _ int64) error {
	s.next++
	return abridge(tx, s.next-1)
}

// endedCalls holds the calls that have ended. Those that have claims are cut down, and the
// others deleted.
type endedCalls struct {
	// after is the position up to which that has been done.
	after int64
}

// evictable takes a position. The newest row stays, since SQLite would give its position to the next call.
const evictable = `seq > ? AND seq < (SELECT MAX(seq) FROM calls) AND ` + hasEnded + ` AND NOT EXISTS (` + claims.Unresolved + ` AND execution = calls.id)`

func (s *endedCalls) Oldest(tx *sqldb.Tx) (created int64, err error) {
	// Once all rows are gone, SQLite numbers them from the start again.
	if err := tx.One(`SELECT MIN(?, COALESCE(MAX(seq), 0)) FROM calls`, []any{s.after}, &s.after); err != nil {
		return 0, err
	}
	err = tx.One(`SELECT created FROM calls WHERE `+evictable+` ORDER BY seq LIMIT 1`, []any{s.after}, &created)
	return created, err
}

func (s *endedCalls) Evict(tx *sqldb.Tx, before int64) error {
	const smallEnough, bytesAtOnce = 2048, 256 << 10
	var (
		seq, created, size, total int64
		needed                    bool
		cut                       []int64
		from, to                  = s.after, s.after
	)
	err := tx.Each(`SELECT seq, created, `+hasClaims+`, length(record) FROM calls WHERE `+evictable+` ORDER BY seq LIMIT 200`,
		[]any{from}, []any{&seq, &created, &needed, &size}, func() error {
			if to > from && (created >= before || total > bytesAtOnce) {
				return sqldb.ErrEnough
			}
			to, total = seq, total+size
			if needed && size > smallEnough {
				cut = append(cut, seq)
			}
			return nil
		})
	for _, seq := range cut {
		if err == nil {
			err = abridge(tx, seq)
		}
	}
	if err != nil {
		return err
	}
	s.after = to
	tx.Do(`DELETE FROM calls WHERE `+evictable+` AND seq <= ? AND NOT `+hasClaims, from, to)
	return nil
}

// abridge cuts a call's record down to what a replay cannot do without.
func abridge(tx *sqldb.Tx, seq int64) error {
	var record []byte
	call := &pb.Call{}
	if err := tx.One(`SELECT record FROM calls WHERE seq = ?`, []any{seq}, &record); err != nil {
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
	tx.Do(`UPDATE calls SET record = ? WHERE seq = ?`, record, seq)
	return nil
}
