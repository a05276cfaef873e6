package toolsidecar

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// ParseCalls finds the calls that a model wrote into the text of its message, for ExecuteBatch, and
// returns the text that remains. It runs nothing.
func (s *Session) ParseCalls(ctx context.Context, message string) (calls []*pb.BatchCall, rest string, err error) {
	request := &pb.ParseCallsRequest{Text: text.Valid(message), Session: s.message()}
	err = s.client.persist(ctx, func() (bool, error) {
		parsed, err := s.client.ParseCalls(ctx, request)
		calls, rest = parsed.GetCalls(), parsed.GetText()
		return false, err
	})
	return calls, rest, err
}
