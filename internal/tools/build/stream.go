package build

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tailscale/hujson"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// A watcher is a stream that waits for the feed of its request.
type watcher struct {
	request string
	found   chan *feed
}

// identify is the same for a request and for any that joins it by its key.
func identify(r *tool.Request) string {
	name := r.Key.String()
	if r.Key.IsZero() {
		name = string(r.ID)
	}
	return fmt.Sprintf("%q %q %t %q %s", r.Session.ID, r.Session.Principal, r.Key.IsZero(), name, r.RawArguments)
}

func (b *Builder) watch(request string) (found <-chan *feed, stop func()) {
	w := &watcher{request, make(chan *feed, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[w] = struct{}{}
	for _, f := range b.feeds {
		b.offer(f)
	}
	return w.found, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, w)
	}
}

// offer needs the lock.
func (b *Builder) offer(f *feed) {
	for w := range b.watchers {
		if w.request == f.request {
			w.found <- f
			delete(b.watchers, w)
		}
	}
}

// toolArguments words a request as the call of the tool that it is.
func toolArguments(req *pb.StreamBuildRequest) string {
	word := func(value fmt.Stringer, prefix string) string {
		return strings.TrimPrefix(strings.ToLower(strings.TrimPrefix(value.String(), prefix)), "unspecified")
	}
	a := arguments{
		Description: req.GetDescription(), SourceDir: req.GetSourceDir(), Name: req.GetName(),
		Type: Type(word(req.GetSoftwareType(), typePrefix)), Language: Language(word(req.GetLanguage(), languagePrefix)),
	}
	for _, e := range req.GetExamples() {
		args := wire.Each(e.GetArgs(), func(arg string) literal { return literal(arg) })
		a.Examples = append(a.Examples, example{args, literal(e.GetInput()), literal(e.GetOutput()), e.GetHidden()})
	}
	if r := req.GetRepair(); r != nil {
		a.Repair = &repair{r.GetBuildId(), r.GetError()}
	}
	if r := req.GetRequirement(); r != nil {
		a.Requirement = &requirement{
			Name: r.GetName(), Description: prose(r.GetDescription()), Input: prose(r.GetInputSpec()), Output: prose(r.GetOutputSpec()),
			Type: Type(word(r.GetSoftwareType(), typePrefix)), Language: Language(word(r.GetLanguage(), languagePrefix)),
			Dependencies: wire.Each(r.GetDependencies(), func(d string) prose { return prose(d) }),
		}
		if source := strings.TrimSpace(strings.TrimPrefix(r.GetCapabilities(), "\uFEFF")); source != "" {
			var err error
			if a.Requirement.Capabilities, err = hujson.Standardize([]byte(source)); err != nil {
				a.Requirement.Capabilities, _ = json.Marshal(source) // The schema refuses it, by name.
			}
		}
	}
	data, _ := json.Marshal(a) // All of it is text or valid JSON.
	return string(data)
}

// Stream answers a StreamBuild request. run is the chain: the build is a call of build_software like
// any other, and Stream only watches it.
func (b *Builder) Stream(ctx context.Context, req *pb.StreamBuildRequest, run func(context.Context, tool.Request) *tool.Result, send func(*Event) error) error {
	asked := make(chan *tool.Escalation, 16)
	request := tool.Request{
		Name: ToolName, RawArguments: toolArguments(req), ID: tool.CallID("stream-" + rand.Text()[:12]), Key: tool.Key{Name: req.GetIdempotencyKey()},
		Session: wire.FromSession(req.GetSession()), ApprovalWait: req.GetApprovalWait().AsDuration(),
		Progress: func(e tool.Event) {
			if e.Escalation != nil && len(asked) < cap(asked) {
				asked <- e.Escalation
			}
		},
	}
	found, stop := b.watch(identify(&request))
	defer stop()
	done := make(chan *tool.Result, 1)
	go func() { done <- run(ctx, request) }() // The chain owns it: a keyed build outlives its stream.

	s := &stream{send: send}
	var f *feed
	var changed <-chan struct{}
	for s.err == nil {
		select {
		case e := <-asked:
			// Once the build runs, its feed has the escalations of its steps.
			if f == nil && len(found) == 0 {
				s.emit(&Event{Event: &pb.StreamBuildResponse_Escalation{Escalation: wire.Escalation(e)}})
			}
		case f = <-found:
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case result := <-done:
			if f == nil && len(found) > 0 {
				f = <-found
			}
			var events []*Event
			if f != nil {
				events, _ = f.after(0)
			} else {
				events, _ = b.Events(result.ExecutionID)
			}
			return s.finish(events, result)
		}
		if f != nil {
			var events []*Event
			events, changed = f.after(s.sent)
			s.relay(events)
		}
	}
	return s.err
}

type stream struct {
	send func(*Event) error
	sent int
	err  error
}

func (s *stream) emit(e *Event) {
	if s.err == nil {
		s.err = s.send(e)
	}
}

// relay keeps the result back, until the journal has it too.
func (s *stream) relay(events []*Event) {
	for _, e := range events {
		if e.GetResult() == nil {
			s.emit(e)
			s.sent++
		}
	}
}

func (s *stream) finish(events []*Event, r *tool.Result) error {
	switch {
	case r.Fault != nil:
		return r.Fault
	case r.Error != nil && r.Error.Code == tool.CodeModelNotConfigured:
		return fmt.Errorf("%w: %s", ErrNoModel, r.Error.Message)
	}
	s.relay(events[s.sent:])
	outcome := wire.Result(r)
	result := &pb.BuildResult{Status: r.Status, Error: outcome.GetError(), Escalation: outcome.GetEscalation()}
	if n := len(events); n > 0 && events[n-1].GetResult() != nil {
		result = proto.CloneOf(events[n-1].GetResult())
		if result.GetEscalation() == nil {
			result.Escalation = outcome.GetEscalation()
		}
	} else if n > 0 {
		result.BuildId = events[0].GetStarted().GetBuildId()
	} else if told := new(summary); json.Unmarshal(r.JSON, told) == nil { // Its events are no longer kept.
		result.BuildId, result.ArtifactPath, result.Iterations, result.Registered = told.BuildID, told.Artifact, told.Iterations, told.Registered
		result.Summary, result.RunCommand, result.ExamplesPassed, result.Checks = told.Summary, told.RunCommand, told.ExamplesPassed, told.Checks
	}
	result.ExecutionId, result.Replayed = string(r.ExecutionID), r.Replayed
	s.emit(&Event{Sequence: int64(s.sent + 1), Event: &pb.StreamBuildResponse_Result{Result: result}})
	return s.err
}
