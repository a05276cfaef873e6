package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/policytest"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func replayCommand() *cobra.Command {
	var (
		options daemon.Options
		since   time.Duration
	)
	cmd := withClient(&cobra.Command{
		Use:   "replay --config NEW",
		Short: "List the recorded calls that another config would decide otherwise",
		Long: `List the recorded calls that another config would decide otherwise, grouped by rule. It reads the
journal of the running sidecar, starts the new config's MCP servers to read their schemas, and runs no tool.`,
		Example: "  sidecar policy replay --config stricter.yaml --since 168h",
		Args:    cobra.NoArgs,
	}, server.Agent, func(ctx context.Context, c *client, _ []string) error {
		if options.ConfigFile == "" {
			return errors.New("pass the config to try with --config")
		}
		request := &pb.ListCallsRequest{PageSize: 1000}
		if since > 0 {
			request.SinceTime = timestamppb.New(time.Now().Add(-since))
		}
		options.Workspace, options.Log = c.options.Workspace, newLogger(slog.LevelWarn)
		report, err := policytest.Replay(ctx, options, c.wholeCalls(ctx, request))
		if err != nil {
			return err
		}
		if c.json {
			return json.NewEncoder(os.Stdout).Encode(report)
		}
		printReport(report)
		return nil
	})
	cmd.Flags().StringVar(&options.ConfigFile, "config", "", "the config `file` to try")
	cmd.Flags().DurationVar(&since, "since", 0, "only calls of the last week (168h), and so on")
	return cmd
}

// wholeCalls yields the calls that the request lists, with all that the journal has of them.
func (c *client) wholeCalls(ctx context.Context, request *pb.ListCallsRequest) iter.Seq2[*pb.Call, error] {
	return func(yield func(*pb.Call, error) bool) {
		for call, err := range c.History(ctx, request) {
			if call.GetAbridged() {
				if whole, err := c.GetCall(ctx, &pb.GetCallRequest{ExecutionId: call.GetResult().GetExecutionId()}); err == nil {
					call = whole.GetCall()
				}
			}
			if !yield(call, err) {
				return
			}
		}
	}
}

func printReport(report *policytest.Report) {
	list := func(heading string, changes []policytest.Change) {
		fmt.Printf("%s (%d)\n", text.VisibleLine(heading), len(changes))
		for _, c := range changes {
			fmt.Printf("  %-5s -> %-5s  %s  %s  %s\n", c.Was, c.Now, c.Time.Local().Format(time.Stamp), c.ExecutionID, cell(c.Tool+" "+c.Arguments, 80))
			if c.Doubt != "" {
				fmt.Printf("      Not certain: %s.\n", text.VisibleLine(c.Doubt))
			}
		}
		fmt.Println()
	}
	changed := 0
	for _, rule := range slices.Sorted(maps.Keys(report.Changes)) {
		list(rule, report.Changes[rule])
		changed += len(report.Changes[rule])
	}
	if len(report.Unsure) > 0 {
		list("The journal lacks what is needed to be sure of these", report.Unsure)
	}
	for _, note := range report.Notes {
		fmt.Println(text.VisibleLine(note))
	}
	fmt.Printf("%d of %d calls would be decided otherwise.\n", changed, report.Judged)
}
