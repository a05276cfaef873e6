package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/server"
	"github.com/toolsidecar/toolsidecar/internal/statedir"
	"github.com/toolsidecar/toolsidecar/internal/text"
)

// client is a command's way to a running sidecar, and to its own output.
type client struct {
	pb.SidecarServiceClient
	conn *grpc.ClientConn

	address, stateDir, workspace, tokenFile string
	json                                    bool
}

// withClient gives a command the flags that find a sidecar, and runs it connected in a role.
func withClient(cmd *cobra.Command, role server.Role, run func(ctx context.Context, c *client, args []string) error) *cobra.Command {
	c := &client{}
	flags := cmd.Flags()
	flags.StringVar(&c.address, "address", "", "the sidecar's `address` (default $SIDECAR_ADDRESS, or the state folder's socket)")
	flags.StringVar(&c.stateDir, "state-dir", "", "the sidecar's state `folder` (default $SIDECAR_STATE_DIR, or the workspace's)")
	flags.StringVar(&c.workspace, "workspace", "", "the sidecar's workspace `folder` (default: the current one)")
	flags.StringVar(&c.tokenFile, "token-file", "", "read the token from this `file` (default: $SIDECAR_TOKEN, or the state folder's)")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, err := c.connect(cmd.Context(), role)
		if err != nil {
			return err
		}
		defer c.conn.Close()
		return run(ctx, c, args)
	}
	return cmd
}

// connect returns a context that carries the token.
func (c *client) connect(ctx context.Context, role server.Role) (context.Context, error) {
	dir, dirErr := statedir.Find(c.stateDir, c.workspace)
	if c.address == "" && c.stateDir == "" && c.workspace == "" {
		c.address = os.Getenv("SIDECAR_ADDRESS")
	}
	var err error
	if c.address == "" {
		if c.address, err = dir.Address(); dirErr != nil || err != nil {
			return nil, cmp.Or(dirErr, err)
		}
	}
	token := os.Getenv("SIDECAR_TOKEN")
	switch {
	case c.tokenFile != "":
		if token, err = statedir.ReadLine(c.tokenFile); err != nil {
			return nil, err
		}
	case token != "" || dirErr != nil:
	case role == server.Operator:
		token, _ = statedir.ReadLine(dir.Path(statedir.OperatorToken)) // Without one, the server says what to send.
	case !strings.HasPrefix(c.address, "unix:"):
		token, _ = statedir.ReadLine(dir.Path(statedir.AgentToken))
	}
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	c.conn, err = grpc.NewClient(c.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(server.MaxMessageBytes)))
	if err != nil {
		return nil, err
	}
	c.SidecarServiceClient = pb.NewSidecarServiceClient(c.conn)
	if _, err := grpc_health_v1.NewHealthClient(c.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}); status.Code(err) == codes.Unavailable {
		c.conn.Close()
		return nil, fmt.Errorf("no sidecar answers on %s; start one with `sidecar serve` (%s)", c.address, status.Convert(err).Message())
	}
	return ctx, nil
}

// printJSON prints a message on one line, with the contract's field names.
func printJSON(m proto.Message) error {
	data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return err
	}
	var line bytes.Buffer
	if err := json.Compact(&line, data); err != nil {
		return err
	}
	_, err = fmt.Println(line.String())
	return err
}

// printText prints what a model or tool wrote, so that it cannot steer a terminal.
func printText(s string) {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		s = text.Visible(strings.ReplaceAll(s, "\r\n", "\n"))
	}
	fmt.Println(strings.TrimSuffix(s, "\n"))
}

// cell fits what a model or tool wrote into a column of a table.
func cell(s string, width int) string { return text.Clip(text.VisibleLine(text.Clip(s, width)), width) }

// word is an enum value as the commands show it: "approval_required" for CALL_STATUS_APPROVAL_REQUIRED.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
