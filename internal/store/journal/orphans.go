package journal

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/wire"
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
		if err == nil {
			err = j.db.Write(ctx, sqldb.Committed, func(c sqldb.Conn) error { return j.closeOrphan(c, id) })
		}
	}
	return err
}

func (j *Journal) closeOrphan(c sqldb.Conn, id string) error {
	var (
		e        = ending{call: &pb.Call{}}
		record   []byte
		mayWrite int64
	)
	// The update takes the row's lock.
	err := c.One(`UPDATE calls SET owner = owner WHERE id = ? AND `+orphaned+` RETURNING record, may_write, position`,
		[]any{id, j.db.LoneOwner()}, &record, &mayWrite, &e.key.Position)
	if errors.Is(err, sqldb.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := proto.Unmarshal(record, e.call); err != nil {
		return err
	}
	e.key.Name = strings.TrimSuffix(e.call.GetIdempotencyKey(), e.key.Position)
	e.refund = mayWrite == 0
	result := wire.FromResult(e.call.GetResult())
	result.Orphan(mayWrite != 0)
	e.call.Result = wire.Result(result)
	if record, err = proto.Marshal(e.call); err != nil {
		return err
	}
	return j.end(c, &e, record)
}
