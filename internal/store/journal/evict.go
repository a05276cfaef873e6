package journal

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Shelves lists what the journal can give up for a database of this size. The shelves must not be used
// from two goroutines at once.
func (j *Journal) Shelves(maxBytes int64) []sqldb.Shelf {
	return []sqldb.Shelf{&j.bulky, &outputShelf{spare: maxBytes / 4}, &j.calls}
}

// An outputShelf holds the whole outputs. It spares the newest, up to a number of bytes, so that a model
// can read what it was just told to, whatever else fills the store.
type outputShelf struct {
	spare int64
	// spared is the position from which outputs stay, or 0 until that is known.
	spared int64
}

func (s *outputShelf) Oldest(c sqldb.Conn) (created int64, err error) {
	if s.spared == 0 {
		var size, total int64
		err = c.Each(`SELECT seq, length(data) FROM outputs ORDER BY seq DESC`, nil, []any{&s.spared, &size}, func() error {
			if total += size; total >= s.spare {
				return sqldb.ErrEnough
			}
			return nil
		})
	}
	if err == nil {
		err = c.One(`SELECT created FROM outputs WHERE seq < ? ORDER BY seq LIMIT 1`, []any{s.spared}, &created)
	}
	return created, err
}

func (*outputShelf) Evict(c sqldb.Conn, _ int64) error {
	return c.Do(`DELETE FROM outputs WHERE seq = (SELECT MIN(seq) FROM outputs)`)
}

// A bulkyShelf holds the large records of calls that never ran. They go before all else, since a model
// can make them without anybody's leave, and would push other sessions' history out with them.
type bulkyShelf struct{ next int64 }

const bulkyBytes = 256 << 10

var bulkyQuery = fmt.Sprintf(`SELECT seq FROM calls WHERE seq >= ? AND status IN (%d, %d, %d) AND length(record) > %d ORDER BY seq LIMIT 1`,
	tool.Refused, tool.ApprovalRequired, tool.Skipped, bulkyBytes)

func (s *bulkyShelf) Oldest(c sqldb.Conn) (int64, error) {
	err := c.One(bulkyQuery, []any{s.next}, &s.next)
	if errors.Is(err, sqldb.ErrNotFound) {
		// What has ended need not be searched again.
		return 0, cmp.Or(c.One(`SELECT COALESCE(MIN(seq), (SELECT MAX(seq) FROM calls), 0) FROM (SELECT seq + 0 AS seq FROM calls WHERE `+isOpen+`) o`, nil, &s.next), err)
	}
	return 0, err
}

func (s *bulkyShelf) Evict(c sqldb.Conn, _ int64) error {
	s.next++
	return abridge(c, s.next-1)
}

// A callShelf holds the calls that have ended. Those that a key or an effect needs are cut down, and the
// others deleted.
type callShelf struct {
	// after is the position up to which that has been done.
	after int64
}

// evictable takes a position. The newest row stays, since SQLite would give its position to the next call.
const evictable = `seq > ? AND seq < (SELECT MAX(seq) FROM calls) AND ` + hasEnded + ` AND ` + notUnknown

func (s *callShelf) Oldest(c sqldb.Conn) (created int64, err error) {
	// Once all rows are gone, SQLite numbers them from the start again.
	if err := c.One(`SELECT MIN(?, COALESCE(MAX(seq), 0)) FROM calls`, []any{s.after}, &s.after); err != nil {
		return 0, err
	}
	err = c.One(`SELECT created FROM calls WHERE `+evictable+` ORDER BY seq LIMIT 1`, []any{s.after}, &created)
	return created, err
}

func (s *callShelf) Evict(c sqldb.Conn, before int64) error {
	const smallEnough, bytesAtOnce = 2048, 256 << 10
	var (
		seq, created, size, total int64
		needed                    bool
		cut                       []int64
		from, to                  = s.after, s.after
	)
	err := c.Each(`SELECT seq, created, key <> '' OR keep_until > 0, length(record) FROM calls WHERE `+evictable+` ORDER BY seq LIMIT 200`,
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
			err = abridge(c, seq)
		}
	}
	if err != nil {
		return err
	}
	s.after = to
	return c.Do(`DELETE FROM calls WHERE `+evictable+` AND seq <= ? AND key = '' AND keep_until = 0`, from, to)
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
