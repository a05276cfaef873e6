package journal

import (
	"bytes"
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// The bounds on what is read of one session to judge one call.
const (
	maxVouchingCalls = 1000
	maxVouchingBytes = 8 << 20
	maxSearchedBytes = 256 << 20
)

// Vouching gives yield the session's latest calls that were recorded as vouching, newest first, each
// with its whole output if its result holds only a part, until yield returns false.
func (j *Journal) Vouching(ctx context.Context, session string, yield func(call *pb.Call, whole string) bool) error {
	j.db.Flush()
	var (
		record, whole []byte
		total         int
	)
	return j.db.Reader(ctx).Each(`SELECT record, (SELECT data FROM outputs WHERE id = calls.id) FROM calls WHERE session = ? AND vouches = 1 ORDER BY seq DESC LIMIT ?`,
		[]any{session, maxVouchingCalls}, []any{&record, &whole}, func() error {
			call := &pb.Call{}
			if err := proto.Unmarshal(record, call); err != nil {
				return err
			}
			total += len(record) + len(whole)
			if !yield(call, string(whole)) || total > maxVouchingBytes {
				return sqldb.ErrEnough
			}
			return nil
		})
}

// FirstOutputs finds, for each value, the session's first call whose output holds it.
func (j *Journal) FirstOutputs(ctx context.Context, session string, values []string) (map[string]*pb.ToolResult, error) {
	j.db.Flush()
	var (
		record, whole []byte
		total         int
		first         = map[string]*pb.ToolResult{}
	)
	err := j.db.Reader(ctx).Each(`SELECT record, (SELECT data FROM outputs WHERE id = calls.id) FROM calls WHERE session = ? ORDER BY seq`,
		[]any{session}, []any{&record, &whole}, func() error {
			call := &pb.Call{}
			if err := proto.Unmarshal(record, call); err != nil {
				return err
			}
			r := call.GetResult()
			for _, value := range values {
				inResult := strings.Contains(r.GetText(), value) || strings.Contains(r.GetOutputJson(), value)
				if first[value] == nil && len(call.GetDispatches()) > 0 && (inResult || bytes.Contains(whole, []byte(value))) {
					first[value] = r
				}
			}
			total += len(record) + len(whole)
			if len(first) == len(values) || total > maxSearchedBytes {
				return sqldb.ErrEnough
			}
			return nil
		})
	return first, err
}
