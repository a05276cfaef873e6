package hosted

import (
	"cmp"
	"context"
	"encoding/json"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// A function is one hosted tool, as one stream registered it.
type function struct {
	hosts    *Hosts
	hostID   string
	declared *pb.HostedTool
	stream   *stream
}

func (f *function) Spec() tool.Spec {
	d := f.declared
	return tool.Spec{
		Name: d.GetName(), Description: d.GetDescription(), Schema: []byte(d.GetInputSchemaJson()),
		ReadOnly: d.GetReadOnly(), Idempotent: d.GetIdempotent(), Default: tool.Allow, EffectKey: d.GetEffectKey(), Timeout: d.GetTimeout().AsDuration(),
	}
}

// Inspect refuses before the gate, so that nobody is asked to approve a call that nothing can run.
func (f *function) Inspect(*tool.Call) (tool.Traits, error) {
	if f.live() == nil {
		e := tool.Errorf(tool.Unavailable, tool.CodeToolHostGone, "%s did not run: %s", f.declared.GetName(), notConnected)
		e.Retryable = true
		return tool.Traits{}, e
	}
	if f.declared.GetNeedsApproval() {
		return tool.Traits{Ask: "The program that offers this tool asks for approval of each call."}, nil
	}
	return tool.Traits{}, nil
}

// live returns the stream that serves the tool now, which after a reconnection is a newer one, or nil.
func (f *function) live() *stream {
	now := f.hosts.lookUp(f.hostID, f.declared.GetName())
	if now == nil || now.stream.ended() || now != f && !proto.Equal(now.declared, f.declared) {
		return nil
	}
	return now.stream
}

const notConnected = "the program that offers it is not connected."

func unavailable(delivery tool.Delivery, message string) error {
	e := tool.Errorf(tool.Unavailable, tool.CodeToolHostGone, "%s", message)
	e.Delivery = delivery
	return e
}

func (f *function) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	s := f.live()
	if s == nil {
		return tool.Output{}, unavailable(tool.Unsent, notConnected)
	}
	id, answer := s.expect(call.Progress)
	defer s.forget(id)
	select {
	case s.calls <- message(id, call):
	case <-s.done:
		return tool.Output{}, unavailable(tool.Unsent, notConnected)
	case <-ctx.Done():
		return tool.Output{}, unavailable(tool.Unsent, "the program that offers it did not take the call in time.")
	}
	select {
	case result := <-answer:
		return outcome(result)
	case <-s.done:
	case <-ctx.Done():
	}
	switch {
	case len(answer) > 0: // A host may answer and leave at once.
		return outcome(<-answer)
	case ctx.Err() != nil:
		if !f.hosts.draining.Load() {
			s.cancel(id, call.ExecutionID)
		}
		return tool.Output{}, ctx.Err()
	}
	return tool.Output{}, unavailable(tool.Lost, "the program that offers it went away during the call.")
}

func message(id uint64, call *tool.Call) *pb.HostedCall {
	s := &call.Session
	return &pb.HostedCall{
		DispatchId: id, Tool: call.Spec.Name, Arguments: string(call.Arguments), ExecutionId: string(call.ExecutionID),
		CallId: text.Valid(string(call.ID)), IdempotencyKey: call.Key.String(), Attempt: int32(call.Attempt), EffectId: call.EffectID,
		Session: &pb.Session{Id: s.ID, TurnId: s.Turn, Planning: s.Planning, Principal: s.Principal, Labels: s.Labels},
		Timeout: durationpb.New(call.AttemptTimeout),
	}
}

func outcome(r *pb.HostedResult) (tool.Output, error) {
	output := tool.Output{Text: r.GetText(), JSON: json.RawMessage(r.GetOutputJson()), Content: wire.Each(r.GetContent(), wire.FromPart)}
	if len(output.JSON) > 0 && !json.Valid(output.JSON) {
		// The tool has run, so its output is kept.
		output.Text, output.JSON = cmp.Or(output.Text, r.GetOutputJson()), nil
	}
	e := r.GetError()
	if e == nil && !r.GetOutcomeUnknown() {
		return output, nil
	}
	category := e.GetCategory()
	if _, known := pb.ErrorCategory_name[int32(category)]; !known || category == 0 {
		category = tool.ExecutionError
	}
	if r.GetOutcomeUnknown() {
		if e.GetCategory() == 0 {
			category = tool.Network // So that a read is tried again.
		}
		return output, tool.Errorf(category, tool.CodeOutcomeUnknown, "%s", cmp.Or(e.GetMessage(), "it cannot tell whether it acted."))
	}
	delivery := tool.Answered
	if r.GetApplied() {
		delivery = tool.Acted
	} else if r.GetNotApplied() {
		delivery = tool.Declined
	}
	return output, &tool.Error{
		Category: category, Code: cmp.Or(e.GetCode(), tool.CodeToolError), Message: cmp.Or(e.GetMessage(), "it gave no reason."),
		Retryable: e.GetRetryable(), Recoverable: true, Delivery: delivery, RetryAfter: max(e.GetRetryAfter().AsDuration(), 0),
	}
}
