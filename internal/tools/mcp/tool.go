package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type remoteTool struct {
	upstream *upstream
	// name is the server's own name for the tool.
	name string
	spec tool.Spec
}

func (t *remoteTool) Spec() tool.Spec { return t.spec }

// Inspect refuses a call that lacks a credential, so that nobody is asked to approve it.
func (t *remoteTool) Inspect(call *tool.Call) (tool.Traits, error) {
	if users := t.upstream.users; users != nil {
		if why := users.lacking(call.Session.Credentials); why != "" {
			return tool.Traits{}, tool.Declinef(tool.Authentication, tool.CodeAuthFailed, "%s", why)
		}
	}
	return tool.Traits{}, nil
}

func (t *remoteTool) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	p := callParams{Name: t.name, Arguments: jsontext.Value(call.Arguments), Meta: callMeta{EffectID: call.EffectID, Key: call.Key.String()}}
	p.Meta.ProgressToken = fmt.Sprint(call.ExecutionID, "/", call.Attempt)
	if trace.SpanContextFromContext(ctx).IsValid() {
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		p.Meta.TraceParent, p.Meta.TraceState = carrier["traceparent"], carrier["tracestate"]
	}
	u := t.upstream
	if u.users != nil {
		if _, err := t.Inspect(call); err != nil {
			return tool.Output{}, err
		}
		u = u.users.of(&call.Session)
	}
	result, err := u.call(withCall(ctx, call), p)
	if err != nil {
		return tool.Output{}, t.failure(ctx, err)
	}
	return result.output()
}

type callKey struct{}

// withCall lets the layers beneath the SDK know whose request they carry.
func withCall(ctx context.Context, call *tool.Call) context.Context {
	return context.WithValue(ctx, callKey{}, call)
}

// callOf is nil for the sidecar's own requests, such as the handshake.
func callOf(ctx context.Context) *tool.Call {
	call, _ := ctx.Value(callKey{}).(*tool.Call)
	return call
}

// failure says what is known of a call that got no result.
func (t *remoteTool) failure(ctx context.Context, err error) error {
	var e *tool.Error
	whose := "sidecar's"
	if t.upstream.users != nil || t.upstream.credentials != nil {
		whose = "session's"
	}
	answer, answered := errors.AsType[*jsonrpc.Error](err)
	away, wasTurnedAway := errors.AsType[turnedAwayError](err)
	switch {
	case errors.Is(err, errNeedsInput):
		e = tool.Answerf(tool.ExecutionError, tool.CodeInputRequired, "%v", err)
	case errors.Is(err, errEndless):
		e = tool.Errorf(tool.ExecutionError, tool.CodeInputRequired, "its server %s did not finish: %v", t.spec.Upstream, err)
	case errors.As(err, new(loginError)):
		e = tool.Declinef(tool.Authentication, tool.CodeLoginRequired, "its server %s did not run it: %v", t.spec.Upstream, err)
	case wasTurnedAway && away.status == http.StatusTooManyRequests:
		e = tool.Declinef(tool.RateLimit, tool.CodeRateLimited, "its server %s is busy: %v", t.spec.Upstream, err)
		e.Retryable, e.RetryAfter = true, away.retryAfter
	case wasTurnedAway:
		e = tool.Declinef(tool.Authentication, tool.CodeAuthFailed, "its server %s does not accept the %s credentials: %v", t.spec.Upstream, whose, err)
	case errors.As(err, new(unsentError)):
		e = tool.Errorf(tool.Unavailable, tool.CodeServerDown, "its server %s is down: %v", t.spec.Upstream, err)
		e.Delivery = tool.Unsent
	case answered && answer.Code == jsonrpc.CodeInvalidParams:
		// A server also says this of what its tool returned.
		e = tool.Answerf(tool.InvalidParameters, tool.CodeInvalidArguments, "%s", answer.Message)
	case answered:
		e = tool.Answerf(tool.ExecutionError, tool.CodeServerError, "%s (JSON-RPC error %d)", answer.Message, answer.Code)
	case errors.Is(err, errMalformed):
		e = tool.Errorf(tool.ExecutionError, tool.CodeMalformedResult, "the server %s replied, but %v", t.spec.Upstream, err)
		e.Delivery = tool.Lost
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		e = tool.Errorf(tool.Network, tool.CodeConnectionLost, "the connection to its server %s was lost: %v", t.spec.Upstream, err)
		e.Delivery, e.Final = tool.Lost, errors.Is(err, errTooLarge)
	}
	return e
}

// markedFailure reads the structured error with which a tool classifies its own failure.
func markedFailure(structured jsontext.Value) *tool.Error {
	var marked struct {
		Error struct {
			Category     string  `json:"category"`
			Message      string  `json:"message"`
			Retryable    bool    `json:"retryable"`
			Recoverable  *bool   `json:"is_recoverable"`
			RetryAfterMS float64 `json:"retry_after_ms"`
		} `json:"error"`
	}
	if fits := jsonv2.Unmarshal(structured, &marked, lenient) == nil; !fits {
		return nil
	}
	m := marked.Error
	for name, category := range pb.ErrorCategory_value {
		name = strings.TrimPrefix(name, "ERROR_CATEGORY_")
		if category != 0 && strings.EqualFold(strings.ReplaceAll(name, "_", ""), strings.ReplaceAll(m.Category, "_", "")) {
			delivery := tool.Declined
			if !m.Retryable && (tool.Category(category) == tool.Network || tool.Category(category) == tool.Timeout) {
				delivery = tool.Lost
			}
			return &tool.Error{
				Delivery: delivery, ByService: true,
				Category: tool.Category(category), Code: tool.CodeToolError, Message: m.Message, Retryable: m.Retryable,
				Recoverable: m.Recoverable == nil || *m.Recoverable,
				RetryAfter:  time.Duration(min(max(m.RetryAfterMS, 0), 1e9) * float64(time.Millisecond)),
			}
		}
	}
	return nil
}
