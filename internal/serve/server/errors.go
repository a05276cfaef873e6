package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/operator"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/hosted"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

var (
	errPanic       = errors.New("an internal error (panic) ended the RPC; the sidecar's log has the stack")
	errStopping    = errors.New("the sidecar is shutting down")
	errResumeToken = errors.New("resume_token is not one that this store has given")
	errPageToken   = errors.New("page_token is not one that this RPC returned")
)

// statuses gives the gRPC status of each error that a handler may return. Any other is INTERNAL.
var statuses = []struct {
	err    error
	code   codes.Code
	reason string
}{
	{sqldb.ErrNotFound, codes.NotFound, "NOT_FOUND"},
	{effect.ErrKeyReused, codes.InvalidArgument, "IDEMPOTENCY_KEY_REUSED"},
	{journal.ErrNotUnknown, codes.FailedPrecondition, "CALL_NOT_UNRESOLVED"},
	{approval.ErrInvalid, codes.InvalidArgument, "INVALID_DECISION"},
	{approval.ErrDecided, codes.FailedPrecondition, "ESCALATION_NOT_PENDING"},
	{approval.ErrNotDenied, codes.FailedPrecondition, "ESCALATION_NOT_DENIED"},
	{approval.ErrForbidden, codes.PermissionDenied, "NOT_THE_APPROVERS"},
	{operator.ErrNobody, codes.InvalidArgument, "INVALID_FIELD"},
	{operator.ErrUnsettled, codes.FailedPrecondition, "CALLS_UNSETTLED"},
	{undo.ErrInvalid, codes.InvalidArgument, "INVALID_UNDO"},
	{undo.ErrNothing, codes.NotFound, "NOT_FOUND"},
	{errResumeToken, codes.InvalidArgument, "BAD_RESUME_TOKEN"},
	{hosted.ErrInvalid, codes.InvalidArgument, "INVALID_REGISTRATION"},
	{hosted.ErrTaken, codes.AlreadyExists, "TOOL_NAME_TAKEN"},
	{hosted.ErrReplaced, codes.Aborted, "TOOL_HOST_REPLACED"},
	{hosted.ErrTooMany, codes.ResourceExhausted, "TOO_MANY_TOOL_HOSTS"},
	{wasm.ErrInvalid, codes.InvalidArgument, "INVALID_WASM_TOOL"},
	{wasm.ErrNameTaken, codes.AlreadyExists, "TOOL_NAME_TAKEN"},
	{wasm.ErrNotFound, codes.NotFound, "NOT_FOUND"},
	{wasm.ErrTooMany, codes.ResourceExhausted, "TOO_MANY_TOOLS"},
	{sqldb.ErrUnavailable, codes.Unavailable, "STORE_UNAVAILABLE"},
	{build.ErrNoModel, codes.FailedPrecondition, "MODEL_NOT_CONFIGURED"},
	{interceptor.ErrBusy, codes.Unavailable, "OVERLOADED"},
	{errStopping, codes.Unavailable, "STOPPING"},
	{errPageToken, codes.InvalidArgument, "BAD_PAGE_TOKEN"},
	{context.Canceled, codes.Canceled, "CANCELLED"},
	{context.DeadlineExceeded, codes.DeadlineExceeded, "DEADLINE_EXCEEDED"},
}

func errorMapper(log *slog.Logger) Middleware {
	finish := func(ctx context.Context, method string, err error) error {
		err = toStatus(err)
		switch s := status.Convert(err); s.Code() {
		case codes.OK, codes.Canceled, codes.NotFound:
		case codes.Internal, codes.Unknown:
			log.ErrorContext(ctx, "an RPC failed", "method", method, "error", s.Message())
		default:
			log.InfoContext(ctx, "an RPC was refused", "method", method, "code", s.Code().String(), "error", s.Message())
		}
		return err
	}
	return Middleware{
		func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			resp, err := next(ctx, req)
			return resp, finish(ctx, info.FullMethod, err)
		},
		func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return finish(stream.Context(), info.FullMethod, next(srv, stream))
		},
	}
}

// toStatus gives every error a status with an ErrorInfo.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, s := range statuses {
		if errors.Is(err, s.err) {
			return fault(s.code, s.reason, "%v", err)
		}
	}
	s, ok := status.FromError(err)
	if !ok {
		return fault(codes.Internal, "INTERNAL", "%v", err)
	}
	if slices.ContainsFunc(s.Details(), func(d any) bool { _, ok := d.(*errdetails.ErrorInfo); return ok }) {
		return err
	}
	if s.Code() == codes.InvalidArgument {
		return withInfo(s, "INVALID_FIELD")
	}
	return withInfo(s, "TRANSPORT")
}

func fault(code codes.Code, reason, format string, args ...any) error {
	// The message travels in a trailer, which some clients limit to 8 KiB.
	return withInfo(status.New(code, text.Clip(text.Valid(fmt.Sprintf(format, args...)), 1500)), reason)
}

func withInfo(s *status.Status, reason string) error {
	if detailed, err := s.WithDetails(&errdetails.ErrorInfo{Domain: "toolsidecar", Reason: reason}); err == nil {
		s = detailed
	}
	return s.Err()
}
