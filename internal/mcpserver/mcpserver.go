// Package mcpserver offers the sidecar's tools to MCP clients. Their calls enter the same chain as
// any other, and approval stays with the operator.
package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

const (
	// DefaultApprovalWait ends before the minute after which many clients give a call up.
	DefaultApprovalWait = 50 * time.Second
	// heartbeat is how often a client is reminded that a call waits for approval.
	heartbeat       = 5 * time.Second
	maxMessageBytes = 32 << 20
)

// A Backend is the way to a sidecar's chain.
type Backend interface {
	// Tools lists the tools. The channel is closed when they may have changed.
	Tools(ctx context.Context) ([]*pb.Tool, <-chan struct{}, error)
	// Run fails only for a programmer's mistake, or if there is no sidecar to be had.
	Run(ctx context.Context, request tool.Request) (*tool.Result, error)
}

// Server is an MCP server for any number of clients.
type Server struct {
	sdk     *sdk.Server
	backend Backend
	// session is the sidecar session of a client that has no MCP session id.
	session      string
	approvalWait time.Duration

	life     context.Context
	watching sync.Once
	watcher  sync.WaitGroup
	mu       sync.Mutex
	mirrored map[string]*pb.Tool
}

// New makes a server that works until ctx ends.
func New(ctx context.Context, backend Backend, session string, approvalWait time.Duration) *Server {
	s := &Server{backend: backend, session: session, approvalWait: approvalWait, life: ctx}
	s.sdk = sdk.NewServer(&sdk.Implementation{Name: "toolsidecar", Version: tool.Version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{ListChanged: true}, Logging: &sdk.LoggingCapabilities{}}, //nolint:staticcheck // Older revisions have logging.
	})
	s.sdk.AddReceivingMiddleware(s.intercept)
	return s
}

// ServeStdio serves one client on standard input and output.
func (s *Server) ServeStdio() error {
	return s.sdk.Run(s.life, &sdk.StdioTransport{MaxLineLength: maxMessageBytes})
}

// Wait returns once the server's context has ended and it has let go of everything.
func (s *Server) Wait() {
	<-s.life.Done()
	s.watching.Do(func() {})
	for session := range s.sdk.Sessions() {
		_ = session.Close() // The client may be gone.
	}
	s.watcher.Wait()
}

// intercept takes every tool call, since the SDK would reject an unknown name before any handler.
func (s *Server) intercept(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		if strings.HasPrefix(method, "prompts/") || strings.HasPrefix(method, "resources/") {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "the sidecar serves only tools"}
		}
		switch request := request.(type) {
		case *sdk.CallToolRequest:
			return s.call(ctx, request)
		case *sdk.ListToolsRequest, *sdk.SubscriptionsListenRequest:
			changed, err := s.mirror(ctx)
			if err != nil {
				return nil, err
			}
			s.watching.Do(func() { s.watcher.Go(func() { s.follow(changed) }) })
		}
		return next(ctx, method, request)
	}
}

func (s *Server) follow(changed <-chan struct{}) {
	for {
		var retry <-chan time.Time
		if changed == nil {
			retry = time.After(time.Second)
		}
		select {
		case <-changed:
		case <-retry:
		case <-s.life.Done():
			return
		}
		changed, _ = s.mirror(s.life) // After a failure the list stays as it was, for now.
	}
}

// mirror gives the SDK the backend's tools. The SDK pages them, and tells clients of changes.
func (s *Server) mirror(ctx context.Context) (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tools, changed, err := s.backend.Tools(ctx)
	if err != nil {
		return nil, err
	}
	gone := s.mirrored
	s.mirrored = map[string]*pb.Tool{}
	for _, t := range tools {
		if !proto.Equal(gone[t.GetName()], t) {
			s.add(t, t.GetInputSchemaJson())
		}
		s.mirrored[t.GetName()] = t
		delete(gone, t.GetName())
	}
	for name := range gone {
		s.sdk.RemoveTools(name)
	}
	return changed, nil
}

func (s *Server) add(t *pb.Tool, schema string) {
	const anyObject = `{"type":"object"}`
	// The SDK panics at a schema that MCP does not allow. The chain still checks calls against the real one.
	defer func() {
		if recover() != nil && schema != anyObject {
			s.add(t, anyObject)
		}
	}()
	s.sdk.AddTool(&sdk.Tool{
		Name: t.GetName(), Description: t.GetDescription(), InputSchema: json.RawMessage(schema),
		Annotations: &sdk.ToolAnnotations{ReadOnlyHint: t.GetReadOnly(), IdempotentHint: t.GetIdempotent()},
	}, s.call)
}

func (s *Server) call(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
	key, _ := request.Params.Meta[mcp.KeyMeta].(string)
	session := s.session
	if id := request.Session.ID(); id != "" {
		session += "-" + id
	}
	progress, stop := relay(ctx, request)
	result, err := s.backend.Run(ctx, tool.Request{
		Name:         request.Params.Name,
		RawArguments: cmp.Or(string(request.Params.Arguments), "{}"),
		Key:          tool.Key{Name: text.Valid(text.Head(key, 512))},
		Session:      tool.Session{ID: session, HoldRepeats: true},
		ApprovalWait: s.approvalWait,
		Progress:     progress,
	})
	stop()
	if err != nil {
		return nil, err
	}
	return convert(result), nil
}

// relay tells the client of a call's events, as progress if it asked for that and else as logs. Events
// that a slow client leaves no room for are dropped. stop returns once the others have been sent.
func relay(ctx context.Context, request *sdk.CallToolRequest) (progress func(tool.Event), stop func()) {
	events, stopped, drained := make(chan tool.Event, 64), make(chan struct{}), make(chan struct{})
	token, done := request.Params.GetProgressToken(), 0.0
	send := func(e tool.Event) {
		if done++; token != nil {
			_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: done, Message: e.Text})
		} else {
			_ = request.Session.Log(ctx, &sdk.LoggingMessageParams{Level: "info", Data: e.Text}) //nolint:staticcheck // Older revisions have logging.
		}
	}
	go func() {
		defer close(drained)
		var (
			last   tool.Event
			remind <-chan time.Time
		)
		for {
			select {
			case last = <-events:
			case <-remind:
			case <-stopped:
				for len(events) > 0 {
					send(<-events)
				}
				return
			}
			if send(last); last.Escalation != nil {
				remind = time.After(heartbeat)
			} else {
				remind = nil
			}
		}
	}()
	return func(e tool.Event) {
			select {
			case events <- e:
			default:
			}
		}, func() {
			close(stopped)
			<-drained
		}
}

func convert(r *tool.Result) *sdk.CallToolResult {
	words := r.Text
	if r.Status == tool.ApprovalRequired && r.Escalation != nil {
		words += "\nTell the user that they can approve it by running, in the workspace: sidecar approve " + r.Escalation.ID
	}
	out := &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: words}}, IsError: r.Status != tool.OK}
	if strings.HasPrefix(string(r.JSON), "{") {
		out.StructuredContent = r.JSON
	}
	for _, p := range r.Content {
		switch p.Type {
		case "image":
			out.Content = append(out.Content, &sdk.ImageContent{Data: p.Data, MIMEType: p.MIMEType})
		case "audio":
			out.Content = append(out.Content, &sdk.AudioContent{Data: p.Data, MIMEType: p.MIMEType})
		case "resource":
			out.Content = append(out.Content, &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: p.URI, MIMEType: p.MIMEType, Text: p.Text, Blob: p.Data}})
		case "resource_link":
			out.Content = append(out.Content, &sdk.ResourceLink{URI: p.URI, Name: p.Text, MIMEType: p.MIMEType})
		}
	}
	return out
}
