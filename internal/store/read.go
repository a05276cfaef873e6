package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// UnsavedWarning goes with a result that is only in memory.
const UnsavedWarning = "This result is not in the journal yet, and a crash would lose it."

// Call returns the record of a call.
func (s *Store) Call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error) {
	s.db.settle()
	return s.call(ctx, id)
}

func (s *Store) inMemory(id tool.ExecutionID) *Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unsaved[id]
}

func (s *Store) call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error) {
	if r := s.inMemory(id); r != nil {
		call := proto.CloneOf(r.Call)
		call.Result.Warnings = append(call.Result.Warnings, UnsavedWarning)
		return call, nil
	}
	var record []byte
	if err := s.db.reader(ctx).one(`SELECT record FROM calls WHERE id = ?`, []any{column(string(id))}, &record); err != nil {
		return nil, fmt.Errorf("call %q: %w", id, err)
	}
	call := &pb.Call{}
	return call, proto.Unmarshal(record, call)
}

func (s *Store) result(ctx context.Context, id tool.ExecutionID) (*tool.Result, error) {
	call, err := s.call(ctx, id)
	if err != nil {
		return nil, err
	}
	return wire.FromResult(call.GetResult()), nil
}

// Output returns the whole output of a call of the session.
func (s *Store) Output(ctx context.Context, session string, id tool.ExecutionID) (string, error) {
	var data []byte
	err := s.db.reader(ctx).one(`SELECT data FROM outputs WHERE id = ? AND session = ?`, []any{column(string(id)), column(session)}, &data)
	if !Refused(err) {
		return string(data), err
	}
	call, err := s.Call(ctx, id)
	if err != nil {
		return "", err
	}
	if call.GetSessionId() != session || call.GetResult().GetTruncated() {
		return "", ErrNotFound
	}
	return call.GetResult().GetText(), nil
}

// Filter picks calls. A zero field matches all.
type Filter struct {
	Session, Tool string
	Parent        tool.ExecutionID
	Status        tool.Status
	Since         time.Time
	NewestFirst   bool
	// After is the position of the last call already seen.
	After int64
}

// Calls gives yield each matching call and its position, until yield returns false or limit is reached.
func (s *Store) Calls(ctx context.Context, f Filter, limit int, yield func(position int64, call *pb.Call) bool) error {
	s.db.settle()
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
	where(f.Session != "", "session = ?", column(f.Session))
	where(f.Tool != "", "tool = ?", column(f.Tool))
	where(f.Parent != "", "parent = ?", column(string(f.Parent)))
	where(f.Status != tool.Open, "status = ?", int64(f.Status))
	where(!f.Since.IsZero(), "created >= ?", f.Since.UnixMicro())
	var (
		seq    int64
		record []byte
	)
	return s.db.reader(ctx).each(query+order, append(args, limit), []any{&seq, &record}, func() error {
		call := &pb.Call{}
		if err := proto.Unmarshal(record, call); err != nil {
			return err
		}
		if !yield(seq, call) {
			return errEnough
		}
		return nil
	})
}
