package mcpserver

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Local is the Backend of the sidecar in this process.
type Local struct {
	Chain   *interceptor.Chain
	Catalog *catalog.Catalog
}

// Tools implements Backend.
func (l Local) Tools(ctx context.Context, session *tool.Session, found []string) ([]*pb.Tool, <-chan struct{}, error) {
	l.Catalog.AwaitStart(ctx)
	_, changed := l.Catalog.Sources()
	session = new(*session)
	session.Waits = l.Chain.Store.Claims.HasYielded(ctx, session.ID)
	return wire.Each(l.Catalog.Shown(session, found), func(e *catalog.Entry) *pb.Tool { return wire.Tool(&e.Spec) }), changed, nil
}

// Instructions implements Backend.
func (l Local) Instructions(ctx context.Context, session *tool.Session) (string, error) {
	l.Catalog.AwaitStart(ctx)
	return l.Catalog.Instructions(session), nil
}

// Run implements Backend.
func (l Local) Run(ctx context.Context, request tool.Request, _ bool) (Answer, error) {
	result := l.Chain.Run(ctx, request)
	return Answer{result, l.Chain.Settings().Output.MaxTextBytes}, result.Fault
}

// Remote is the Backend of a sidecar that is reached over gRPC, and that may restart.
type Remote struct {
	Conn *grpc.ClientConn
	// Client returns a client on Conn, after starting a sidecar if there is none.
	Client func(ctx context.Context) (pb.SidecarServiceClient, error)
}

const (
	pollInterval = 2 * time.Second
	// restartPatience is how long a call waits for a sidecar that has gone away.
	restartPatience = 20 * time.Second
)

// Tools implements Backend.
func (r Remote) Tools(ctx context.Context, session *tool.Session, found []string) (tools []*pb.Tool, _ <-chan struct{}, err error) {
	err = r.persist(ctx, func(ctx context.Context, client pb.SidecarServiceClient) error {
		tools = nil
		for request, more := (&pb.ListToolsRequest{Session: message(session), FoundTools: found}), true; more; more = request.GetPageToken() != "" {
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

// Instructions implements Backend.
func (r Remote) Instructions(ctx context.Context, session *tool.Session) (instructions string, err error) {
	err = r.persist(ctx, func(ctx context.Context, client pb.SidecarServiceClient) error {
		page, err := client.ListTools(ctx, &pb.ListToolsRequest{Session: message(session), PageSize: 1})
		instructions = page.GetInstructions()
		return err
	})
	return instructions, err
}

// Run implements Backend. The call has a key, so it is sent again if the sidecar restarts.
func (r Remote) Run(ctx context.Context, request tool.Request, keep bool) (answer Answer, err error) {
	call := &pb.ExecuteToolRequest{
		Tool: text.Valid(request.Name), Arguments: text.Valid(request.RawArguments), IdempotencyKey: cmp.Or(request.Key.Name, reconnect.NewKey()),
		Session: message(&request.Session), ApprovalWait: durationpb.New(request.ApprovalWait), YieldAfter: durationpb.New(request.YieldAfter),
	}
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	err = r.persist(metadata.NewOutgoingContext(ctx, metadata.New(trace)), func(ctx context.Context, client pb.SidecarServiceClient) error {
		response, err := client.ExecuteTool(ctx, call)
		if ctx.Err() != nil && !keep {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_, _ = client.Interrupt(ctx, &pb.InterruptRequest{SessionId: request.Session.ID, IdempotencyKey: call.GetIdempotencyKey()}) // Nobody is left to tell.
		}
		answer = Answer{wire.FromResult(response.GetResult()), int(response.GetMaxTextBytes())}
		if reconnect.Restarted(response.GetResult()) {
			return status.Error(codes.Unavailable, answer.Text)
		}
		return err
	})
	return answer, err
}

// message writes what an MCP entrance sets of a session.
func message(s *tool.Session) *pb.Session {
	m := &pb.Session{Id: s.ID, Principal: s.Principal, Labels: s.Labels, HoldRepeats: s.HoldRepeats, DeferredTools: s.Deferred}
	if len(s.Allowed) > 0 {
		m.AllowedTools = &pb.ToolPatterns{Patterns: s.Allowed[0]}
	}
	return m
}

func (r Remote) persist(ctx context.Context, rpc func(context.Context, pb.SidecarServiceClient) error) error {
	return reconnect.Loop{Conn: r.Conn, Patience: restartPatience}.Do(ctx, func() (again bool, err error) {
		client, err := r.Client(ctx)
		if err != nil {
			return true, err // Another process may be about to take over.
		}
		return false, rpc(ctx, client)
	})
}
