package toolsidecar

import (
	"context"
	"encoding/json"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Turn is what became of one model message. Without results, the model has given its answer.
type Turn struct {
	*pb.RespondResponse
	// Messages are to be appended in place of the model's message. There are none while it is paused.
	Messages []json.RawMessage
}

// Respond runs the calls of a provider's response, which is given as JSON. options may be nil, and sets the
// request's other fields, such as Format, StopReason or IdempotencyKey. Errors are as for Execute.
func (s *Session) Respond(ctx context.Context, response string, options *pb.RespondRequest) (*Turn, error) {
	request, turn := &pb.RespondRequest{YieldAfter: durationpb.New(s.o.YieldAfter)}, &Turn{}
	proto.Merge(request, options)
	request.ResponseJson, request.Session = text.Valid(response), s.message()
	send := func() (_ bool, err error) {
		turn.RespondResponse, err = s.client.Respond(ctx, request)
		return false, err
	}
	if request.KeyOnly = request.GetIdempotencyKey() == ""; request.GetKeyOnly() {
		if err := s.client.persist(ctx, send); err != nil {
			return nil, err
		}
		request.KeyOnly, request.IdempotencyKey = false, turn.GetIdempotencyKey()
	}
	_, err := s.run(ctx, request.GetIdempotencyKey(), func(wait *durationpb.Duration) ([]*pb.ToolResult, error) {
		request.ApprovalWait = wait
		_, err := send()
		return turn.GetResults(), err
	})
	if err != nil {
		return nil, err
	}
	return turn, json.Unmarshal([]byte(turn.GetMessagesJson()), &turn.Messages)
}
