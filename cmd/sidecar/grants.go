package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func grantsCommand() *cobra.Command {
	cmd := withClient(&cobra.Command{
		Use:   "grants",
		Short: "List the approvals that calls can run on",
		Example: `  sidecar grants
  sidecar grants revoke grant-7hw2k4mqz5xtb3nd`,
		Args: cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		grants, err := c.Grants(ctx, "")
		if err != nil {
			return err
		}
		all := &pb.ListGrantsResponse{Grants: grants}
		if c.json {
			return printJSON(all)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tSCOPE\tSESSION\tTOOL\tCOVERS\tBY\tESCALATION")
		for _, g := range all.GetGrants() {
			session := cell(g.GetSessionId(), 40)
			if g.GetScope() == tool.Always {
				session = "(all)"
			} else if g.GetPrincipal() != "" {
				session += " for " + cell(g.GetPrincipal(), 40)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", g.GetId(), word(g.GetScope(), scopePrefix), session,
				cell(g.GetTool(), 128), reach(g), cell(g.GetDecidedBy(), 40), g.GetEscalationId())
		}
		return table.Flush()
	})
	cmd.AddCommand(withClient(&cobra.Command{
		Use:     "revoke GRANT_ID",
		Short:   "End a grant",
		Example: "  sidecar grants revoke grant-7hw2k4mqz5xtb3nd",
		Args:    cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		response, err := c.RevokeGrant(ctx, &pb.RevokeGrantRequest{GrantId: args[0]})
		if err != nil {
			return err
		}
		if c.json {
			return printJSON(response)
		}
		fmt.Println("Revoked.")
		return nil
	}))
	return cmd
}
