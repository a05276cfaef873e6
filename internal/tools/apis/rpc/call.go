package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

// MaxMessageBytes bounds an answer.
const MaxMessageBytes = 10 << 20

// Request reads arguments that fit the schema.
func (m Method) Request(arguments json.RawMessage) (*dynamicpb.Message, error) {
	if new(schemaReader).wellKnown(m.Input()) != nil {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(arguments, &members) // Arguments are an object.
		arguments = members[wholeRequest]
	}
	request := dynamicpb.NewMessage(m.Input())
	if err := (protojson.UnmarshalOptions{Resolver: m.types}).Unmarshal(arguments, request); err != nil {
		return nil, tool.Invalid("the arguments are no %s: %v", m.Input().FullName(), err)
	}
	return request, nil
}

// Call makes one attempt.
func (m Method) Call(ctx context.Context, conn *grpc.ClientConn, call *tool.Call, request *dynamicpb.Message) (json.RawMessage, *tool.Error) {
	var reached peer.Peer // It is filled in once the request has a stream.
	answer := dynamicpb.NewMessage(m.Output())
	if err := conn.Invoke(ctx, "/"+m.ID(), request, answer, grpc.Peer(&reached)); err != nil {
		if reached.Addr == nil {
			conn.ResetConnectBackoff()
		}
		return nil, failure(ctx, call, status.Convert(err), reached.Addr != nil)
	}
	// A false or a zero is an answer too.
	encoded, err := protojson.MarshalOptions{Resolver: m.types, EmitDefaultValues: true}.Marshal(answer)
	compact := jsontext.Value(encoded)
	if err = errors.Join(err, compact.Compact()); err != nil {
		e := tool.Errorf(tool.ExecutionError, tool.CodeMalformedResult, "the service answered OK, and its answer cannot be written as JSON: %v", err)
		e.Delivery = tool.Acted
		return nil, e
	}
	return json.RawMessage(compact), nil
}

type class struct {
	category tool.Category
	code     string
}

// declines holds the codes with which a service says that it did not act. Any other leaves that open.
var declines = map[codes.Code]class{
	codes.InvalidArgument:    {tool.InvalidParameters, tool.CodeInvalidArguments},
	codes.OutOfRange:         {tool.InvalidParameters, tool.CodeInvalidArguments},
	codes.NotFound:           {tool.ResourceNotFound, tool.CodeNotFound},
	codes.PermissionDenied:   {tool.PermissionDenied, tool.CodeForbidden},
	codes.Unauthenticated:    {tool.Authentication, tool.CodeAuthFailed},
	codes.ResourceExhausted:  {tool.RateLimit, tool.CodeRateLimited},
	codes.FailedPrecondition: {tool.ExecutionError, tool.CodeUnexpectedStatus},
	codes.AlreadyExists:      {tool.ExecutionError, tool.CodeUnexpectedStatus},
	codes.Aborted:            {tool.ExecutionError, tool.CodeUnexpectedStatus},
	codes.Unimplemented:      {tool.ExecutionError, tool.CodeUnexpectedStatus},
}

func failure(ctx context.Context, call *tool.Call, s *status.Status, sent bool) *tool.Error {
	e := tool.Errorf(tool.Unavailable, tool.CodeServerError, "the call ended with %v: %s", s.Code(), s.Message())
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			e.RetryAfter = detail.GetRetryDelay().AsDuration()
		case *errdetails.BadRequest:
			for _, v := range detail.GetFieldViolations() {
				e.Message += fmt.Sprintf("\n%s: %s", v.GetField(), v.GetDescription())
			}
		}
	}
	declined, isDecline := declines[s.Code()]
	switch code := s.Code(); {
	case errors.Is(ctx.Err(), context.Canceled):
		e.Category, e.Code = tool.Cancelled, tool.CodeCancelled
	case code == codes.DeadlineExceeded:
		e.Category, e.Code = tool.Timeout, tool.CodeTimeout
	case code == codes.Unavailable:
		e.Category, e.Code = tool.Network, tool.CodeConnectionError
	// gRPC itself gives this code to an answer that is too large for either side, and only its words tell that from a quota.
	case code == codes.ResourceExhausted && strings.Contains(s.Message(), "larger than max"):
		e.Category, e.Code, e.ByService = tool.ResourceExhausted, tool.CodeBodyTooLarge, true
	case (code == codes.Aborted || code == codes.AlreadyExists) && call.MayMeetItself():
		return remote.StillRunning(call, e)
	case isDecline:
		e.Category, e.Code, e.Delivery, e.Retryable = declined.category, declined.code, tool.Declined, code == codes.ResourceExhausted
	default:
		e.ByService = true
	}
	if !sent {
		e.Delivery = tool.Unreached
	}
	return e
}
