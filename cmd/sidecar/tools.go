package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

func toolsCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:   "tools [QUERY...]",
		Short: "List the tools, or search them",
		Example: `  sidecar tools
  sidecar tools read a file
  sidecar tools --json`,
	}, server.Agent, func(ctx context.Context, c *client, args []string) error {
		all, request := &pb.ListToolsResponse{}, &pb.ListToolsRequest{Query: strings.Join(args, " ")}
		for more := true; more; more = request.GetPageToken() != "" {
			page, err := c.ListTools(ctx, request)
			if err != nil {
				return err
			}
			all.Tools, request.PageToken = append(all.Tools, page.GetTools()...), page.GetNextPageToken()
		}
		lines := []string{row("NAME", "EFFECT", "DESCRIPTION")}
		for _, t := range all.GetTools() {
			effect := "may write"
			if t.GetReadOnly() {
				effect = "reads"
			}
			summary, _, _ := strings.Cut(strings.TrimSpace(t.GetDescription()), "\n")
			lines = append(lines, row(cell(t.GetName(), 128), effect, cell(summary, 70)))
		}
		return c.show(all, nil, lines...)
	})
}
