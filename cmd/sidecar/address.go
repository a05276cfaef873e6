package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
)

func addressCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "address",
		Short:   "Print where the workspace's sidecar listens",
		Example: `  grpcurl -plaintext "$(sidecar address)" list`,
		Args:    cobra.NoArgs,
	}, server.Anyone, func(_ context.Context, c *client, _ []string) error {
		if !c.json {
			fmt.Println(c.Address())
			return nil
		}
		dir, _ := statedir.Find(c.options.StateDir, c.options.Workspace) // Empty if there is none.
		return json.NewEncoder(os.Stdout).Encode(map[string]string{"address": c.Address(), "state_dir": string(dir)})
	})
}
