package toolsidecar

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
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
// timeout, a lost connection, or an error with an HTTP status of 408 or 5xx means the same without it.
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
	switch code := httpStatus(err); {
	case code == http.StatusRequestTimeout, code == http.StatusGatewayTimeout:
		return timeout, true
	case code >= 500 && code < 600, lostDatabase(err):
		return network, true
	}
	op, isOp := errors.AsType[*net.OpError](err)
	netErr, isNet := errors.AsType[net.Error](err)
	is := func(target error) bool { return errors.Is(err, target) }
	switch code := status.Code(err); {
	case isOp && op.Op == "dial", errors.As(err, new(*net.DNSError)), is(syscall.ECONNREFUSED):
		return network, false
	case isNet && netErr.Timeout(), is(context.DeadlineExceeded), code == codes.DeadlineExceeded:
		return timeout, true
	case isOp, code == codes.Unavailable, code == codes.Canceled, isTransport(err), errors.As(err, new(connectionError)),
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

// httpStatus finds a status by the names that SDKs give it, in the error or a cause. Zero means none.
func httpStatus(err error) int {
	for ; err != nil; err = errors.Unwrap(err) {
		if e, ok := err.(interface{ HTTPStatusCode() int }); ok {
			return e.HTTPStatusCode()
		}
		fields := reflect.Indirect(reflect.ValueOf(err))
		if fields.Kind() != reflect.Struct {
			continue
		}
		for _, name := range []string{"StatusCode", "HTTPStatusCode", "Status", "Code"} {
			if declared, ok := fields.Type().FieldByName(name); ok {
				if field, absent := fields.FieldByIndexErr(declared.Index); absent == nil && field.CanInt() && field.Int() != 0 {
					return int(field.Int())
				}
			}
		}
	}
	return 0
}

// connectionError is the shape of pgx's errors for a connection. It may give one after it has sent, whatever that says.
type connectionError interface {
	error
	SafeToRetry() bool
}

type sqlError interface {
	error
	SQLState() string
}

// lostDatabase reports whether a connection to a database ended. Some drivers give ErrBadConn even after they have sent.
func lostDatabase(err error) bool {
	if e, ok := errors.AsType[sqlError](err); ok {
		return strings.HasPrefix(e.SQLState(), "08") || strings.HasPrefix(e.SQLState(), "57P")
	}
	return errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
}

// unsendable is the result of a function that returned, and so took effect.
func unsendable(category pb.ErrorCategory, code, why string) *pb.HostedResult {
	return &pb.HostedResult{Applied: true, Error: &pb.ToolError{Category: category, Code: code, Message: text.Valid("it ran, but " + why)}}
}
