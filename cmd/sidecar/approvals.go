package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/inbox"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func approvalsCommand() *cobra.Command {
	var list bool
	cmd := withClient(&cobra.Command{
		Use:   "approvals",
		Short: "Decide, one by one, on the calls that wait for the operator",
		Long:  "Decide, one by one, on the calls that wait for the operator.\nWithout a terminal, or with --list or --json, it prints them and ends.",
		Example: `  sidecar approvals
  sidecar approvals --json`,
		Args: cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		if !list && !c.json && term.IsTerminal(int(os.Stdin.Fd())) {
			return inbox.Run(ctx, c, os.Stdin, os.Stdout, c.decide)
		}
		pending, err := c.Escalations(ctx, &pb.ListEscalationsRequest{State: tool.Pending})
		if err != nil {
			return err
		}
		all := &pb.ListEscalationsResponse{Escalations: pending}
		for i, e := range all.GetEscalations() {
			if all.Escalations[i], err = inbox.Whole(ctx, c, e); err != nil {
				return err
			}
		}
		if c.json {
			return printJSON(all)
		}
		for _, e := range all.GetEscalations() {
			fmt.Println(inbox.Describe(e))
		}
		fmt.Println(len(all.GetEscalations()), "pending")
		return nil
	})
	cmd.Flags().BoolVar(&list, "list", false, "print the pending calls and end")
	return cmd
}
