package toolsidecar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// SessionOptions describe a session. The contract's Session describes the fields that it has too.
type SessionOptions struct {
	// ID defaults to a new one.
	ID, Principal string
	Planning      bool
	Labels        map[string]string
	// AllowRepeats lets a write run although it may repeat one whose outcome is not known, as a batch job may want.
	// HoldRepeats holds such a write also where the operator has made that the exception.
	AllowRepeats, HoldRepeats bool
	// Credentials are the end user's own tokens, by name. The sidecar never stores or shows them.
	Credentials map[string]string
	// Tools holds the patterns of the tools in scope. Nil means the client's functions, the MCP and API tools,
	// and read_output, which is listed once a result has been truncated. Builtins adds to them: "*" stands for all that the sidecar has.
	Tools, Builtins, Disabled []string
	// Deferred holds the patterns of tools that Session.Tools lists only once search_tools has found them.
	Deferred []string
	// ApprovalWait is how long a call waits for the operator. Zero means until its context ends, and
	// a negative one that it returns APPROVAL_REQUIRED at once.
	ApprovalWait time.Duration
	// YieldAfter, if set, is when a call that has not ended is answered RUNNING. The model is then shown wait_call.
	YieldAfter time.Duration
	// OnEscalation is called once before a call waits, and may decide with an operator's client. For the calls
	// that a script has started together it is called with the first, and Group gives all. By default the command that approves is printed on standard error.
	OnEscalation func(context.Context, *pb.Escalation) error
}

// Session is one conversation's calls, budgets, keys and approvals. It is safe for concurrent use.
type Session struct {
	client *Client
	o      SessionOptions
	turn   atomic.Value

	mu sync.Mutex
	// found holds the tools that results have told the model of, in order.
	found  []string
	listed bool
}

// Session makes no RPC.
func (c *Client) Session(o SessionOptions) *Session {
	o.ID = cmp.Or(o.ID, rand.Text())
	if o.OnEscalation == nil {
		o.OnEscalation = func(ctx context.Context, e *pb.Escalation) error {
			ids := strings.Join(wire.Each(Group(ctx), (*pb.Escalation).GetId), " ")
			fmt.Fprintf(os.Stderr, "%s is waiting for approval. To approve it: sidecar approve %s %s\n", e.GetTool(), ids, c.where)
			return nil
		}
	}
	return &Session{client: c, o: o}
}

// ID names the session in other RPCs, and lets another process go on with it.
func (s *Session) ID() string { return s.o.ID }

// NewTurn starts a turn of the conversation, under a new id if id is empty. The per-turn limit counts
// only once this was called.
func (s *Session) NewTurn(id string) { s.turn.Store(cmp.Or(id, rand.Text())) }

func (s *Session) message() *pb.Session {
	turn, _ := s.turn.Load().(string)
	patterns := s.o.Tools
	if patterns == nil {
		functions, _ := s.client.host.current()
		patterns = append(slices.Collect(maps.Keys(functions)), "mcp__*", "api__*", tool.ReadOutput)
	}
	if s.o.YieldAfter > 0 {
		patterns = append(slices.Clip(patterns), tool.WaitCall)
	}
	var hold *bool
	if s.o.HoldRepeats || s.o.AllowRepeats {
		hold = &s.o.HoldRepeats
	}
	return &pb.Session{
		Id: s.o.ID, TurnId: turn, Planning: s.o.Planning, Principal: s.o.Principal, Labels: s.o.Labels, ToolHostId: s.client.host.id,
		AllowedTools: &pb.ToolPatterns{Patterns: slices.Concat(patterns, s.o.Builtins)}, DisabledTools: s.o.Disabled,
		Credentials: s.o.Credentials, HoldRepeats: hold, DeferredTools: s.o.Deferred,
	}
}

// Call is a call as the model wrote it.
type Call struct {
	Tool, Arguments, ID string
	// MessageID names the model's message, so that a copy of the call in it is refused and a resent call replays.
	MessageID string
	// CutOff says that the provider stopped the model before the call was complete. It is then refused.
	CutOff bool
	// IdempotencyKey is unique within the session. Empty means a new one.
	IdempotencyKey string
	// Timeout bounds each attempt, and Retry overrides the configured settings.
	Timeout time.Duration
	Retry   *pb.RetryPolicy
}

// Execute runs one call. Whatever the model caused is in the result; an error is the program's
// mistake, a sidecar that stays away, or the end of ctx, which interrupts the call.
func (s *Session) Execute(ctx context.Context, call Call) (*pb.ToolResult, error) {
	sent, refused := encode(call.Tool, call.Arguments, call.ID, room)
	if refused != nil {
		return refused, nil
	}
	request := &pb.ExecuteToolRequest{
		Tool: sent.GetTool(), Arguments: sent.GetArguments(), CallId: sent.GetCallId(), IdempotencyKey: cmp.Or(call.IdempotencyKey, reconnect.NewKey()),
		Session: s.message(), Timeout: durationpb.New(call.Timeout), Retry: call.Retry, CutOff: call.CutOff,
		MessageId: call.MessageID, YieldAfter: durationpb.New(s.o.YieldAfter),
	}
	results, err := s.run(ctx, request.GetIdempotencyKey(), func(wait *durationpb.Duration) ([]*pb.ToolResult, error) {
		request.ApprovalWait = wait
		response, err := s.client.ExecuteTool(ctx, request)
		return []*pb.ToolResult{response.GetResult()}, err
	})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

const (
	maxBatch = 256
	// room is what is left of a message for the calls, beside the session.
	room = maxMessageBytes - 2<<20
)

// encode puts a call in the contract's form, and refuses it if it cannot be sent in limit bytes.
func encode(name, arguments, id string, limit int) (call *pb.BatchCall, refused *pb.ToolResult) {
	call = &pb.BatchCall{Tool: name, Arguments: arguments, CallId: text.Head(text.Valid(id), 1<<16)}
	switch {
	case !utf8.ValidString(name) || !utf8.ValidString(arguments):
		refused = refusal(call, tool.CodeCallNotEncodable, "the call is not valid UTF-8.")
	case proto.Size(call) > limit:
		refused = refusal(call, tool.CodeArgumentsTooLarge, "the call is too large; arguments may have 8 MiB. Split the work into smaller calls.")
	}
	return call, refused
}

func refusal(call *pb.BatchCall, code, why string) *pb.ToolResult {
	const category = pb.ErrorCategory_ERROR_CATEGORY_INVALID_PARAMETERS
	message := "The tool did not run: " + why
	return &pb.ToolResult{
		CallId: call.GetCallId(), RequestedTool: text.Valid(text.Clip(call.GetTool(), 512)),
		Status: pb.CallStatus_CALL_STATUS_REFUSED, Text: message, Attempts: 1, LastErrorCategory: category,
		Error: &pb.ToolError{Category: category, Code: code, Message: message, Recoverable: true, Stage: "client"},
	}
}

// Batch is the calls of one model message. Its other fields are those of Call.
type Batch struct {
	Calls []*pb.BatchCall
	// Concurrency defaults to one call after another.
	Concurrency    pb.BatchConcurrency
	IdempotencyKey string
	Timeout        time.Duration
	Retry          *pb.RetryPolicy
}

// BatchResult is a call as the sidecar took it, and what became of it.
type BatchResult struct {
	Call   *pb.AcceptedCall
	Result *pb.ToolResult
}

// ExecuteBatch runs a batch as Execute runs one call, and returns the results in the order of the
// calls. An envelope gives a result for each call in it.
func (s *Session) ExecuteBatch(ctx context.Context, batch Batch) ([]BatchResult, error) {
	request := &pb.ExecuteBatchRequest{
		Concurrency: batch.Concurrency, IdempotencyKey: cmp.Or(batch.IdempotencyKey, reconnect.NewKey()),
		Session: s.message(), Timeout: durationpb.New(batch.Timeout), Retry: batch.Retry, YieldAfter: durationpb.New(s.o.YieldAfter),
	}
	// unsent holds the refusals that come before each call that is sent, and last those after them all.
	unsent, left := make([][]BatchResult, 1), room
	for _, given := range batch.Calls {
		call, refused := encode(given.GetTool(), given.GetArguments(), given.GetCallId(), left)
		call.CutOff = given.GetCutOff()
		place := len(request.GetCalls())
		if place == maxBatch {
			refused = refusal(call, tool.CodeTooManyCalls, fmt.Sprintf("one message may make %d calls.", maxBatch))
		}
		if refused != nil {
			echo := &pb.AcceptedCall{CallId: call.GetCallId(), Tool: refused.GetRequestedTool(), ArgumentsTruncated: true}
			unsent[place] = append(unsent[place], BatchResult{echo, refused})
			continue
		}
		request.Calls, unsent, left = append(request.Calls, call), append(unsent, nil), left-proto.Size(call)
	}
	if len(request.GetCalls()) == 0 {
		return unsent[0], nil
	}
	accepted, results, err := s.sendBatch(ctx, request)
	if err != nil {
		return nil, err
	}
	var all []BatchResult
	for i, call := range accepted {
		if parent := call.GetParentCallId(); parent == "" || parent == call.GetCallId() { // Any other is a later call of an envelope.
			if len(unsent) > 1 {
				all, unsent = append(all, unsent[0]...), unsent[1:]
			}
		}
		all = append(all, BatchResult{call, results[i]})
	}
	return append(all, slices.Concat(unsent...)...), nil
}

func (s *Session) sendBatch(ctx context.Context, request *pb.ExecuteBatchRequest) (accepted []*pb.AcceptedCall, results []*pb.ToolResult, err error) {
	results, err = s.run(ctx, request.GetIdempotencyKey(), func(wait *durationpb.Duration) (results []*pb.ToolResult, _ error) {
		request.ApprovalWait = wait
		stream, err := s.client.ExecuteBatch(ctx, request)
		for err == nil {
			var event *pb.ExecuteBatchResponse
			if event, err = stream.Recv(); event.GetAccepted() != nil {
				accepted = event.GetAccepted().GetCalls()
			} else if event.GetResult() != nil {
				results = append(results, event.GetResult())
			}
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return results, err
	})
	if err == nil && len(results) != len(accepted) {
		err = fmt.Errorf("the sidecar gave %d results for %d calls", len(results), len(accepted))
	}
	return accepted, results, err
}

func (s *Session) run(ctx context.Context, key string, send func(wait *durationpb.Duration) ([]*pb.ToolResult, error)) (results []*pb.ToolResult, err error) {
	waiting, done := s.client.host.serving(ctx, s.o.ID, key)
	defer done()
	defer func() {
		if deadline, ok := ctx.Deadline(); err != nil && (ctx.Err() != nil || ok && time.Until(deadline) <= 0) {
			<-ctx.Done()
			s.interrupt(key)
			results, err = nil, ctx.Err()
		}
	}()
	start, wait, told := time.Now(), time.Duration(0), map[string]bool{}
	for {
		if results, err = s.sendUntilKnown(waiting, func() ([]*pb.ToolResult, error) { return send(durationpb.New(wait)) }); err != nil {
			return nil, err
		}
		pending := slices.DeleteFunc(slices.Clone(results), func(r *pb.ToolResult) bool { return r.GetStatus() != pb.CallStatus_CALL_STATUS_APPROVAL_REQUIRED })
		if wait = time.Hour; s.o.ApprovalWait != 0 {
			wait = min(wait, s.o.ApprovalWait-time.Since(start))
		}
		// The sidecar ends a wait just before the deadline, so that the result still arrives.
		deadline, ok := ctx.Deadline()
		if len(pending) == 0 || wait <= 0 || ok && len(told) > 0 && time.Until(deadline) < 100*time.Millisecond {
			s.receive(ctx, results)
			return results, nil
		}
		for _, r := range pending {
			if e := r.GetEscalation(); !told[e.GetId()] {
				told[e.GetId()] = true
				if err := s.o.OnEscalation(context.WithValue(ctx, groupKey{}, r), e); err != nil {
					return nil, err
				}
				if len(r.GetEscalations()) > 1 {
					wait = 0 // It may have decided only the first, and is then asked about the rest.
				}
			}
		}
	}
}

type groupKey struct{}

// Group gives OnEscalation all the escalations that are one question with the one that it was called with, which is
// the first. Decide them together with MoreEscalationIds.
func Group(ctx context.Context) []*pb.Escalation {
	r, _ := ctx.Value(groupKey{}).(*pb.ToolResult)
	if len(r.GetEscalations()) == 0 && r.GetEscalation() != nil {
		return []*pb.Escalation{r.GetEscalation()}
	}
	return r.GetEscalations()
}

// sendUntilKnown rides out a restart, and sends again for the results of functions that have outlived one.
func (s *Session) sendUntilKnown(waiting *caller, send func() ([]*pb.ToolResult, error)) (results []*pb.ToolResult, err error) {
	for tries := settleTime / reconnectPause; ; tries-- {
		err = s.client.persist(waiting.ctx, func() (again bool, err error) {
			results, err = send()
			return err == nil && slices.ContainsFunc(results, s.restarted), err
		})
		if err != nil || tries == 0 || s.o.YieldAfter > 0 || !s.client.host.knowsBetter(waiting, results) {
			return results, err
		}
		time.Sleep(reconnectPause)
	}
}

// interrupt waits a moment for the sidecar to hear of it. One that is away is told when it is back.
func (s *Session) interrupt(key string) {
	h, told := s.client.host, make(chan struct{})
	h.workers.Go(func() {
		defer close(told)
		_ = s.Interrupt(h.life, key) // A sidecar that stays away runs nothing.
	})
	select {
	case <-told:
	case <-time.After(time.Second):
	}
}

// restarted reports whether a call did not run only because the sidecar or the host's stream went down.
func (s *Session) restarted(r *pb.ToolResult) bool {
	if r.GetError().GetCode() != tool.CodeToolHostGone {
		return reconnect.Restarted(r)
	}
	functions, _ := s.client.host.current()
	return functions[r.GetTool()] != nil && (r.GetStatus() == pb.CallStatus_CALL_STATUS_REFUSED || r.GetStatus() == pb.CallStatus_CALL_STATUS_SKIPPED)
}

// Check says what Execute would give before any dispatch: OK if the call would run. It runs and spends nothing.
func (s *Session) Check(ctx context.Context, call Call) (checked *pb.CheckToolResponse, err error) {
	if _, refused := encode(call.Tool, call.Arguments, call.ID, room); refused != nil {
		return &pb.CheckToolResponse{Result: refused}, nil
	}
	err = s.client.persist(ctx, func() (again bool, err error) {
		checked, err = s.client.CheckTool(ctx, &pb.CheckToolRequest{Tool: call.Tool, Arguments: call.Arguments, CutOff: call.CutOff, Session: s.message()})
		return s.restarted(checked.GetResult()), err
	})
	return checked, err
}

// Interrupt ends the call or batch with this idempotency key, or all of the session's if it is empty.
// Each still gets its result.
func (s *Session) Interrupt(ctx context.Context, key string) error {
	request := &pb.InterruptRequest{SessionId: s.o.ID, IdempotencyKey: key}
	_, err := s.client.Interrupt(ctx, request)
	s.client.host.interrupt(s.o.ID, key)
	if err != nil {
		_, err = ask(ctx, s.client, s.client.Interrupt, request)
	}
	return err
}

// RecordContext tells the gate of text that the model is given and that no tool wrote: the user's own
// words, or untrusted ones such as a retrieved document. It matters only where flow.mode is on.
func (s *Session) RecordContext(ctx context.Context, words string, origin pb.ContextOrigin) error {
	return s.client.persist(ctx, func() (bool, error) {
		_, err := s.client.RecordContext(ctx, &pb.RecordContextRequest{Session: s.message(), Text: text.Valid(words), Origin: origin})
		return false, err
	})
}

// Close ends the session's calls, processes, pending escalations and grants.
func (s *Session) Close(ctx context.Context) error {
	return s.client.persist(ctx, func() (bool, error) {
		_, err := s.client.CloseSession(ctx, &pb.CloseSessionRequest{SessionId: s.o.ID})
		return false, err
	})
}
