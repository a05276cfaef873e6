package mcpserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

const (
	// SessionMeta is the key in a call's _meta under which a client names its own session.
	SessionMeta = "toolsidecar/session"
	// sessionHeader does the same for all calls over HTTP.
	sessionHeader  = "Sidecar-Session"
	maxSessionName = 128
	// principalHeader names the user for whom a client acts. It comes from the program, and so has no twin in _meta.
	principalHeader = "Sidecar-Principal"
	maxPrincipal    = 256
)

func (s *Server) call(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
	meta := func(key string) string {
		value, _ := request.Params.Meta[key].(string)
		return value
	}
	session, err := s.sessionOf(request)
	if err != nil {
		return nil, err
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": meta("traceparent"), "tracestate": meta("tracestate")})
	progress, stop := relay(ctx, request, s.Heartbeat)
	answer, err := s.run(ctx, tool.Request{
		Name:         request.Params.Name,
		RawArguments: cmp.Or(string(request.Params.Arguments), "{}"),
		Key:          tool.Key{Name: text.Valid(text.Head(meta(mcp.KeyMeta), 512))},
		Session:      session,
		Progress:     progress,
	})
	stop()
	if err != nil {
		return nil, err
	}
	s.noteFound(session.ID, answer)
	return convert(answer), nil
}

// sessionOf goes by the name that the client gave, or else by its MCP session.
func (s *Server) sessionOf(request sdk.Request) (tool.Session, error) {
	session, extra := s.Session, request.GetExtra()
	name, _ := metaOf(request)[SessionMeta].(string)
	overHTTP := extra != nil && extra.Header != nil
	if overHTTP {
		name = cmp.Or(name, extra.Header.Get(sessionHeader))
		session.Principal = extra.Header.Get(principalHeader)
	}
	if err := CheckPrincipal(session.Principal); err != nil {
		return session, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: err.Error()}
	}
	if len(name) > maxSessionName || !utf8.ValidString(name) {
		return session, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("a session's name is text of at most %d bytes", maxSessionName)}
	}
	if name = cmp.Or(name, request.GetSession().ID()); name != "" {
		session.ID += "-" + name
	} else if overHTTP {
		session.Labels = map[string]string{tool.SharedLabel: "true"}
	}
	if name == "" && overHTTP && session.Principal != "" {
		// Users who name no session must not share one's limits and holds.
		session.ID += fmt.Sprintf("-%.6x", sha256.Sum256([]byte(session.Principal)))
	}
	return session, nil
}

// CheckPrincipal refuses a name that a session cannot carry.
func CheckPrincipal(name string) error {
	if len(name) > maxPrincipal || !utf8.ValidString(name) {
		return fmt.Errorf("a principal is text of at most %d bytes", maxPrincipal)
	}
	return nil
}

func metaOf(request sdk.Request) sdk.Meta {
	switch request := request.(type) {
	case *sdk.CallToolRequest:
		return request.Params.Meta
	case *sdk.ListToolsRequest:
		if request.Params != nil {
			return request.Params.Meta
		}
	}
	return nil
}

// run makes a call. One that has to wait for approval has then used up the client's patience, so it
// gets a key: once approved it outlasts the client's leaving, and the same call again collects its result.
func (s *Server) run(ctx context.Context, request tool.Request) (Answer, error) {
	start := time.Now()
	if s.ApprovalWait < s.AnswerWithin {
		request.YieldAfter = s.AnswerWithin
	}
	if request.Name == tool.RunScript { // So that it goes on after an approval, at the same time and with the same random numbers.
		request.Key.Name = cmp.Or(request.Key.Name, reconnect.NewKey())
	}
	answer, err := s.backend.Run(ctx, request, false)
	if err != nil || answer.Status != tool.ApprovalRequired || s.ApprovalWait <= 0 {
		return answer, err
	}
	request.Progress(tool.Waiting(answer.Escalation))
	request.Key.Name, request.ApprovalWait = cmp.Or(request.Key.Name, reconnect.NewKey()), s.ApprovalWait
	if request.YieldAfter > 0 {
		request.YieldAfter = max(s.AnswerWithin-time.Since(start), time.Millisecond)
	}
	return s.backend.Run(ctx, request, true)
}
