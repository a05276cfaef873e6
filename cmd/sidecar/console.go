package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

func consoleCommand() *cobra.Command {
	var by, host string
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a link that logs one browser in to the web console",
		Long:  "Print a link that logs one browser in to the web console. The sidecar must have been started with --http.",
		Example: `  sidecar console
  sidecar console --host localhost:9000   # through a tunnel`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&by, "by", "", "who decides, for the record (default $USER)")
	cmd.Flags().StringVar(&host, "host", "", "the `HOST:PORT` at which the browser reaches the sidecar's --http address")
	return withClient(cmd, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		if u, err := url.Parse("//" + host); err != nil || u.Host != host {
			return fmt.Errorf("--host: want HOST:PORT, not %q", host)
		}
		response, err := c.CreateConsoleLink(ctx, &pb.CreateConsoleLinkRequest{Operator: cmp.Or(by, os.Getenv("USER"))})
		if err != nil {
			return err
		}
		link, err := url.Parse(response.GetUrl())
		if err != nil {
			return err
		}
		link.Host = cmp.Or(host, link.Host)
		if response.Url = link.String(); c.json {
			return printJSON(response)
		}
		fmt.Println(link)
		fmt.Fprintf(os.Stderr, "The link works once, until %s. Whoever opens it can approve calls.\n", response.GetExpireTime().AsTime().Local().Format("15:04 MST"))
		return nil
	})
}
