package journal

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrNotUnknown refuses to settle a call that is not in doubt.
var ErrNotUnknown = errors.New("the call is not one whose outcome is unknown and unsettled")

// Unresolved gives yield the id and the tool of each call that waits to be settled, oldest first, until
// it returns false. It reads no record, and so is cheap enough to poll.
func (j *Journal) Unresolved(ctx context.Context, yield func(id tool.ExecutionID, tool string) bool) error {
	var (
		id   tool.ExecutionID
		name string
	)
	return j.db.Reader(ctx).Each(`SELECT id, tool FROM calls WHERE id IN (`+claims.Unresolved+`) ORDER BY seq`, nil, []any{&id, &name}, func() error {
		if !yield(id, name) {
			return sqldb.ErrEnough
		}
		return nil
	})
}

// CountUnresolved is the number of calls that Unresolved would give.
func (j *Journal) CountUnresolved(ctx context.Context) (n int, err error) {
	err = j.db.Reader(ctx).One(`SELECT COUNT(*) FROM (`+claims.Unresolved+`) u`, nil, &n)
	return n, err
}

// Settle records what became of a call that is in doubt. One that was not applied gives back what it took
// in other ledgers. The same outcome a second time changes nothing. It refuses with ErrNotUnknown.
func (j *Journal) Settle(ctx context.Context, id tool.ExecutionID, resolution secret.Redacted[*pb.Resolution]) (*pb.Call, error) {
	return j.rewrite(ctx, id, resolution.Value(), func(tx *sqldb.Tx, call *pb.Call) (changed bool, _ error) {
		outcome := resolution.Value().GetOutcome()
		if earlier := call.GetResolution(); earlier.GetOutcome() == outcome {
			return false, nil
		} else if earlier != nil {
			return false, fmt.Errorf("%w: %s gave it the other outcome", ErrNotUnknown, earlier.GetDecidedBy())
		}
		inDoubt, refusal := [2]effect.State{effect.Unknown, effect.MayHaveActed}, fmt.Errorf("%w: `sidecar history --unresolved` lists those that are", ErrNotUnknown)
		if outcome == tool.Applied {
			j.claims.Settle(tx, id, inDoubt, effect.TookEffect, refusal)
			return true, nil
		}
		j.claims.Settle(tx, id, inDoubt, effect.NotApplied, refusal)
		return true, j.refundOthers(tx, call)
	})
}

// Correct records that a call which was settled as not applied did take effect, and announces that. What
// it gave back is not taken again. It refuses with ErrNotUnknown.
func (j *Journal) Correct(ctx context.Context, id tool.ExecutionID, applied secret.Redacted[*pb.Resolution]) (*pb.Call, error) {
	return j.rewrite(ctx, id, applied.Value(), func(tx *sqldb.Tx, call *pb.Call) (changed bool, _ error) {
		j.claims.Settle(tx, id, [2]effect.State{effect.NotApplied, effect.NotApplied}, effect.TookEffect, ErrNotUnknown)
		call.Resolution = applied.Value()
		return true, j.announce(tx, call)
	})
}

// rewrite gives a record a resolution, if change says so.
func (j *Journal) rewrite(ctx context.Context, id tool.ExecutionID, resolution *pb.Resolution, change func(*sqldb.Tx, *pb.Call) (bool, error)) (call *pb.Call, err error) {
	err = j.db.Write(ctx, sqldb.Synced, func(tx *sqldb.Tx) error {
		var record []byte
		// The update takes the row's lock.
		if err := tx.One(`UPDATE calls SET owner = owner WHERE id = ? RETURNING record`, []any{id}, &record); err != nil {
			return fmt.Errorf("call %q: %w", id, err)
		}
		call = &pb.Call{}
		if err := proto.Unmarshal(record, call); err != nil {
			return err
		}
		if changed, err := change(tx, call); !changed || err != nil {
			return err
		}
		call.Resolution = resolution
		record, err := proto.Marshal(call)
		tx.Do(`UPDATE calls SET record = ? WHERE id = ?`, record, id)
		return err
	})
	return call, err
}
