package main

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

func healthCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "health",
		Short:   "Exit with 0 if the sidecar is serving, for probes and scripts",
		Example: "  until sidecar health; do sleep 1; done",
		Args:    cobra.NoArgs,
	}, server.Anyone, func(ctx context.Context, c *client, _ []string) error {
		response, err := grpc_health_v1.NewHealthClient(c.Conn()).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		if err := c.show(response, err, response.GetStatus().String()); err != nil {
			return err
		}
		if response.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			return exitError(1)
		}
		return nil
	})
}
