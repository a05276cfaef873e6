package tool

import (
	"errors"
	"fmt"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// MaxMessage bounds an error's message, or the reason why a call asks.
const MaxMessage = 8 << 10

// Category is the kind of a failure.
type Category = pb.ErrorCategory

// The categories. The first five may pass with time.
const (
	Network           = pb.ErrorCategory_ERROR_CATEGORY_NETWORK
	Timeout           = pb.ErrorCategory_ERROR_CATEGORY_TIMEOUT
	RateLimit         = pb.ErrorCategory_ERROR_CATEGORY_RATE_LIMIT
	Unavailable       = pb.ErrorCategory_ERROR_CATEGORY_SERVICE_UNAVAILABLE
	CircuitOpen       = pb.ErrorCategory_ERROR_CATEGORY_CIRCUIT_OPEN
	Authentication    = pb.ErrorCategory_ERROR_CATEGORY_AUTHENTICATION
	InvalidParameters = pb.ErrorCategory_ERROR_CATEGORY_INVALID_PARAMETERS
	ToolNotFound      = pb.ErrorCategory_ERROR_CATEGORY_TOOL_NOT_FOUND
	ResourceNotFound  = pb.ErrorCategory_ERROR_CATEGORY_RESOURCE_NOT_FOUND
	PermissionDenied  = pb.ErrorCategory_ERROR_CATEGORY_PERMISSION_DENIED
	PolicyViolation   = pb.ErrorCategory_ERROR_CATEGORY_POLICY_VIOLATION
	PlanningViolation = pb.ErrorCategory_ERROR_CATEGORY_PLANNING_POLICY_VIOLATION
	SandboxFailure    = pb.ErrorCategory_ERROR_CATEGORY_SANDBOX_FAILURE
	ResourceExhausted = pb.ErrorCategory_ERROR_CATEGORY_RESOURCE_EXHAUSTED
	Cancelled         = pb.ErrorCategory_ERROR_CATEGORY_CANCELLED
	ExecutionError    = pb.ErrorCategory_ERROR_CATEGORY_EXECUTION_ERROR
)

// Transient reports whether a failure of this category may pass with time.
func Transient(c Category) bool { return c >= Network && c <= CircuitOpen }

// Delivery is what is known of a failed try.
type Delivery int

const (
	// Lost means that the tool may have acted, and no answer came. It is the zero value, so that a
	// write which does not say is OUTCOME_UNKNOWN.
	Lost Delivery = iota
	// Answered means that the failure is the tool's own answer, which leaves open whether it acted first.
	Answered
	// Acted means that the call took effect, and failed after that.
	Acted
	// Declined means that the tool answered, and is known to have changed nothing.
	Declined
	// Unsent means that the request provably never reached the tool. If that holds for every try,
	// the call is refused and spends nothing.
	Unsent
	// Unreached means that the tool ran, and provably did not reach the service behind it. Repeating
	// is safe, and the call fails with the tool's own output.
	Unreached
)

// Error is a failure that a model can read. The contract's ToolError describes its fields.
type Error struct {
	Category Category
	Code     string
	Message  string
	// Retryable, as a tool sets it, is its word that it changed nothing, and that repeating the call is safe.
	Retryable   bool
	Recoverable bool
	RetryAfter  time.Duration
	Stage       string
	Suggestions []string
	// MayHaveActed is set by the chain alone.
	MayHaveActed bool

	// The rest steers the retry stage and is not sent to the caller.
	Delivery Delivery
	// ByService marks a lost answer of which the service itself told, as with HTTP 500. It is up, then.
	ByService bool
	// Halted holds the results of a script's calls that ended it. The first gives it its status.
	Halted []*Result
	// Final forbids another attempt, even where one would be safe.
	Final bool
}

func (e *Error) Error() string { return e.Message }

// Errorf makes a refusal, or the failure of a tool that may have acted. Another call may work after it.
func Errorf(category Category, code, format string, args ...any) *Error {
	return &Error{Category: category, Code: code, Message: fmt.Sprintf(format, args...), Recoverable: true}
}

// Answerf is Errorf for a failure that is the tool's own answer.
func Answerf(category Category, code, format string, args ...any) *Error {
	e := Errorf(category, code, format, args...)
	e.Delivery = Answered
	return e
}

// Declinef is Errorf for a tool that knows that it has changed nothing.
func Declinef(category Category, code, format string, args ...any) *Error {
	e := Errorf(category, code, format, args...)
	e.Delivery = Declined
	return e
}

// Deniedf is Errorf for a refusal by the gate.
func Deniedf(category Category, code, format string, args ...any) *Error {
	return Errorf(category, code, "Safety gateway denied execution: "+format, args...)
}

// TryLater marks a refusal as one that passes, after the wait if that is known. Such a call is no loop when it
// comes again.
func (e *Error) TryLater(wait time.Duration) *Error {
	e.Retryable, e.RetryAfter = true, wait
	return e
}

// Invalid reports arguments that the tool cannot use. The message should say what to send instead.
func Invalid(format string, args ...any) *Error {
	return Declinef(InvalidParameters, CodeInvalidArguments, format, args...)
}

// AsError returns a copy of the *Error in err's tree, or a plain execution error with err's text.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		clone := *e
		return &clone
	}
	return Errorf(ExecutionError, CodeToolError, "%v", err)
}
