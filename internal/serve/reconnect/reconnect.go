// Package reconnect is the loop in which the Go client and `sidecar mcp` ride out a sidecar that is away.
package reconnect

import (
	"context"
	"time"

	"github.com/google/uuid"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// NewKey makes an idempotency key. Keys sort by time, so that the journal's index grows at one end.
func NewKey() string { return uuid.Must(uuid.NewV7()).String() }

// A Loop repeats RPCs on one connection.
type Loop struct {
	Conn *grpc.ClientConn
	// Patience is how long one outage may last.
	Patience time.Duration
}

// Do calls try until it neither asks for another try nor fails as UNAVAILABLE, or an outage has outlasted
// the patience. try must be safe to repeat. A try that has reached the sidecar is never cut short.
func (l Loop) Do(ctx context.Context, try func() (again bool, err error)) error {
	var deadline time.Time
	for delay := 20 * time.Millisecond; ; delay = min(2*delay, 500*time.Millisecond) {
		if l.Conn.GetState() != connectivity.Ready {
			if deadline.IsZero() {
				deadline = time.Now().Add(l.Patience)
			}
			if err := l.connect(ctx, deadline); err != nil {
				return err
			}
		}
		connected, sent := l.Conn.GetState() == connectivity.Ready, time.Now()
		again, err := try()
		if !again && status.Code(err) != codes.Unavailable {
			return err
		}
		if deadline.IsZero() || connected && l.newOutage(ctx, time.Since(sent), err) {
			deadline = time.Now().Add(l.Patience)
		}
		select {
		case <-time.After(min(delay, time.Until(deadline))):
		case <-ctx.Done():
			return ctx.Err()
		}
		if !time.Now().Before(deadline) {
			return err
		}
	}
}

// connect waits until an attempt to connect has ended either way. After a failure an RPC says why, at once.
func (l Loop) connect(ctx context.Context, deadline time.Time) error {
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for state := l.Conn.GetState(); state == connectivity.Idle || state == connectivity.Connecting; state = l.Conn.GetState() {
		l.Conn.Connect()
		if l.Conn.WaitForStateChange(bounded, state) {
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return status.Errorf(codes.Unavailable, "no connection within %s", l.Patience)
	}
	return nil
}

// newOutage tells a try that was served for a while, such as a wait for approval, from one that failed slowly.
func (l Loop) newOutage(ctx context.Context, lasted time.Duration, err error) bool {
	switch {
	case lasted < time.Second, Reason(err) == StoreAway:
		return false
	case err == nil, lasted > time.Minute: // Behind a proxy the connection outlives the sidecar.
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	return l.Conn.WaitForStateChange(ctx, connectivity.Ready)
}

// StoreAway is the Reason of a sidecar that runs and cannot reach its store.
const StoreAway = "STORE_UNAVAILABLE"

// Reason is the sidecar's own name for an error. It is empty for one that the sidecar did not send.
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

// Restarted reports whether a call did not run only because the sidecar went down.
func Restarted(r *pb.ToolResult) bool {
	notRun := r.GetStatus() == pb.CallStatus_CALL_STATUS_REFUSED || r.GetStatus() == pb.CallStatus_CALL_STATUS_SKIPPED
	code := r.GetError().GetCode()
	return notRun && (code == tool.CodeToolHostUnknown || code == tool.CodeSidecarStopping || code == tool.CodeSidecarCrashed)
}
