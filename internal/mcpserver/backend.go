package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// Local is the Backend of the sidecar in this process.
type Local struct {
	Chain   *interceptor.Chain
	Catalog *catalog.Catalog
}

// Tools implements Backend.
func (l Local) Tools(ctx context.Context) ([]*pb.Tool, <-chan struct{}, error) {
	l.Catalog.Settle(ctx)
	_, changed := l.Catalog.Sources()
	return wire.Each(l.Catalog.List(&tool.Session{}), func(e *catalog.Entry) *pb.Tool { return wire.Tool(&e.Spec) }), changed, nil
}

// Run implements Backend.
func (l Local) Run(ctx context.Context, request tool.Request) (*tool.Result, error) {
	result := l.Chain.Run(ctx, request)
	return result, result.Fault
}

// Remote is the Backend of a sidecar that is reached over gRPC, and that may restart. It returns a
// client of a running sidecar.
type Remote func(ctx context.Context) (pb.SidecarServiceClient, error)

const (
	pollInterval = 2 * time.Second
	// restartPatience is how long a call waits for a sidecar that has gone away.
	restartPatience = 20 * time.Second
)

// Tools implements Backend.
func (r Remote) Tools(ctx context.Context) (tools []*pb.Tool, _ <-chan struct{}, err error) {
	err = r.persist(ctx, func(ctx context.Context, client pb.SidecarServiceClient) error {
		tools = nil
		for request, more := (&pb.ListToolsRequest{}), true; more; more = request.GetPageToken() != "" {
			page, err := client.ListTools(ctx, request)
			if err != nil {
				return err
			}
			tools, request.PageToken = append(tools, page.GetTools()...), page.GetNextPageToken()
		}
		return nil
	})
	poll := make(chan struct{})
	time.AfterFunc(pollInterval, func() { close(poll) })
	return tools, poll, err
}

// Run implements Backend. The call has a key, so it is sent again if the sidecar restarts.
func (r Remote) Run(ctx context.Context, request tool.Request) (result *tool.Result, err error) {
	call := &pb.ExecuteToolRequest{
		Tool: text.Valid(request.Name), Arguments: text.Valid(request.RawArguments),
		IdempotencyKey: cmp.Or(request.Key.Name, rand.Text()), Session: &pb.Session{Id: request.Session.ID, HoldRepeats: request.Session.HoldRepeats},
	}
	execute := func(ctx context.Context, client pb.SidecarServiceClient) error {
		response, err := client.ExecuteTool(ctx, call)
		if ctx.Err() != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_, _ = client.Interrupt(ctx, &pb.InterruptRequest{SessionId: request.Session.ID, IdempotencyKey: call.GetIdempotencyKey()}) // Nobody is left to tell.
		}
		if result = wire.FromResult(response.GetResult()); result.Status == tool.Skipped && result.Error.Code == "sidecar_stopping" {
			return status.Error(codes.Unavailable, result.Text)
		}
		return err
	}
	if err = r.persist(ctx, execute); err == nil && result.Status == tool.ApprovalRequired && request.ApprovalWait > 0 {
		request.Progress(tool.Waiting(result.Escalation))
		call.ApprovalWait = durationpb.New(request.ApprovalWait)
		err = r.persist(ctx, execute)
	}
	return result, err
}

func (r Remote) persist(ctx context.Context, rpc func(context.Context, pb.SidecarServiceClient) error) error {
	var giveUp time.Time
	for {
		client, err := r(ctx)
		if err == nil {
			if err = rpc(ctx, client); status.Code(err) != codes.Unavailable {
				return err
			}
		}
		if giveUp = cmp.Or(giveUp, time.Now().Add(restartPatience)); time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}
