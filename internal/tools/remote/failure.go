package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

var retriedByDefault = statuses{429, 500, 502, 503, 504}

// harmlessToRepeat reports whether sending the request twice does no more than sending it once.
func (x *exchange) harmlessToRepeat(call *tool.Call) bool {
	return x.idempotent || call.Spec.Idempotent || call.Deduplicates() > 0
}

// declined reports whether a status says that the server did not act.
func declined(status int) bool { return status/100 == 4 && status != http.StatusRequestTimeout }

// retriesStatus lets the call's own retry block choose only among the requests that are safe to send again.
func (x *exchange) retriesStatus(call *tool.Call, status int) bool {
	switch {
	case x.Validation.ExpectedStatus.has(status), !x.harmlessToRepeat(call) && (x.accepted || !declined(status)):
		return false
	case x.Retry != nil && x.Retry.RetryOnStatus != nil:
		return x.Retry.RetryOnStatus.has(status)
	}
	return retriedByDefault.has(status)
}

// delivery is what a status that came with a failure says of the request.
func (x *exchange) delivery(status int) tool.Delivery {
	switch {
	case x.accepted && x.seeOther, !x.accepted && status/100 == 2:
		return tool.Acted
	case status >= 500 || status == http.StatusRequestTimeout:
		return tool.Lost
	case declined(status) && !x.accepted:
		return tool.Declined
	}
	return tool.Answered
}

// judge gives the failure, if any, of an exchange whose response came whole.
func (x *exchange) judge(call *tool.Call, r *report) *tool.Error {
	e := x.failureOf(call, r)
	if x.reads {
		return e
	}
	switch status := r.StatusCode; {
	case x.accepted && !x.seeOther && (e == nil || !x.harmlessToRepeat(call)):
		e = tool.Answerf(tool.ExecutionError, tool.CodeUnexpectedStatus,
			"%s, which was then read with a GET and no body (status %d). If the address has moved, send the %s there.", x.turned, status, x.method)
		e.Final = true
		return e
	case e == nil && status/100 == 3 && status != http.StatusSeeOther && !x.Validation.ExpectedStatus.has(status):
		return tool.Answerf(tool.ExecutionError, tool.CodeUnexpectedStatus, "the server answered the %s with %d %s, which is no success.", x.method, status, r.StatusText)
	case e != nil && status == http.StatusConflict && !x.accepted && call.MayMeetItself():
		return StillRunning(call, e)
	}
	if e != nil {
		e.Delivery, e.ByService = x.delivery(r.StatusCode), true
	}
	return e
}

// StillRunning makes a lost answer of a conflict that may be with an earlier try under the same effect id.
// The next attempt leaves that try time to end.
func StillRunning(call *tool.Call, conflict *tool.Error) *tool.Error {
	e := tool.Errorf(tool.Unavailable, conflict.Code, "%s An earlier try of this call may still be running there.", conflict.Message)
	e.ByService, e.RetryAfter = true, cmp.Or(conflict.RetryAfter, time.Second<<min(call.Attempt-1, 3))
	return e
}

func (x *exchange) failureOf(call *tool.Call, r *report) *tool.Error {
	invalid := x.validate(r)
	status, expected := r.StatusCode, x.Validation.ExpectedStatus
	retried := x.retriesStatus(call, status)
	if expected.has(status) || status < 400 && len(expected) == 0 && !retried {
		return invalid
	}
	e := statusFailure(status)
	e.Message = "the server answered " + strings.TrimSpace(fmt.Sprintf("%d %s", status, r.StatusText))
	if len(expected) > 0 {
		e.Message += fmt.Sprintf(", and expected_status is %v", expected)
	}
	e.Message += "."
	e.Retryable, e.Final = retried && declined(status), !retried
	e.RetryAfter, _ = retryafter.Read(x.response.Header, x.start.Add(x.elapsed))
	if e.RetryAfter > 0 {
		e.Message += fmt.Sprintf(" It asks for a wait of %v.", text.WholeSeconds(e.RetryAfter))
	}
	if retried && call.MaxAttempts > 1 {
		if !tool.Transient(e.Category) {
			e.Category = tool.Unavailable // The call says that this status passes with time.
		}
		if call.Attempt == call.MaxAttempts {
			e.Code = tool.CodeRetryExhausted
		}
	}
	return e
}

func statusFailure(status int) *tool.Error {
	e := &tool.Error{Category: tool.ExecutionError, Code: tool.CodeUnexpectedStatus, Recoverable: true, Delivery: tool.Answered}
	switch {
	case status == http.StatusUnauthorized:
		e.Category, e.Code = tool.Authentication, tool.CodeAuthFailed
	case status == http.StatusForbidden:
		e.Category, e.Code = tool.PermissionDenied, tool.CodeForbidden
	case status == http.StatusNotFound:
		e.Category, e.Code = tool.ResourceNotFound, tool.CodeNotFound
	case status == http.StatusRequestEntityTooLarge:
		e.Category, e.Code = tool.ResourceExhausted, tool.CodeBodyTooLarge
	case status == http.StatusTooManyRequests:
		e.Category, e.Code = tool.RateLimit, tool.CodeRateLimited
	case status >= 500:
		e.Category, e.Code = tool.Unavailable, tool.CodeServerError
	}
	return e
}

func cancelledUnsent() *tool.Error {
	e := tool.Errorf(tool.Cancelled, tool.CodeCancelled, "it was cancelled before its request was sent.")
	e.Delivery = tool.Unsent
	return e
}

// transportFailure says why no whole response came, and what is known of the request.
func (x *exchange) transportFailure(ctx context.Context, call *tool.Call) *tool.Error {
	cause, host := egress.Cause(x.err), x.url.Host
	if x.left {
		host = "the host that " + host + " redirected to"
	}
	e := tool.Errorf(tool.Network, tool.CodeConnectionError, "the connection to %s failed: %v.", host, cause)
	e.Delivery = tool.Unreached
	if x.connected.Load() {
		e.Delivery, e.Final = tool.Lost, !x.harmlessToRepeat(call)
	}
	blocked, isBlocked := errors.AsType[*egress.BlockedError](x.err)
	dns, isDNS := errors.AsType[*net.DNSError](x.err)
	timeout, isNet := errors.AsType[net.Error](x.err)
	switch {
	case isBlocked && x.redirects == 0:
		e = refusedByGuard(blocked)
		e.Delivery = tool.Unsent
	case isBlocked:
		e = tool.Answerf(tool.PolicyViolation, tool.CodeSSRFBlocked, "the server answered with a redirect, and %v.", blocked)
	case errors.Is(x.err, errRedirect):
		e = tool.Answerf(tool.ExecutionError, tool.CodeUnexpectedStatus, "%v.", cause)
	case errors.Is(x.err, egress.ErrTooLarge):
		e = tool.Answerf(tool.ResourceExhausted, tool.CodeBodyTooLarge,
			"the server answered %d with a body over the limit of %d MiB. Ask it for less.", x.response.StatusCode, maxBodyBytes>>20)
		e.Delivery, e.ByService = x.delivery(x.response.StatusCode), true
	case isDNS && ctx.Err() == nil:
		e.Code, e.Message, e.Final = tool.CodeDNSFailure, fmt.Sprintf("the name %s does not resolve: %s.", dns.Name, dns.Err), dns.IsNotFound
	case ctx.Err() != nil, isNet && timeout.Timeout():
		e.Category, e.Code = tool.Timeout, tool.CodeTimeout
		e.Message = fmt.Sprintf("%s gave no whole answer within %v.", host, x.elapsed.Round(100*time.Millisecond))
		if x.Retry != nil && x.Retry.RetryOnTimeout != nil {
			e.Final = e.Final || !*x.Retry.RetryOnTimeout
		}
	case isTLS(x.err, x.connected.Load()):
		// The host is up, and one call's CA bundle must not open the circuit for all.
		e = tool.Declinef(tool.Network, tool.CodeSSLError, "TLS with %s failed: %v. For a private CA, give ca_bundle_path.", host, cause)
		e.Final = true
	}
	if x.accepted && !x.harmlessToRepeat(call) {
		e.Message += " The request itself had arrived."
		e.Delivery, e.Final = tool.Answered, true
		if x.seeOther {
			e.Delivery = tool.Acted
		}
	}
	return e
}

// isTLS reports whether the handshake failed, so that the server took no request.
func isTLS(err error, connected bool) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		// An alert from the server. Under TLS 1.3 the one for a client certificate comes after the handshake.
		return !connected || strings.Contains(op.Err.Error(), "certificate")
	}
	return !connected && (errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) ||
		errors.Is(err, http.ErrSchemeMismatch))
}
