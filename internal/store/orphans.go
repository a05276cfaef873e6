package store

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// orphaned is the condition for an open call whose sidecar is gone. It takes the Store's lone.
const orphaned = `status = 0 AND owner <> ? AND owner NOT IN (SELECT owner FROM leases)`

// closeOrphans gives a result to each call whose sidecar died first.
func (s *Store) closeOrphans(ctx context.Context) error {
	var ids []string
	var id string
	err := s.db.reader(ctx).each(`SELECT id FROM calls WHERE `+orphaned, []any{s.lone}, []any{&id}, func() error {
		ids = append(ids, id)
		return nil
	})
	for _, id := range ids {
		if err == nil {
			err = s.db.write(ctx, committed, func(c conn) error { return s.closeOrphan(c, id) })
		}
	}
	return err
}

func (s *Store) closeOrphan(c conn, id string) error {
	var (
		r        = Record{Call: &pb.Call{}}
		record   []byte
		mayWrite int64
	)
	// The update takes the row's lock.
	err := c.one(`UPDATE calls SET owner = owner WHERE id = ? AND `+orphaned+` RETURNING record, may_write, position`,
		[]any{id, s.lone}, &record, &mayWrite, &r.Key.Position)
	if Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := proto.Unmarshal(record, r.Call); err != nil {
		return err
	}
	r.Key.Name = r.Call.GetIdempotencyKey()[:len(r.Call.GetIdempotencyKey())-len(r.Key.Position)]
	result := wire.FromResult(r.Call.GetResult())
	result.Attempts = 1
	if mayWrite != 0 {
		result.Status = tool.OutcomeUnknown
		result.Error = tool.Errorf(tool.Unavailable, "sidecar_crashed", "the sidecar stopped while the call was running.")
	} else {
		skipped := tool.Skip("sidecar_crashed", "the sidecar stopped before it ended. It changed nothing; send it again.")
		result.Status, result.Error = skipped.Status, skipped.Error
		r.Refund = &Spend{Session: r.Call.GetSessionId(), Claim: Claim{Key: r.Key}, Grant: r.Call.GetGrantId()}
	}
	result.Error.Stage, result.LastCategory = "journal", result.Error.Category
	result.Text = result.Explain()
	r.Call.Result = wire.Result(result)
	if record, err = proto.Marshal(r.Call); err != nil {
		return err
	}
	return s.close(c, &r, record)
}
