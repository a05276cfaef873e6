package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"text/tabwriter"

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
		if err != nil {
			return err
		}
		if c.json {
			return printJSON(list)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "QUOTA\tFOR\tUSED\tMAX\tWINDOW")
		for _, u := range list.GetUses() {
			name := cell(u.GetName(), 60)
			if u.GetShadow() {
				name += " (shadow)"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", name, cmp.Or(cell(u.GetPer(), 60), "-"), u.GetUsed(), u.GetMax(), text.Duration(u.GetWindow().AsDuration()))
		}
		if list.GetTruncated() {
			fmt.Fprintln(table, "Only the pools that were used last are listed.")
		}
		return table.Flush()
	})
}
