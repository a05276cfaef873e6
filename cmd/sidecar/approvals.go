package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/inbox"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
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
		printPending(all.GetEscalations())
		fmt.Println(len(all.GetEscalations()), "pending")
		return nil
	})
	cmd.Flags().BoolVar(&list, "list", false, "print the pending calls and end")
	return cmd
}

// printPending shows the calls that asked together as one question, in the place of their first.
func printPending(all []*pb.Escalation) {
	groupOf := func(e *pb.Escalation) string { return cmp.Or(e.GetParentExecutionId(), e.GetId()) }
	groups := map[string][]*pb.Escalation{}
	for _, e := range all {
		groups[groupOf(e)] = append(groups[groupOf(e)], e)
	}
	for _, e := range all {
		switch group := groups[groupOf(e)]; {
		case len(group) == 1:
			fmt.Println(inbox.Describe(e))
		case group[0] == e:
			fmt.Printf("%sTo approve these: sidecar approve %s\n\n", inbox.DescribeGroup(group), strings.Join(wire.Each(group, (*pb.Escalation).GetId), " "))
		}
	}
}
