package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func callCommand() *cobra.Command {
	request := &pb.ExecuteToolRequest{Session: &pb.Session{}}
	var (
		timeout, wait time.Duration
		check         bool
		credentials   map[string]string
	)
	cmd := withClient(&cobra.Command{
		Use:   "call TOOL [ARGUMENTS | -]",
		Short: "Run one tool call, as a model would",
		Long:  "Run one tool call, as a model would, and print the text that the model would get.\nThe exit code is 0 if the call is OK, 1 for any other result, and 2 if there is no result.",
		Example: `  sidecar call list_dir
  sidecar call read_file '{"path": "README.md", "limit": 5}'
  sidecar call --json --key order-17 mcp__shop__refund - < refund.json`,
		Args: cobra.RangeArgs(1, 2),
	}, server.Agent, func(ctx context.Context, c *client, args []string) error {
		request.Tool, request.Arguments = text.Valid(args[0]), "{}"
		request.Timeout, request.ApprovalWait = durationpb.New(timeout), durationpb.New(wait)
		request.Session.Credentials = map[string]string{}
		for name, variable := range credentials {
			request.Session.Credentials[name] = text.Valid(os.Getenv(variable))
		}
		if len(args) > 1 {
			request.Arguments = args[1]
		}
		if request.GetArguments() == "-" {
			input, err := io.ReadAll(io.LimitReader(os.Stdin, tool.MaxArgumentBytes+1))
			if err != nil {
				return err
			}
			request.Arguments = string(input)
		}
		var (
			response interface{ GetResult() *pb.ToolResult }
			err      error
		)
		if check {
			response, err = c.CheckTool(ctx, &pb.CheckToolRequest{Tool: request.GetTool(), Arguments: request.GetArguments(), Session: request.GetSession(), CutOff: request.GetCutOff()})
		} else {
			response, err = c.ExecuteTool(ctx, request)
		}
		if err != nil {
			return err
		}
		return c.printResult(response.GetResult())
	})
	flags := cmd.Flags()
	flags.StringVar(&request.Session.Id, "session", "", "the session's `id`")
	flags.StringVar(&request.Session.Principal, "principal", "", "the `name` of the end user for whom the call is made")
	flags.BoolVar(&request.Session.Planning, "planning", false, "refuse the call if it may write")
	flags.StringVar(&request.IdempotencyKey, "key", "", "an idempotency `key`: the same call with it runs once")
	flags.DurationVar(&timeout, "timeout", 0, "the time allowed for each attempt")
	flags.DurationVar(&wait, "approval-wait", 0, "how long to wait for the operator's approval")
	flags.StringToStringVar(&credentials, "credential", nil, "give the session a credential from the environment: `NAME=VARIABLE`")
	flags.BoolVar(&request.CutOff, "cut-off", false, "say that the model was stopped before it had finished the call, which is then refused")
	flags.BoolVar(&check, "check", false, "only say what would happen")
	return cmd
}

func (c *client) printResult(result *pb.ToolResult) error {
	if c.json {
		if err := printJSON(result); err != nil {
			return err
		}
	} else {
		for _, r := range result.GetRepairs() {
			fmt.Fprintln(os.Stderr, "repaired:", text.VisibleLine(r.GetKind()+r.GetPath()+": "+r.GetDetail()))
		}
		for _, warning := range result.GetWarnings() {
			fmt.Fprintln(os.Stderr, "warning:", text.VisibleLine(warning))
		}
		printText(result.GetText())
		if n := len(result.GetEscalations()); n > 1 {
			fmt.Fprintf(os.Stderr, "To see and approve the %d calls: sidecar approvals\n", n)
		} else if result.GetStatus() == tool.ApprovalRequired && result.GetEscalation().GetId() != "" {
			fmt.Fprintln(os.Stderr, "To approve it: sidecar approve", result.GetEscalation().GetId())
		}
	}
	if result.GetStatus() != tool.OK {
		return exitError(1)
	}
	return nil
}
