package journal

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// orphaned is the condition for an open call whose sidecar is gone. It takes the database's LoneOwner.
const orphaned = isOpen + ` AND ` + sqldb.Ownerless

// CloseOrphans gives a result to each call whose sidecar died first.
func (j *Journal) CloseOrphans(ctx context.Context) error {
	ids, err := sqldb.Column[string](j.db.Reader(ctx), `SELECT id FROM calls WHERE `+orphaned, j.db.LoneOwner())
	for _, id := range ids {
		if err != nil {
			break
		}
		var closed *pb.Call
		err = j.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) (err error) {
			closed, err = j.closeOrphan(tx, id)
			return err
		})
		if err == nil && closed != nil {
			j.noteRecovered(ctx, closed.GetResult())
		}
	}
	if err != nil {
		return err
	}
	return j.claims.LoseCallers(ctx)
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
func (j *Journal) closeOrphan(tx *sqldb.Tx, id string) (*pb.Call, error) {
	var (
		call     = &pb.Call{}
		record   []byte
		mayWrite bool
	)
	// The update takes the row's lock.
	err := tx.One(`UPDATE calls SET owner = owner WHERE id = ? AND `+orphaned+` RETURNING record, may_write`, []any{id, j.db.LoneOwner()}, &record, &mayWrite)
	if errors.Is(err, sqldb.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(record, call); err != nil {
		return nil, err
	}
	result := wire.FromResult(call.GetResult())
	result.Orphan(mayWrite)
	call.Result = wire.Result(result)
	r, err := rowOf(call)
	if err != nil {
		return nil, err
	}
	return call, j.end(tx, &ending{row: r, refund: !mayWrite, claims: &claims.End{State: effect.Unknown}})
}
