package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func quotasCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "quotas",
		Short:   "Show what each quota has used",
		Example: "  sidecar quotas",
		Args:    cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		list, err := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
		lines := []string{row("QUOTA", "FOR", "USED", "MAX", "WINDOW")}
		for _, u := range list.GetUses() {
			name := cell(u.GetName(), 60)
			if u.GetShadow() {
				name += " (shadow)"
			}
			lines = append(lines, row(name, cmp.Or(cell(u.GetPer(), 60), "-"), u.GetUsed(), u.GetMax(), text.Duration(u.GetWindow().AsDuration())))
		}
		if list.GetTruncated() {
			lines = append(lines, "Only the pools that were used last are listed.")
		}
		return c.show(list, err, lines...)
	})
}
