package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxMessageBytes is the size of the largest message that a server may send.
	maxMessageBytes = 32 << 20

	methodCall = "tools/call"
	methodList = "tools/list"
)

var (
	errMalformed = errors.New("its answer does not follow the protocol")
	errTooLarge  = fmt.Errorf("it sent a message past the limit of %d MiB", maxMessageBytes>>20)
	errSlowStart = errors.New("it did not answer within its startup_timeout")
)

// unsentError marks a request that provably did not run.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// lenient reads what servers really write.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// A session is one life of a server, on any transport.
type session struct {
	*router
	client *sdk.ClientSession
	// retired ends when the session is to get no more calls. Those that run may still be answered.
	retired context.Context
	retire  context.CancelCauseFunc
	// lost says why no answer can come any more, if the transport knows that better than the SDK.
	lost func() error
	// direct, if set, sends calls in place of the SDK.
	direct func(context.Context, *callParams) error
	// close returns once nothing of the session is left.
	close func()
	// doubted gets a value when a call was given up.
	doubted signal

	mu sync.Mutex
	// begun counts calls, and running holds the numbers of those that have not ended.
	begun   int64
	running map[int64]bool
}

func newSession() *session {
	retired, retire := context.WithCancelCause(context.Background())
	return &session{
		router:  &router{changed: newSignal(), pending: map[string]pendingRequest{}},
		retired: retired, retire: retire, doubted: newSignal(), running: map[int64]bool{}, lost: func() error { return nil },
	}
}

// newClient makes a client with no capability, which answers a request for input or sampling with an error.
func (s *session) newClient() *sdk.Client {
	client := sdk.NewClient(&sdk.Implementation{Name: "toolsidecar", Version: tool.Version}, &sdk.ClientOptions{
		Capabilities:   &sdk.ClientCapabilities{},
		MultiRoundTrip: &sdk.MultiRoundTripOptions{Disabled: true},
		// The router takes the notifications, but only a client with a handler subscribes to them.
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {},
	})
	client.AddSendingMiddleware(s.keepListening)
	return client
}

// keepListening subscribes again whenever a subscription ends, as it does when a server restarts.
func (s *session) keepListening(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		if method != "subscriptions/listen" {
			return next(ctx, method, request)
		}
		for pause := firstBackoff; ; pause = min(2*pause, lastBackoff) {
			start := time.Now()
			result, err := next(ctx, method, request)
			s.changed.raise()
			if time.Since(start) > steady {
				pause = firstBackoff
			}
			if !sleep(ctx, pause) {
				return result, err
			}
		}
	}
}

// request lets send make a request through the SDK, and reads the server's own answer into result.
// The error is a *jsonrpc.Error only if the server answered with one.
func (s *session) request(ctx context.Context, method string, result any, send func(context.Context) error) error {
	ctx, w := watch(ctx, method)
	defer s.forget(w)
	err := send(ctx)
	switch seen := w.last(); {
	case seen.turnedAway != nil:
		return seen.turnedAway
	case seen.answer != nil && seen.answer.Error != nil:
		return seen.answer.Error
	case seen.answer != nil:
		if err := jsonv2.Unmarshal(seen.answer.Result, result, lenient); err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		return nil
	case err == nil:
		return errMalformed
	case seen.tooLarge:
		return errTooLarge
	case !seen.sent:
		return unsentError{cmp.Or(s.lost(), withoutURL(err))}
	default:
		return cmp.Or(s.lost(), withoutURL(err))
	}
}
