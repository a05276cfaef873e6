package main

import (
	"context"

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
		lines := []string{row("ID", "SCOPE", "SESSION", "TOOL", "COVERS", "BY", "ESCALATION")}
		for _, g := range grants {
			session := cell(g.GetSessionId(), 40)
			if g.GetScope() == tool.Always {
				session = "(all)"
			} else if g.GetPrincipal() != "" {
				session += " for " + cell(g.GetPrincipal(), 40)
			}
			lines = append(lines, row(g.GetId(), word(g.GetScope(), scopePrefix), session, cell(g.GetTool(), 128), reach(g), cell(g.GetDecidedBy(), 40), g.GetEscalationId()))
		}
		return c.show(&pb.ListGrantsResponse{Grants: grants}, err, lines...)
	})
	cmd.AddCommand(withClient(&cobra.Command{
		Use:     "revoke GRANT_ID",
		Short:   "End a grant",
		Example: "  sidecar grants revoke grant-7hw2k4mqz5xtb3nd",
		Args:    cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		response, err := c.RevokeGrant(ctx, &pb.RevokeGrantRequest{GrantId: args[0]})
		return c.show(response, err, "Revoked.")
	}))
	return cmd
}
