package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

func eraseCommand() *cobra.Command {
	request := &pb.EraseCallsRequest{}
	cmd := withClient(&cobra.Command{
		Use:   "erase (--principal NAME | --session ID)",
		Short: "Remove all that is stored of an end user or a session",
		Long: `Remove all that is stored of an end user or a session. It cannot be taken back.
No effect can happen again because of it, and no quota refills.`,
		Example: `  sidecar erase --principal customer-17 --dry-run
  sidecar erase --session support-12`,
		Args: cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		request.ErasedBy = cmp.Or(request.GetErasedBy(), os.Getenv("USER"))
		response, err := c.EraseCalls(ctx, request)
		verb := "Erased"
		if request.GetDryRun() {
			verb = "Would erase"
		}
		return c.show(response, err, fmt.Sprintf("%s %d calls.", verb, response.GetCalls()))
	})
	flags := cmd.Flags()
	flags.StringVar(&request.Principal, "principal", "", "the end user with this `name`")
	flags.StringVar(&request.SessionId, "session", "", "the session with this `id`; with --principal, that user's part of it")
	flags.BoolVar(&request.DryRun, "dry-run", false, "only count")
	flags.StringVar(&request.ErasedBy, "by", "", "who erases, for the record (default $USER)")
	return cmd
}
