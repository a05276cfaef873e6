package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	analyzing    = pb.BuildPhase_BUILD_PHASE_ANALYZING
	scaffolding  = pb.BuildPhase_BUILD_PHASE_SCAFFOLDING
	implementing = pb.BuildPhase_BUILD_PHASE_IMPLEMENTING
	building     = pb.BuildPhase_BUILD_PHASE_BUILDING
	testing      = pb.BuildPhase_BUILD_PHASE_TESTING
	fixing       = pb.BuildPhase_BUILD_PHASE_FIXING
	validating   = pb.BuildPhase_BUILD_PHASE_VALIDATING
	registering  = pb.BuildPhase_BUILD_PHASE_REGISTERING
	packaging    = pb.BuildPhase_BUILD_PHASE_PACKAGING
	complete     = pb.BuildPhase_BUILD_PHASE_COMPLETE
	failed       = pb.BuildPhase_BUILD_PHASE_FAILED
)

// These bounds keep a feed small, and a result under 4 MiB.
const (
	maxMessage     = 1 << 10
	maxDetails     = 4 << 10
	maxResultLogs  = 500
	maxOutputBytes = 4 << 20
	// eventCost is charged against maxOutputBytes for each event, so that many small ones count too.
	eventCost = 200
)

var errTimedOut = errors.New("the build timed out")

// A job is one run of a build.
type job struct {
	*Builder
	*plan
	call *tool.Call
	feed *feed
	dir  string
	// root is the build's folder, once it exists. The model may have laid any link in it.
	root   *os.Root
	recipe *recipe
	result *pb.BuildResult
	// artifact is relative to dir. module and capabilities are those of a WASM tool, as they were checked.
	artifact     string
	module       []byte
	capabilities string
	// fetched and tried are the manifests at the last fetch that worked, and at the last between turns.
	fetched, tried string
	registry       *registry
	// ran has the tests of the last check, which took testTime. toldVanished are the missing ones that the model has heard of.
	ran          map[string]bool
	testTime     time.Duration
	toldVanished string
	// failedOnCode has the tests that have failed since the code, whose digest is testedCode, last changed.
	failedOnCode map[string]bool
	testedCode   string
	// doubted are the drafted examples that failed the last check.
	doubted []int
	// before is the fingerprint of the files that a repair was told are faulty, and beforeCode that of their code.
	before, beforeCode string

	// reporting guards the rest, since output comes from other goroutines.
	reporting   sync.Mutex
	phase       pb.BuildPhase
	phases      []string
	outputBytes int
	passwords   []string
}

// open takes the build's id, so that no two runs share its folder.
func (b *Builder) open(call *tool.Call, p *plan) (*job, error) {
	if p.record == nil {
		p.record = &record{ID: newID(), Principal: call.Session.Principal, Session: call.Session.ID, Words: p.Description, Scaffolded: p.SourceDir == ""}
	}
	p.record.Examples = withExamples(p.record.Examples, p.Examples)
	id := p.record.ID
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy[id] {
		return nil, tool.Answerf(tool.ResourceExhausted, tool.CodeBuildRunning, "the build %s is running; wait for its result", id)
	}
	f, err := b.openFeed(call)
	if err != nil {
		return nil, fmt.Errorf("the build cannot be recorded: %w", err)
	}
	b.busy[id], b.feeds[call.ExecutionID] = true, f
	b.offer(f)
	f.add(&Event{Event: &pb.StreamBuildResponse_Started{Started: &pb.BuildStarted{BuildId: id}}})
	return &job{Builder: b, plan: p, call: call, feed: f, dir: b.folder(id), result: &pb.BuildResult{
		BuildId: id, ExecutionId: string(call.ExecutionID), StartTime: wire.Time(b.o.Now()), TokenUsage: &pb.TokenUsage{},
	}}, nil
}

func (j *job) run(parent context.Context) (tool.Output, error) {
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.busy, j.record.ID)
		delete(j.feeds, j.call.ExecutionID)
		j.feed.file.Close()
	}()
	ctx, cancel := context.WithTimeoutCause(parent, j.o.Timeout, errTimedOut)
	defer cancel()
	err := j.work(ctx)
	switch cause := context.Cause(ctx); {
	case err == nil || cause == nil:
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = tool.Answerf(tool.Timeout, tool.CodeBuildTimeout, "Build timed out: builder.timeout is %v, and the call's own timeout may be shorter.", j.o.Timeout)
	default:
		err = tool.Answerf(tool.Cancelled, tool.CodeInterrupted, "The build was stopped: %v.", cause)
	}
	return j.conclude(err)
}

func (j *job) work(ctx context.Context) error {
	j.enter(analyzing, "Working out what to build.")
	if len(j.slots) == cap(j.slots) {
		j.log(fmt.Sprintf("Waiting for another build to end (builder.max_concurrent is %d).", cap(j.slots)), "")
	}
	select {
	case j.slots <- struct{}{}:
		defer func() { <-j.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if j.Description != "" {
		if err := j.analyze(ctx); err != nil {
			return err
		}
	}
	j.log(fmt.Sprintf("%s is a %s in %s.", j.need.Name, j.need.Type, j.need.Language), string(j.need.Description))
	j.record.Requirement, j.record.Pending, j.recipe = j.need, nil, recipeFor(&j.need)
	// A grant for this very call means that the operator was shown its arguments.
	if grant := j.call.Grant; grant != nil && !grant.Reach.Widened() && j.Requirement != nil {
		j.record.Approved = &registration{j.need.Name, j.need.Capabilities}
	}
	if !j.o.RunTests {
		j.result.SkippedChecks = append(j.result.SkippedChecks, "run_tests")
	}
	if !j.o.ValidateWASM && j.need.Type == WASMTool {
		j.result.SkippedChecks = append(j.result.SkippedChecks, "validate_wasm")
	}
	var err error
	if j.root, err = makeFolder(j.dir); err != nil {
		return err
	}
	defer j.root.Close()
	defer j.o.Sandbox.CloseRoot(j.dir)
	if err := j.saveRecord(j.record); err != nil {
		return err
	}
	err = j.produce(ctx)
	if err == nil {
		err = j.pack(ctx)
	}
	if err == nil {
		j.record.Tests = j.ran // Those that vanished have been reported.
		j.finish(j.record)
	}
	return cmp.Or(err, j.saveRecord(j.record))
}

// produce leaves software in the folder that has passed every check, and a WASM tool registered.
func (j *job) produce(ctx context.Context) error {
	switch {
	case j.SourceDir != "":
		j.enter(scaffolding, "Copying "+j.SourceDir+".")
		if err := j.copySource(ctx); err != nil {
			return err
		}
		return j.check(ctx)
	case j.Repair == nil:
		j.enter(scaffolding, "Writing a project that compiles, in "+j.dir+".")
		if err := j.scaffold(); err != nil {
			return err
		}
		note := j.fetchRequired(ctx)
		j.enter(implementing, "The model is writing the code.")
		return j.implement(ctx, "", note)
	case strings.TrimSpace(j.Repair.Error) != "":
		j.enter(fixing, "The model is looking into the reported error.")
		j.before, j.beforeCode = j.fingerprint(), j.digestOf(j.written())
		return j.implement(ctx, j.Repair.Error, "")
	}
	err := j.verify(ctx)
	if problem, ok := errors.AsType[*flaw](err); ok {
		j.enter(fixing, "The model is fixing it.")
		return j.implement(ctx, problem.Error(), "")
	}
	return err
}

// makeFolder opens a resolved folder, unless a link has been laid on the way to it since.
func makeFolder(dir string) (*os.Root, error) {
	if sandbox.RealPath(dir) != dir {
		return nil, fmt.Errorf("%s now leads elsewhere, through a symbolic link", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(dir)
}

func (j *job) conclude(err error) (tool.Output, error) {
	r := j.result
	var e *tool.Error
	if problem, ok := errors.AsType[*flaw](err); ok {
		e = tool.Answerf(tool.ExecutionError, problem.code, "%v", problem)
	} else if err != nil {
		e = tool.AsError(err)
	}
	if e == nil {
		r.Status = tool.OK
		j.enter(complete, j.need.Name+" is ready.")
	} else {
		e.Message, e.Final, e.Retryable, e.Stage = text.Clip(j.clean(e.Message), 2*maxDetails), true, false, "retry"
		if r.Status, r.Error = tool.Failed, wire.Error(e); e.Code == tool.CodeApprovalRequired {
			r.Status = tool.ApprovalRequired
		} else if j.o.CleanupOnFailure && j.Repair == nil && sandbox.RealPath(j.dir) == j.dir {
			r.ArtifactPath, _ = "", sandbox.RemoveAll(j.dir)
		}
		headline, details, _ := strings.Cut(e.Message, "\n")
		j.turnTo(failed)
		j.log(headline, details)
	}
	j.reporting.Lock()
	defer j.reporting.Unlock()
	if j.need.Language != "" {
		r.Requirement = j.need.proto()
		for _, field := range []*string{&r.Requirement.Description, &r.Requirement.InputSpec, &r.Requirement.OutputSpec, &r.Requirement.Capabilities} {
			*field = text.Valid(j.o.Redact(*field))
		}
	}
	r.EndTime = wire.Time(j.o.Now())
	j.feed.add(&Event{Event: &pb.StreamBuildResponse_Result{Result: r}})
	output := summary{
		BuildID: r.GetBuildId(), Name: j.need.Name, Success: e == nil, Artifact: r.GetArtifactPath(), Iterations: r.GetIterations(),
		Error: r.GetError().GetMessage(), Phases: j.phases, Registered: r.GetRegistered(), Warnings: r.GetValidationWarnings(), Skipped: r.GetSkippedChecks(),
		Summary: r.GetSummary(), RunCommand: r.GetRunCommand(), ExamplesPassed: r.GetExamplesPassed(), Checks: r.GetChecks(),
	}.output()
	if e != nil {
		return output, e
	}
	return output, nil
}

func (j *job) clean(s string) string {
	j.reporting.Lock()
	passwords := j.passwords
	j.reporting.Unlock()
	return text.Valid(j.o.Redact(s, passwords...))
}

func (j *job) turnTo(phase pb.BuildPhase) {
	j.reporting.Lock()
	defer j.reporting.Unlock()
	j.phase, j.phases = phase, append(j.phases, strings.TrimPrefix(phase.String(), "BUILD_PHASE_"))
}

func (j *job) enter(phase pb.BuildPhase, message string) {
	j.turnTo(phase)
	j.log(message, "")
}

func (j *job) log(message, details string) {
	entry := &pb.BuildLog{Time: wire.Time(j.o.Now()), Message: text.Clip(j.clean(message), maxMessage), Details: text.Clip(j.clean(details), maxDetails)}
	j.reporting.Lock()
	defer j.reporting.Unlock()
	entry.Phase = j.phase
	if j.result.Logs = append(j.result.Logs, entry); len(j.result.GetLogs()) > maxResultLogs {
		j.result.Logs = j.result.GetLogs()[1:]
	}
	j.feed.add(&Event{Event: &pb.StreamBuildResponse_Log{Log: entry}})
	j.call.Progress(tool.Event{Text: entry.GetMessage()})
}

func (j *job) warn(warning string) {
	if warning = text.Clip(j.clean(warning), maxMessage); len(j.result.GetValidationWarnings()) < 50 && !slices.Contains(j.result.GetValidationWarnings(), warning) {
		j.result.ValidationWarnings = append(j.result.ValidationWarnings, warning)
		j.log("Warning: "+warning, "")
	}
}

// show streams whole lines of a command's output.
func (j *job) show(lines string) {
	j.reporting.Lock()
	before := j.outputBytes
	j.outputBytes = min(before+len(lines)+eventCost, maxOutputBytes)
	full := j.outputBytes == maxOutputBytes
	j.reporting.Unlock()
	if full {
		if before < maxOutputBytes {
			j.log(fmt.Sprintf("No more output is shown: a build streams at most %d MiB of it.", maxOutputBytes>>20), "")
		}
		return
	}
	entry := &pb.BuildLog{Time: wire.Time(j.o.Now()), Message: j.clean(lines), Output: true}
	j.reporting.Lock()
	defer j.reporting.Unlock()
	entry.Phase = j.phase
	j.feed.add(&Event{Event: &pb.StreamBuildResponse_Log{Log: entry}})
}

// invoke runs a call through the whole chain, with its output and its escalations in the feed.
func (j *job) invoke(ctx context.Context, child tool.Child) *tool.Result {
	output := &lineWriter{take: j.show}
	defer output.flush()
	announced := ""
	announce := func(e *tool.Escalation) {
		if e != nil && e.State == tool.Pending && e.ID != announced {
			announced = e.ID
			j.feed.add(&Event{Event: &pb.StreamBuildResponse_Escalation{Escalation: wire.Escalation(e)}})
		}
	}
	child.ApprovalWait = j.call.ApprovalWait
	child.Progress = func(e tool.Event) {
		if e.Escalation == nil {
			_, _ = output.Write([]byte(e.Text))
			return
		}
		announce(e.Escalation)
		j.call.Progress(e)
	}
	result := j.call.Invoke(ctx, child)
	announce(result.Escalation)
	return result
}
