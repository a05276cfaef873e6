package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/inbox"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

func denialsCommand() *cobra.Command {
	cmd := withClient(&cobra.Command{
		Use:   "denials",
		Short: "List the denials that still refuse their calls",
		Example: `  sidecar denials
  sidecar denials lift esc-4kq2mzt7xw3hbn5d`,
		Args: cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		denials, err := c.Denials(ctx, "")
		if err != nil {
			return err
		}
		if c.json {
			return printJSON(&pb.ListEscalationsResponse{Escalations: denials})
		}
		for _, e := range denials {
			e.Preview = "" // It shows the files as they were then.
			fmt.Println(inbox.Describe(e))
		}
		fmt.Println(len(denials), "denied")
		return nil
	})
	cmd.AddCommand(withClient(&cobra.Command{
		Use:     "lift ESCALATION_ID",
		Short:   "End a denial, so that its call can ask again",
		Example: "  sidecar denials lift esc-4kq2mzt7xw3hbn5d",
		Args:    cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		response, err := c.LiftDenial(ctx, &pb.LiftDenialRequest{EscalationId: args[0]})
		return c.show(response, err, "Lifted. The call asks again when it is next sent.")
	}))
	return cmd
}
