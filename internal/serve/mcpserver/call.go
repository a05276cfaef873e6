package mcpserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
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
	maxUnanswered  = 1024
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
	if errors.Is(err, errStillRunning) {
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: stillRunning}}, IsError: true}, nil
	}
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
	}
	if len(name) > maxSessionName || !utf8.ValidString(name) {
		return session, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("a session's name is text of at most %d bytes", maxSessionName)}
	}
	if name = cmp.Or(name, request.GetSession().ID()); name != "" {
		session.ID += "-" + name
	} else if overHTTP {
		session.Labels = map[string]string{tool.SharedLabel: "true"}
	}
	return session, nil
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

var errStillRunning = errors.New("the call is still running")

const stillRunning = "The call waited for approval and has not finished yet. It goes on. " +
	"To get its result, send the same call again with the same arguments; it will not run twice."

// run makes a call. One that has to wait for approval has then used up the client's patience, so it
// gets a key: once approved it outlasts the client's leaving, and the same call again collects its result.
func (s *Server) run(ctx context.Context, request tool.Request) (answer Answer, err error) {
	start := time.Now()
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", request.Session.ID, request.Key.Name, request.Name, arguments.Canonical(request.RawArguments)))
	if key := s.unanswered.take(id); key != "" {
		request.Key.Name = key
		answer, err = s.runKept(ctx, request, id, start)
	} else {
		answer, err = s.backend.Run(ctx, request, false)
	}
	if err != nil || answer.Status != tool.ApprovalRequired || s.ApprovalWait <= 0 {
		return answer, err
	}
	request.Progress(tool.Waiting(answer.Escalation))
	request.Key.Name, request.ApprovalWait = cmp.Or(request.Key.Name, reconnect.NewKey()), s.ApprovalWait
	return s.runKept(ctx, request, id, start)
}

func (s *Server) runKept(ctx context.Context, request tool.Request, id callID, start time.Time) (Answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if s.ApprovalWait < s.AnswerWithin {
		timer := time.AfterFunc(s.AnswerWithin-time.Since(start), func() { cancel(errStillRunning) })
		defer timer.Stop()
	}
	var (
		answer Answer
		err    error
		done   = make(chan struct{})
	)
	go func() { // It ends with the call, which the sidecar waits for.
		defer close(done)
		answer, err = s.backend.Run(ctx, request, true)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		s.unanswered.put(id, request.Key.Name)
		return Answer{}, context.Cause(ctx)
	}
	return answer, err
}

type callID [sha256.Size]byte

// unanswered holds the keys of the latest calls whose results their clients have not had.
type unanswered struct {
	mu    sync.Mutex
	calls []unansweredCall
}

type unansweredCall struct {
	id  callID
	key string
}

func (u *unanswered) put(id callID, key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.calls = append(u.calls[max(len(u.calls)+1-maxUnanswered, 0):], unansweredCall{id, key})
}

func (u *unanswered) take(id callID) (key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := slices.IndexFunc(u.calls, func(c unansweredCall) bool { return c.id == id }); i >= 0 {
		key = u.calls[i].key
		u.calls = slices.Delete(u.calls, i, i+1)
	}
	return key
}
