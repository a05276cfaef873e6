// Package mcpserver offers the sidecar's tools to MCP clients. Their calls enter the same chain as
// any other, and approval stays with the operator.
package mcpserver

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// DefaultApprovalWait ends before the minute after which many clients give a call up.
	DefaultApprovalWait = 50 * time.Second
	// defaultAnswerWithin does too.
	defaultAnswerWithin = 55 * time.Second
	// defaultHeartbeat is how often a client hears that its call goes on.
	defaultHeartbeat = 5 * time.Second
	maxMessageBytes  = 32 << 20
)

// Options describe what a Server offers, and how long it waits.
type Options struct {
	// Session names the tools in scope. Its ID is that of a client that has no session of its own.
	Session      tool.Session
	ApprovalWait time.Duration
	// AnswerWithin is when a call that has not ended is answered RUNNING, with the advice to use wait_call.
	// It does not apply if ApprovalWait is longer.
	AnswerWithin time.Duration
	Heartbeat    time.Duration
}

// Defaults gives the options for a session with all tools.
func Defaults(session string) Options {
	return Options{
		Session:      tool.Session{ID: session},
		ApprovalWait: DefaultApprovalWait, AnswerWithin: defaultAnswerWithin, Heartbeat: defaultHeartbeat,
	}
}

// An Answer is a call's result, and the operator's bound on what a model is shown of it.
type Answer struct {
	*tool.Result
	MaxTextBytes int
}

// A Backend is the way to a sidecar's chain.
type Backend interface {
	// Tools lists the session's tools, the found ones last. The channel is closed when they may have changed.
	Tools(ctx context.Context, session *tool.Session, found []string) ([]*pb.Tool, <-chan struct{}, error)
	// Instructions joins what the MCP servers in the session's scope say of their tools.
	Instructions(ctx context.Context, session *tool.Session) (string, error)
	// Run fails only for a programmer's mistake, or if there is no sidecar to be had. With keep,
	// a call that has a key and has started is not cancelled with ctx.
	Run(ctx context.Context, request tool.Request, keep bool) (Answer, error)
}

// Server is an MCP server for any number of clients.
type Server struct {
	sdk     *sdk.Server
	backend Backend
	Options
	found *found

	life     context.Context
	watching sync.Once
	watcher  sync.WaitGroup
	mu       sync.Mutex
	mirrored map[string]*pb.Tool
}

// New makes a server that works until ctx ends.
func New(ctx context.Context, backend Backend, o Options) *Server {
	s := &Server{backend: backend, Options: o, life: ctx, found: newFound()}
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
		result, err := next(ctx, method, request)
		if err != nil {
			return result, err
		}
		switch result := result.(type) {
		case *sdk.ListToolsResult:
			if result.NextCursor == "" {
				err = s.appendFound(ctx, request, result)
			}
		case *sdk.InitializeResult:
			result.Instructions, err = s.backend.Instructions(ctx, &s.Session)
		case *sdk.DiscoverResult:
			result.Instructions, err = s.backend.Instructions(ctx, &s.Session)
		}
		return result, err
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
	tools, changed, err := s.backend.Tools(ctx, &s.Session, nil)
	if err != nil {
		return nil, err
	}
	gone := s.mirrored
	s.mirrored = map[string]*pb.Tool{}
	for _, t := range tools {
		if !proto.Equal(gone[t.GetName()], t) {
			s.add(t, typed(t.GetInputSchemaJson()))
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
	s.sdk.AddTool(describe(t, schema), s.call)
}

func describe(t *pb.Tool, schema string) *sdk.Tool {
	return &sdk.Tool{
		Name: t.GetName(), Description: t.GetDescription(), InputSchema: json.RawMessage(schema),
		Annotations: &sdk.ToolAnnotations{ReadOnlyHint: t.GetReadOnly(), IdempotentHint: t.GetIdempotent(), DestructiveHint: t.Destructive, OpenWorldHint: t.OpenWorld},
	}
}

// typed gives a schema the type "object", which MCP demands and which arguments always have.
func typed(schema string) string {
	var members map[string]jsontext.Value
	if jsonv2.Unmarshal([]byte(schema), &members) != nil || members == nil || string(members["type"]) == `"object"` {
		return schema
	}
	members["type"] = jsontext.Value(`"object"`)
	data, _ := jsonv2.Marshal(members, jsonv2.Deterministic(true)) // It was JSON a moment ago.
	return string(data)
}
