package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Call returns the record of a call.
func (j *Journal) Call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error) {
	j.db.Flush()
	return j.call(ctx, id)
}

func (j *Journal) inMemory(id tool.ExecutionID) *ending {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.unsaved[id]
}

func (j *Journal) call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error) {
	if r := j.inMemory(id); r != nil {
		call := proto.CloneOf(r.call)
		call.Result.Warnings = append(call.Result.Warnings, tool.UnsavedWarning)
		return call, nil
	}
	var record []byte
	if err := j.db.Reader(ctx).One(`SELECT record FROM calls WHERE id = ?`, []any{id}, &record); err != nil {
		return nil, fmt.Errorf("call %q: %w", id, err)
	}
	call := &pb.Call{}
	return call, proto.Unmarshal(record, call)
}

// Await returns the record of a call once it has ended, or as it stands when over is closed.
func (j *Journal) Await(ctx context.Context, id tool.ExecutionID, over <-chan struct{}) (*pb.Call, error) {
	for {
		j.mu.Lock()
		done := j.running[id]
		j.mu.Unlock()
		var poll <-chan time.Time
		if done == nil {
			call, err := j.call(ctx, id)
			if err != nil || call.GetResult().GetStatus() != tool.Open {
				return call, err
			}
			poll = time.After(50 * time.Millisecond) // Another sidecar runs it.
		}
		select {
		case <-done:
		case <-poll:
		case <-over:
			return j.call(ctx, id)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Output returns the whole output of a call of the session.
func (j *Journal) Output(ctx context.Context, session string, id tool.ExecutionID) (string, error) {
	var data []byte
	err := j.db.Reader(ctx).One(`SELECT data FROM outputs WHERE id = ? AND session = ?`, []any{id, session}, &data)
	if !errors.Is(err, sqldb.ErrNotFound) {
		return string(data), err
	}
	call, err := j.Call(ctx, id)
	if err != nil {
		return "", err
	}
	if call.GetSessionId() != session || call.GetResult().GetTruncated() {
		return "", sqldb.ErrNotFound
	}
	return call.GetResult().GetText(), nil
}

// Filter picks calls. A zero field matches all.
type Filter struct {
	Session, Principal, Tool string
	Parent                   tool.ExecutionID
	Status                   tool.Status
	Since                    time.Time
	NewestFirst              bool
	// Unresolved picks the calls that wait to be settled.
	Unresolved bool
	// Keep, if set, has the last word on each record. It may read the store.
	Keep func(*pb.Call) bool
	// After is the position of the last call already seen.
	After int64
}

// Calls gives yield each matching call and its position, until yield returns false or limit is reached.
func (j *Journal) Calls(ctx context.Context, f Filter, limit int, yield func(position int64, call *pb.Call) bool) error {
	j.db.Flush()
	if f.Keep == nil {
		return j.readCalls(ctx, f, limit, yield)
	}
	return sqldb.Filter(f.After, limit, f.Keep, yield, func(after int64, limit int, yield func(int64, *pb.Call) bool) error {
		f.After = after
		return j.readCalls(ctx, f, limit, yield)
	})
}

func (j *Journal) readCalls(ctx context.Context, f Filter, limit int, yield func(position int64, call *pb.Call) bool) error {
	query, order, args := `SELECT seq, record FROM calls WHERE seq > ?`, ` ORDER BY seq LIMIT ?`, []any{f.After}
	if f.NewestFirst {
		query, order = `SELECT seq, record FROM calls WHERE seq < ?`, ` ORDER BY seq DESC LIMIT ?`
		if f.After == 0 {
			args[0] = int64(math.MaxInt64)
		}
	}
	where := func(set bool, condition string, arg any) {
		if set {
			query, args = query+" AND "+condition, append(args, arg)
		}
	}
	if f.Unresolved {
		query += ` AND id IN (` + claims.Unresolved + `)`
	}
	where(f.Session != "", "session = ?", f.Session)
	where(f.Principal != "", "principal = ? AND principal <> ''", f.Principal)
	where(f.Tool != "", "tool = ?", f.Tool)
	where(f.Parent != "", "parent = ?", string(f.Parent))
	where(f.Status != tool.Open, "status = ?", int64(f.Status))
	where(!f.Since.IsZero(), "created >= ?", f.Since.UnixMicro())
	var (
		seq    int64
		record []byte
	)
	return j.db.Reader(ctx).Each(query+order, append(args, limit), []any{&seq, &record}, func() error {
		call := &pb.Call{}
		if err := proto.Unmarshal(record, call); err != nil {
			return err
		}
		if !yield(seq, call) {
			return sqldb.ErrEnough
		}
		return nil
	})
}
