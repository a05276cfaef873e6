package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/policytest"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

type buildFlags struct {
	request                        pb.StreamBuildRequest
	kind, language, source, repair string
	examples                       string
	wait                           time.Duration
	approve                        bool
}

func buildCommand() *cobra.Command {
	f := &buildFlags{request: pb.StreamBuildRequest{Session: &pb.Session{}}}
	cmd := withClient(&cobra.Command{
		Use:   "build [DESCRIPTION]",
		Short: "Build software or a new tool, and verify it",
		Long: "Build software from a description, or a project as it is. Progress goes to standard error, and the artifact's\n" +
			"path to standard output. The exit code is 0 if the build succeeds, 1 if it does not, and 2 if there is no result.",
		Example: `  sidecar build --approve "a tool that counts the words in a text"
  sidecar build --type cli_binary --language go "print the ten largest files under a folder"
  sidecar build --type script --examples examples.yaml "print the sum of the arguments"
  sidecar build --source-dir ./tools/slug
  sidecar build --repair BUILD_ID "it crashes on empty input"`,
	}, server.Agent, f.run)
	flags := cmd.Flags()
	flags.StringVar(&f.kind, "type", "", "wasm_tool, cli_binary, library, script or web_service")
	flags.StringVar(&f.language, "language", "", "rust, python, typescript, javascript, go or bash")
	flags.StringVar(&f.request.Name, "name", "", "the software's `name`")
	flags.StringVar(&f.source, "source-dir", "", "build a copy of this `folder` of the workspace; needs no model")
	flags.StringVar(&f.repair, "repair", "", "go on with the build of this `id`; the description says what is wrong")
	flags.StringVar(&f.examples, "examples", "", "a YAML or JSON `file` with a list of {args, input, output, hidden} that the result must pass")
	flags.StringVar(&f.request.Session.Id, "session", "", "the session's `id`")
	flags.StringVar(&f.request.IdempotencyKey, "key", "", "an idempotency `key`: the build goes on without this command, which can join it again")
	flags.DurationVar(&f.wait, "approval-wait", 10*time.Minute, "how long to wait for the operator's approval")
	flags.BoolVar(&f.approve, "approve", false, "as the operator, approve the start of this build; a tool's capabilities are still asked for")
	return cmd
}

func (f *buildFlags) complete(args []string) error {
	var kind build.Type
	var language build.Language
	if err := kind.UnmarshalText([]byte(f.kind)); err != nil {
		return fmt.Errorf("--type: %w", err)
	}
	if err := language.UnmarshalText([]byte(f.language)); err != nil {
		return fmt.Errorf("--language: %w", err)
	}
	if err := f.loadExamples(); err != nil {
		return fmt.Errorf("--examples: %w", err)
	}
	r, words := &f.request, text.Valid(strings.Join(args, " "))
	r.SoftwareType, r.Language, r.ApprovalWait = kind.Proto(), language.Proto(), durationpb.New(f.wait)
	switch {
	case f.source != "" && f.repair == "" && words == "":
		if _, err := os.Stat(f.source); err == nil { // Otherwise it is relative to the sidecar's workspace.
			f.source = sandbox.RealPath(f.source)
		}
		r.Input = &pb.StreamBuildRequest_SourceDir{SourceDir: f.source}
	case f.source == "" && f.repair != "":
		r.Input = &pb.StreamBuildRequest_Repair{Repair: &pb.BuildRepair{BuildId: f.repair, Error: words}}
	case f.source == "" && words != "":
		r.Input = &pb.StreamBuildRequest_Description{Description: words}
	default:
		return errors.New("give one of a description, --source-dir and --repair")
	}
	return nil
}

// exampleText is text, or a list or object that stands for its JSON.
type exampleText string

func (t *exampleText) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*t = exampleText(n.Value)
		return nil
	}
	value := new(policytest.Value) // It keeps every digit.
	if err := n.Decode(value); err != nil {
		return err
	}
	data, err := json.Marshal(value)
	*t = exampleText(data)
	return err
}

func (f *buildFlags) loadExamples() error {
	if f.examples == "" {
		return nil
	}
	var examples []struct {
		Args   []string    `yaml:"args"`
		Input  exampleText `yaml:"input"`
		Output exampleText `yaml:"output"`
		Hidden bool        `yaml:"hidden"`
	}
	if _, err := document.Load(f.examples, &examples); err != nil {
		return err
	}
	if len(examples) == 0 {
		return fmt.Errorf("%s lists no example", f.examples)
	}
	for _, e := range examples {
		f.request.Examples = append(f.request.Examples, &pb.BuildExample{Args: e.Args, Input: string(e.Input), Output: string(e.Output), Hidden: e.Hidden})
	}
	return nil
}

func (f *buildFlags) run(ctx context.Context, c *client, args []string) error {
	if err := f.complete(args); err != nil {
		return err
	}
	stream, err := c.StreamBuild(ctx, &f.request)
	if err != nil {
		return err
	}
	for {
		event, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return errors.New("the stream ended without a result")
		}
		if err != nil {
			return err
		}
		if c.json {
			err = printJSON(event)
		} else {
			printBuildEvent(event)
		}
		if e := event.GetEscalation(); err == nil && e != nil && f.approve && event.GetSequence() == 0 && !e.GetLeavesGuard() {
			err = approveBuild(ctx, *c, e.GetId())
		} else if e != nil && !c.json {
			fmt.Fprintln(os.Stderr, "To approve it, in another terminal: sidecar approve", e.GetId())
		}
		switch result := event.GetResult(); {
		case err != nil:
			return err
		case result.GetStatus() == tool.OK:
			return nil
		case result != nil:
			return exitError(1)
		}
	}
}

func approveBuild(ctx context.Context, c client, id string) error {
	c.options.Operator = true
	operator, err := toolsidecar.Dial(ctx, c.options)
	if err != nil {
		return err
	}
	defer operator.Close()
	_, err = operator.ApproveEscalation(ctx, &pb.ApproveEscalationRequest{
		EscalationId: id, Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE, DecidedBy: "sidecar build --approve",
	})
	return err
}

func printBuildEvent(event *pb.StreamBuildResponse) {
	say := func(label, message string) {
		for line := range strings.Lines(text.Visible(strings.ReplaceAll(message, "\r\n", "\n"))) {
			fmt.Fprintf(os.Stderr, "%-13s%s\n", label, strings.TrimSuffix(line, "\n"))
			label = ""
		}
	}
	switch log, result := event.GetLog(), event.GetResult(); {
	case event.GetStarted() != nil:
		say("started", event.GetStarted().GetBuildId())
	case event.GetEscalation() != nil:
		say("approval", event.GetEscalation().GetReason())
	case log.GetOutput():
		say("", log.GetMessage())
	case log != nil:
		say(word(log.GetPhase(), "BUILD_PHASE_"), strings.TrimSpace(log.GetMessage()+" "+cell(log.GetDetails(), 100)))
	case result.GetStatus() == tool.OK:
		say("ok", fmt.Sprintf("Tests passed: %d. Examples passed: %d. Model turns: %d. Time: %v.", result.GetTestsPassed(), result.GetExamplesPassed(), result.GetIterations(),
			result.GetEndTime().AsTime().Sub(result.GetStartTime().AsTime()).Round(100*time.Millisecond)))
		say("checked", strings.Join(result.GetChecks(), ", "))
		say("model says", result.GetSummary())
		say("to run", result.GetRunCommand())
		if skipped := result.GetSkippedChecks(); len(skipped) > 0 {
			say("switched off", strings.Join(skipped, ", "))
		}
		if result.GetRegistered() {
			say("registered", "sidecar call "+result.GetRequirement().GetName()+" '{...}'")
		}
		printText(result.GetArtifactPath())
	case result != nil:
		if len(result.GetLogs()) == 0 { // Otherwise the last of them has said it.
			say("error", result.GetError().GetMessage())
		}
		if e := result.GetEscalation(); e.GetState() == tool.Pending {
			say("to approve", "sidecar approve "+e.GetId())
		}
		if id := result.GetBuildId(); id != "" && result.GetIterations() > 0 {
			say("to go on", "sidecar build --repair "+id)
		}
	}
}
