package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const outcomePrefix = "CALL_OUTCOME_"

func resolveCommand() *cobra.Command {
	request := &pb.ResolveCallRequest{}
	var applied, notApplied bool
	cmd := withClient(&cobra.Command{
		Use:   "resolve EXECUTION_ID (--applied | --not-applied)",
		Short: "Say what became of a call whose outcome is unknown",
		Example: `  sidecar history --unresolved
  sidecar resolve 01a2aea1-e354-7079-9e75-be9dbe93d41b --applied --text 'Refund re_81 was made.'
  sidecar resolve 01a2aea1-e354-7079-9e75-be9dbe93d41b --not-applied --reason 'It is not in the dashboard.'`,
		Args: cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		request.ExecutionId, request.DecidedBy = args[0], cmp.Or(request.GetDecidedBy(), os.Getenv("USER"))
		if applied == notApplied {
			return errors.New("give one of --applied and --not-applied")
		}
		request.Outcome = tool.NotApplied
		done := "Settled as not applied. The call can run again."
		if applied {
			request.Outcome, done = tool.Applied, "Settled as applied. A repeat of the call gets OK, and does not run."
		}
		response, err := c.ResolveCall(ctx, request)
		return c.show(response, err, done)
	})
	flags := cmd.Flags()
	flags.BoolVar(&applied, "applied", false, "the call took effect")
	flags.BoolVar(&notApplied, "not-applied", false, "the call changed nothing")
	flags.StringVar(&request.Text, "text", "", "with --applied: the result that the model is given")
	flags.StringVar(&request.Reason, "reason", "", "how you know, for the record")
	flags.StringVar(&request.DecidedBy, "by", "", "who decides, for the record (default $USER)")
	return cmd
}

func acceptLossCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:   "accept-loss",
		Short: "Let writes run again after the journal has lost records",
		Long: `Let writes run again after the journal has lost records.

A call whose record was lost runs a second time if an agent sends it again. So first stop the runs
that were under way, or check what they had done.`,
		Example: "  sidecar accept-loss",
		Args:    cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		response, err := c.AcceptJournalLoss(ctx, &pb.AcceptJournalLossRequest{})
		if response.GetWasDamaged() {
			return c.show(response, err, "The loss is accepted. Writes run again.")
		}
		return c.show(response, err, "The journal is sound. Nothing changed.")
	})
}
