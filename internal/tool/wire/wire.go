// Package wire converts between the vocabulary of package tool and the messages of the contract.
// The server sends these messages, and the store keeps them.
package wire

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// FromSession reads a session, which may be nil.
func FromSession(s *pb.Session) tool.Session {
	session := tool.Session{
		ID:          cmp.Or(s.GetId(), tool.DefaultSession),
		Turn:        s.GetTurnId(),
		Planning:    s.GetPlanning(),
		Principal:   s.GetPrincipal(),
		Labels:      s.GetLabels(),
		ToolHost:    s.GetToolHostId(),
		Credentials: s.GetCredentials(),
		Disabled:    s.GetDisabledTools(),
		Deferred:    s.GetDeferredTools(),
	}
	if s != nil {
		session.HoldRepeats = s.HoldRepeats
	}
	if allowed := s.GetAllowedTools(); allowed != nil {
		session.Allowed = [][]string{allowed.GetPatterns()}
	}
	return session
}

// Options is a request with the fields that ExecuteTool and ExecuteBatch share.
type Options interface {
	GetIdempotencyKey() string
	GetSession() *pb.Session
	GetRetry() *pb.RetryPolicy
	GetTimeout() *durationpb.Duration
	GetApprovalWait() *durationpb.Duration
	GetYieldAfter() *durationpb.Duration
}

// FromOptions reads all of a request but the model's words.
func FromOptions(o Options) tool.Request {
	return tool.Request{
		Key:          tool.Key{Name: o.GetIdempotencyKey()},
		Session:      FromSession(o.GetSession()),
		Retry:        fromRetry(o.GetRetry()),
		Timeout:      o.GetTimeout().AsDuration(),
		ApprovalWait: o.GetApprovalWait().AsDuration(),
		YieldAfter:   o.GetYieldAfter().AsDuration(),
	}
}

// A Call is a request with the fields that ExecuteTool and CheckTool share.
type Call interface {
	GetTool() string
	GetArguments() string
	GetCallId() string
	GetMessageId() string
	GetDuplicateInMessage() bool
	GetCutOff() bool
}

// WithCall adds the model's words to a request.
func WithCall(r tool.Request, c Call) tool.Request {
	r.Name, r.RawArguments, r.ID = c.GetTool(), c.GetArguments(), tool.CallID(c.GetCallId())
	r.Duplicate, r.CutOff = c.GetDuplicateInMessage(), c.GetCutOff()
	r.Message = tool.Message{ID: c.GetMessageId(), Unique: tool.IsUnique(c.GetMessageId()), Slot: cmp.Or(c.GetCallId(), r.Key.Name)}
	return r
}

func fromRetry(r *pb.RetryPolicy) (retry tool.Retry) {
	if n := r.GetMaxAttempts(); n != 0 {
		retry.MaxAttempts = new(int(n))
	}
	if d := r.GetBaseDelay(); d != nil {
		retry.BaseDelay = new(d.AsDuration())
	}
	if d := r.GetMaxDelay(); d != nil {
		retry.MaxDelay = new(d.AsDuration())
	}
	if m := r.GetMultiplier(); m != 0 {
		retry.Multiplier = &m
	}
	return retry
}

// Tool writes a tool's description.
func Tool(s *tool.Spec) *pb.Tool {
	return &pb.Tool{
		Name: s.Name, Description: s.Description, InputSchemaJson: cmp.Or(string(s.Listed), string(s.Schema)),
		ReadOnly: s.ReadOnly, Idempotent: s.Idempotent, Source: s.Source, Destructive: s.Destructive, OpenWorld: s.OpenWorld,
	}
}

// Result writes a result.
func Result(r *tool.Result) *pb.ToolResult {
	return &pb.ToolResult{
		ExecutionId:       string(r.ExecutionID),
		ParentExecutionId: string(r.Parent),
		CallId:            string(r.CallID),
		RequestedTool:     r.Requested,
		Tool:              r.Tool,
		Status:            r.Status,
		Text:              r.Text,
		OutputJson:        string(r.JSON),
		Content: Each(r.Content, func(p tool.Part) *pb.ContentPart {
			return &pb.ContentPart{Type: p.Type, MimeType: p.MIMEType, Data: p.Data, Text: p.Text, Uri: p.URI}
		}),
		Error:             Error(r.Error),
		Attempts:          int32(r.Attempts),
		LastErrorCategory: r.LastCategory,
		Repairs: Each(r.Repairs, func(r tool.Repair) *pb.Repair {
			return &pb.Repair{Kind: r.Kind, Path: r.Path, Detail: r.Detail}
		}),
		Escalation:    Escalation(r.Escalation),
		Escalations:   Each(r.Escalations, Escalation),
		Replayed:      r.Replayed,
		Truncated:     r.Truncated,
		OutputLeftOut: r.JSONLeftOut,
		Duration:      durationpb.New(r.Duration),
		Warnings:      slices.Clone(r.Warnings),
	}
}

// FromResult reads a result.
func FromResult(r *pb.ToolResult) *tool.Result {
	return &tool.Result{
		ExecutionID: tool.ExecutionID(r.GetExecutionId()),
		Parent:      tool.ExecutionID(r.GetParentExecutionId()),
		CallID:      tool.CallID(r.GetCallId()),
		Requested:   r.GetRequestedTool(),
		Tool:        r.GetTool(),
		Status:      r.GetStatus(),
		Output: tool.Output{
			Text:    r.GetText(),
			JSON:    json.RawMessage(r.GetOutputJson()),
			Content: Each(r.GetContent(), FromPart),
		},
		Error:        FromError(r.GetError()),
		Attempts:     int(r.GetAttempts()),
		LastCategory: r.GetLastErrorCategory(),
		Repairs: Each(r.GetRepairs(), func(r *pb.Repair) tool.Repair {
			return tool.Repair{Kind: r.GetKind(), Path: r.GetPath(), Detail: r.GetDetail()}
		}),
		Escalation:  FromEscalation(r.GetEscalation()),
		Escalations: Each(r.GetEscalations(), FromEscalation),
		Replayed:    r.GetReplayed(),
		Truncated:   r.GetTruncated(),
		JSONLeftOut: r.GetOutputLeftOut(),
		Duration:    r.GetDuration().AsDuration(),
		Warnings:    r.GetWarnings(),
	}
}

// FromCall reads the result of a recorded call as it stands now, which a resolution may have changed.
func FromCall(call *pb.Call) *tool.Result {
	result := FromResult(call.GetResult())
	result.Resolve(call.GetResolution().GetOutcome(), call.GetResolution().GetText())
	return result
}

const maxChangedPaths = 1000

// Record writes a call with its result. It leaves out what only the gate knows.
func Record(call *tool.Call, result *tool.Result, dispatches []tool.Dispatch, start time.Time) *pb.Call {
	s := &call.Session
	r := &pb.Call{
		Arguments: string(call.Arguments), Result: Result(result), Dispatches: Each(dispatches, Dispatch), CreateTime: Time(start),
		SessionId: s.ID, TurnId: s.Turn, Principal: s.Principal, Labels: maps.Clone(s.Labels), ToolHostId: s.ToolHost, Planning: s.Planning,
		IdempotencyKey: call.Key.String(), ReadOnly: !call.MayWrite(), Paths: slices.Clone(call.Traits.Meaning.Paths),
		Unconfined: call.Traits.Shell != nil && call.Traits.Shell.Unconfined,
	}
	r.ChangedPaths = Each(result.Changed[:min(len(result.Changed), maxChangedPaths)], text.Valid)
	if call.Grant != nil {
		r.GrantId = call.Grant.ID
	}
	return r
}

// SessionOf reads the session of a recorded call, without its tool scope.
func SessionOf(call *pb.Call) tool.Session {
	return tool.Session{
		ID: call.GetSessionId(), Turn: call.GetTurnId(), Planning: call.GetPlanning(), Principal: call.GetPrincipal(),
		Labels: call.GetLabels(), ToolHost: call.GetToolHostId(),
	}
}

// FromPart reads a part of a tool's output.
func FromPart(p *pb.ContentPart) tool.Part {
	return tool.Part{Type: p.GetType(), MIMEType: p.GetMimeType(), Data: p.GetData(), Text: p.GetText(), URI: p.GetUri()}
}

// Error writes a failure, which may be nil.
func Error(e *tool.Error) *pb.ToolError {
	if e == nil {
		return nil
	}
	out := &pb.ToolError{
		Category: e.Category, Code: e.Code, Message: e.Message, Retryable: e.Retryable,
		Recoverable: e.Recoverable, Stage: e.Stage, Suggestions: slices.Clone(e.Suggestions), MayHaveActed: e.MayHaveActed,
	}
	if e.RetryAfter > 0 {
		out.RetryAfter = durationpb.New(e.RetryAfter)
	}
	return out
}

// FromError reads a failure, which may be nil.
func FromError(e *pb.ToolError) *tool.Error {
	if e == nil {
		return nil
	}
	return &tool.Error{
		Category: e.GetCategory(), Code: e.GetCode(), Message: e.GetMessage(), Retryable: e.GetRetryable(),
		Recoverable: e.GetRecoverable(), RetryAfter: e.GetRetryAfter().AsDuration(), Stage: e.GetStage(),
		Suggestions: e.GetSuggestions(), MayHaveActed: e.GetMayHaveActed(),
	}
}

// Dispatch writes one try.
func Dispatch(d tool.Dispatch) *pb.Dispatch {
	return &pb.Dispatch{StartTime: Time(d.Start), Duration: durationpb.New(d.Duration), Error: Error(d.Error)}
}

// Time writes a time, leaving the zero time unset.
func Time(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// FromTime reads a time, giving the zero time if it is unset.
func FromTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// Each converts every element of a slice.
func Each[From, To any](from []From, convert func(From) To) []To {
	if len(from) == 0 {
		return nil
	}
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = convert(v)
	}
	return to
}
