package main

import (
	"context"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func undoCommand() *cobra.Command {
	request := &pb.UndoCallRequest{}
	cmd := withClient(&cobra.Command{
		Use:   "undo [EXECUTION_ID]",
		Short: "Take back what calls changed in the workspace",
		Long: `Take back what calls changed in the workspace: by default the last call that changed it, and each
further time the one before. A file that has changed since is left alone, and listed as a conflict.`,
		Example: `  sidecar undo --dry-run
  sidecar undo 01a2aea1-e354-7079-9e75-be9dbe93d41b
  sidecar undo --session chat-7 --turn 3`,
		Args: cobra.MaximumNArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		if len(args) > 0 {
			request.ExecutionId = args[0]
		}
		response, err := c.UndoCall(ctx, request)
		return c.show(response, err, undone(response, request.GetDryRun())...)
	})
	flags := cmd.Flags()
	flags.BoolVar(&request.DryRun, "dry-run", false, "only show what would change")
	flags.StringVar(&request.SessionId, "session", "", "undo all calls of the session with this `id`")
	flags.StringVar(&request.TurnId, "turn", "", "with --session: only those of the turn with this `id`")
	return cmd
}

func undone(response *pb.UndoCallResponse, dryRun bool) (lines []string) {
	verb := "restored"
	if dryRun {
		verb = "would restore"
	}
	for _, path := range response.GetRestored() {
		lines = append(lines, verb+"  "+text.VisibleLine(path))
	}
	for _, path := range response.GetConflicts() {
		lines = append(lines, "conflict  "+text.VisibleLine(path))
	}
	if len(response.GetConflicts()) > 0 {
		lines = append(lines, "A conflict is left as it is: it has changed since, or its old content was not kept.")
	}
	if len(response.GetRestored()) == 0 {
		lines = append(lines, "Nothing to restore.")
	} else if !dryRun {
		lines = append(lines, "To take this back: sidecar undo "+response.GetExecutionId())
	}
	return lines
}
