package journal

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// orphaned is the condition for an open call whose sidecar is gone. It takes the database's LoneOwner.
const orphaned = isOpen + ` AND owner <> ? AND owner NOT IN (SELECT owner FROM leases)`

// CloseOrphans gives a result to each call whose sidecar died first.
func (j *Journal) CloseOrphans(ctx context.Context) error {
	var ids []string
	var id string
	err := j.db.Reader(ctx).Each(`SELECT id FROM calls WHERE `+orphaned, []any{j.db.LoneOwner()}, []any{&id}, func() error {
		ids = append(ids, id)
		return nil
	})
	for _, id := range ids {
		if err != nil {
			break
		}
		var closed *pb.Call
		err = j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) (err error) {
			closed, err = j.closeOrphan(c, id)
			return err
		})
		if err == nil && closed != nil {
			j.noteRecovered(ctx, closed.GetResult())
		}
	}
	return err
}

func (j *Journal) noteRecovered(ctx context.Context, r *pb.ToolResult) {
	if r.GetStatus() == tool.OutcomeUnknown {
		j.log.WarnContext(ctx, "a crash left the outcome of a call unknown", "execution_id", r.GetExecutionId(), "tool", r.GetTool())
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.recovered[r.GetStatus()]++
}

// TakeRecovered counts the calls that CloseOrphans has closed since it was last called, by their status.
func (j *Journal) TakeRecovered() map[tool.Status]int {
	j.mu.Lock()
	defer j.mu.Unlock()
	taken := j.recovered
	j.recovered = map[tool.Status]int{}
	return taken
}

// closeOrphan returns nil if a peer has closed the call.
func (j *Journal) closeOrphan(c sqldb.Conn, id string) (*pb.Call, error) {
	var (
		e        = ending{call: &pb.Call{}}
		record   []byte
		mayWrite int64
	)
	// The update takes the row's lock.
	err := c.One(`UPDATE calls SET owner = owner WHERE id = ? AND `+orphaned+` RETURNING record, may_write, position`,
		[]any{id, j.db.LoneOwner()}, &record, &mayWrite, &e.key.Position)
	if errors.Is(err, sqldb.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(record, e.call); err != nil {
		return nil, err
	}
	e.key.Name = strings.TrimSuffix(e.call.GetIdempotencyKey(), e.key.Position)
	e.refund, e.unknown = mayWrite == 0, mayWrite != 0
	result := wire.FromResult(e.call.GetResult())
	result.Orphan(mayWrite != 0)
	e.call.Result = wire.Result(result)
	if record, err = proto.Marshal(e.call); err != nil {
		return nil, err
	}
	return e.call, j.end(c, &e, record)
}
