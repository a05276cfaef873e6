package toolsidecar

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// ToolError is a function's failure with a category. It is the function's word that it changed nothing.
type ToolError struct {
	Category      pb.ErrorCategory
	Code, Message string
	// Retryable is the function's word that repeating the call is safe.
	Retryable  bool
	RetryAfter time.Duration
}

func (e *ToolError) Error() string { return e.Message }

// ErrOutcomeUnknown is for a function to return or wrap when it may have acted and cannot tell. A
// timeout or a lost connection of net, net/http or gRPC means the same without it.
var ErrOutcomeUnknown = errors.New("the outcome is unknown")

const (
	network = pb.ErrorCategory_ERROR_CATEGORY_NETWORK
	timeout = pb.ErrorCategory_ERROR_CATEGORY_TIMEOUT
)

func failure(err error) *pb.HostedResult {
	e, declared := errors.AsType[*ToolError](err)
	unknown := errors.Is(err, ErrOutcomeUnknown)
	if !declared {
		e = &ToolError{}
	}
	if !declared && !unknown {
		e.Category, unknown = classify(err)
	}
	return &pb.HostedResult{OutcomeUnknown: unknown, NotApplied: declared && !unknown, Error: &pb.ToolError{
		Category: e.Category, Code: text.Valid(e.Code), Message: text.Valid(text.Clip(err.Error(), 8<<10)),
		Retryable: e.Retryable, RetryAfter: durationpb.New(e.RetryAfter),
	}}
}

type joinedError interface {
	error
	Unwrap() []error
}

// classify says whether an error is a transport's, and whether a request may have got through before it.
func classify(err error) (category pb.ErrorCategory, unknown bool) {
	// Of several attempts, one that got through counts, whatever became of the others.
	if joined, ok := errors.AsType[joinedError](err); ok {
		for _, part := range joined.Unwrap() {
			if category, unknown := classify(part); unknown {
				return category, true
			}
		}
	}
	op, isOp := errors.AsType[*net.OpError](err)
	netErr, isNet := errors.AsType[net.Error](err)
	is := func(target error) bool { return errors.Is(err, target) }
	switch code := status.Code(err); {
	case isOp && op.Op == "dial", errors.As(err, new(*net.DNSError)), is(syscall.ECONNREFUSED):
		return network, false
	case isNet && netErr.Timeout(), is(context.DeadlineExceeded), code == codes.DeadlineExceeded:
		return timeout, true
	case isOp, code == codes.Unavailable, code == codes.Canceled, isTransport(err),
		slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, context.Canceled, net.ErrClosed, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE}, is):
		return network, true
	}
	return 0, false
}

// isTransport reports whether an HTTP client gave no response. Several of its errors for a connection
// that broke have no public type.
func isTransport(err error) bool {
	e, ok := errors.AsType[*url.Error](err)
	return ok && e.Op != "parse" && !errors.As(err, new(*tls.CertificateVerificationError))
}
