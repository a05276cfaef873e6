package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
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
			if errors.Is(err, sqldb.ErrNotFound) {
				call, err = j.Call(ctx, id) // A read's record may be on its way.
			}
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
