package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/parse/message"
	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	// maxMessageCalls of one message run, as in a batch.
	maxMessageCalls = 256
	// maxReplyBytes is what a gRPC client takes by default.
	maxReplyBytes = 4<<20 - 1024
)

func (s *service) Respond(ctx context.Context, req *pb.RespondRequest) (*pb.RespondResponse, error) {
	request := wire.FromOptions(req)
	m, err := s.readMessage(ctx, req, &request.Session)
	if err != nil {
		return nil, fault(codes.InvalidArgument, "UNREADABLE_RESPONSE", "%v", err)
	}
	if request.Message = m.Identity(); request.Key.IsZero() && request.Message.ID != "" {
		request.Key.Name = fmt.Sprintf("%x", sha256.Sum256([]byte(request.Message.ID+" "+request.Session.Principal)))
	}
	request.Key.Name = cmp.Or(request.Key.Name, reconnect.NewKey())
	if req.GetKeyOnly() {
		return &pb.RespondResponse{IdempotencyKey: request.Key.Name}, nil
	}
	concurrency := concurrencies[cmp.Or(req.GetConcurrency(), pb.BatchConcurrency_BATCH_CONCURRENCY_READS)]
	outcomes, err := s.runMessage(ctx, interceptor.Batch{Request: request, Entries: m.Calls(request.Key.Name), Concurrency: concurrency, Together: true})
	if err != nil {
		return nil, err
	}
	for i, o := range outcomes {
		if o.NeedsRepair() {
			outcomes[i].Repaired = s.Chain.Check(ctx, tool.Request{Name: o.Name, RawArguments: o.Arguments, Session: request.Session}).Arguments
		}
		nameStop(o.Result, m.Stop)
	}
	outcomes = append(outcomes, m.Dropped(request.Key.Name)...)
	for limit := 2 * MaxMessageBytes; ; limit /= 2 {
		reply := replyWithin(limit, m, outcomes)
		if reply.IdempotencyKey = request.Key.Name; proto.Size(reply) <= maxReplyBytes || limit < 128 {
			return reply, nil
		}
	}
}

func (s *service) readMessage(ctx context.Context, req *pb.RespondRequest, session *tool.Session) (*message.Message, error) {
	format, err := message.ParseFormat(req.GetFormat())
	if err != nil {
		return nil, err
	}
	m, err := message.Read(req.GetResponseJson(), message.Options{Format: format, StopReason: req.GetStopReason(), Schema: func(name string) string {
		if entry, _, _ := s.Catalog.Resolve(ctx, &tool.Request{Name: name, Session: *session}, s.Chain.Settings().Repair); entry != nil {
			return wire.Tool(&entry.Spec).GetInputSchemaJson()
		}
		return ""
	}})
	if err == nil && req.GetTextCalls() {
		m.AdoptTextCalls(func(text string) ([]envelope.Entry, string) { return s.Catalog.ParseCalls(ctx, session, text) })
	}
	return m, err
}

// runMessage runs as many calls as a batch takes, and refuses the others.
func (s *service) runMessage(ctx context.Context, b interceptor.Batch) (outcomes []message.Outcome, err error) {
	all, done := b.Entries, 0
	if len(all) == 0 {
		return nil, nil
	}
	for i := range all {
		all[i].Position = fmt.Sprint(i) // A batch that is turned away gives them none.
	}
	b.Entries = all[:min(len(all), maxMessageCalls)]
	b.Accepted = func(entries []envelope.Entry) {
		outcomes = wire.Each(entries, func(e envelope.Entry) message.Outcome { return message.Outcome{Entry: e} })
	}
	b.Result = func(r *tool.Result) {
		outcomes[done].Result = r
		done++
	}
	err = s.Chain.RunBatch(ctx, b)
	for _, e := range all[len(b.Entries):] {
		r := tool.Refuse(tool.Errorf(tool.InvalidParameters, tool.CodeTooManyCalls, "The tool did not run: one message may make %d calls.", maxMessageCalls))
		r.CallID, r.Text, r.Attempts = e.ID, r.Explain(), 1
		outcomes = append(outcomes, message.Outcome{Entry: e, Result: r})
	}
	return outcomes, err
}

// nameStop tells the model why its call counts as cut off.
func nameStop(r *tool.Result, stop message.Stop) {
	if r.Error != nil && r.Error.Code == tool.CodeArgumentsTruncated {
		r.Text += stop.Note()
		r.Error.Message += stop.Note()
	}
}

// replyWithin leaves out each piece of the history that has more than limit bytes. What the results repeat of
// the history goes long before that.
func replyWithin(limit int, m *message.Message, outcomes []message.Outcome) *pb.RespondResponse {
	reply, repeated := &pb.RespondResponse{Format: string(m.Format), MessagesJson: "[]"}, limit/16
	listed := map[string]bool{}
	for _, o := range outcomes {
		r, arguments := cutResult(wire.Result(o.Result), repeated), text.Head(o.Arguments, repeated)
		reply.Results = append(reply.Results, r)
		reply.Calls = append(reply.Calls, &pb.AcceptedCall{
			CallId: string(o.ID), ParentCallId: string(o.Parent), Tool: text.Clip(o.Name, 512), Arguments: arguments, ArgumentsTruncated: len(arguments) < len(o.Arguments),
		})
		if r.GetStatus() == tool.ApprovalRequired {
			reply.Paused = true
			for _, e := range append([]*pb.Escalation{r.GetEscalation()}, r.GetEscalations()...) {
				if e != nil && !listed[e.GetId()] {
					listed[e.GetId()], reply.Escalations = true, append(reply.Escalations, e)
				}
			}
		}
	}
	if !reply.GetPaused() {
		reply.MessagesJson = m.History(outcomes, limit)
	}
	return reply
}

// cutResult cuts each part of a result that has more than limit bytes, and says so.
func cutResult(r *pb.ToolResult, limit int) *pb.ToolResult {
	size := proto.Size(r)
	if size <= limit {
		return r
	}
	r = proto.CloneOf(r)
	r.Text, r.Content, r.Repairs = text.Clip(r.GetText(), max(limit, 64)), nil, r.GetRepairs()[:min(len(r.GetRepairs()), limit/256)]
	if len(r.GetOutputJson()) > limit {
		r.OutputJson, r.OutputLeftOut = "", true
	}
	if r.GetError() != nil {
		r.Error.Message = text.Clip(r.GetError().GetMessage(), max(limit, 64))
	}
	r.Escalations = r.GetEscalations()[:min(len(r.GetEscalations()), limit/32)] // The rest are listed when it is sent again.
	for _, e := range append(r.GetEscalations(), r.GetEscalation()) {
		if share := limit / max(len(r.GetEscalations()), 1); len(e.GetArguments())+len(e.GetPreview()) > share {
			e.Arguments, e.Preview, e.ArgumentsTruncated = text.Head(e.GetArguments(), share), "", true
		}
	}
	if proto.Size(r) < size {
		r.Warnings = append(r.Warnings, "Parts are left out to keep the reply under 4 MiB. GetCall has them.")
	}
	return r
}

func (s *service) ReviewMessage(ctx context.Context, req *pb.ReviewMessageRequest) (*pb.ReviewMessageResponse, error) {
	session, stop := wire.FromSession(req.GetSession()), message.StopOf(req.GetStopReason())
	var entries []envelope.Entry
	var requests []tool.Request
	for i, c := range req.GetCalls() {
		id, cutOff := tool.CallID(c.GetCallId()), c.GetCutOff() || stop.Cuts(i == len(req.GetCalls())-1, false)
		entries = append(entries, envelope.Entry{Name: c.GetTool(), Arguments: c.GetArguments(), ID: id})
		requests = append(requests, tool.Request{Name: c.GetTool(), RawArguments: c.GetArguments(), ID: id, CutOff: cutOff, Session: session})
	}
	reply, room := &pb.ReviewMessageResponse{}, 2<<20
	if name := message.Identify(req.GetMessageId(), entries); name.Unique {
		reply.MessageId = name.ID
	}
	for i, checked := range s.Chain.Review(ctx, requests) {
		nameStop(checked.Result, stop)
		arguments := text.Head(checked.Arguments, room)
		room -= len(arguments)
		reply.Calls = append(reply.Calls, &pb.ReviewedCall{
			Result: cutResult(wire.Result(checked.Result), (256<<10)/len(requests)), Arguments: arguments, ArgumentsTruncated: len(arguments) < len(checked.Arguments),
			DuplicateInMessage: checked.Copy, CutOff: requests[i].CutOff, ReadOnly: checked.ReadOnly,
		})
	}
	return reply, nil
}
