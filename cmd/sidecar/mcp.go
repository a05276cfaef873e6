package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/mcpserver"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

func mcpCommand() *cobra.Command {
	var (
		j     joiner
		scope mcpserver.Scope
		hold  bool
	)
	o := mcpserver.Defaults("mcp-" + strings.ToLower(rand.Text()[:8]))
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the tools to an MCP client, on standard input and output",
		Long: "Serve the tools to an MCP client, on standard input and output. It joins the workspace's running\n" +
			"sidecar. If there is none it starts one, with the flags of `serve`, and stops it at the end.",
		Example: `  {"mcpServers": {"sidecar": {"command": "sidecar", "args": ["mcp", "--config", "/home/me/sidecar.yaml"]}}}`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer cancel()
			// A client that has gone must end the session by an error, so that running calls get their results.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			if err := mcpserver.CheckPrincipal(o.Session.Principal); err != nil {
				return err
			}
			if err := j.open(ctx); err != nil {
				return err
			}
			if cmd.Flags().Changed("hold-repeats") {
				scope.HoldRepeats = &hold
			}
			scope.Apply(&o.Session)
			s := mcpserver.New(ctx, mcpserver.Remote{Conn: j.conn, Client: j.client}, o)
			err := s.ServeStdio()
			if ctx.Err() != nil {
				err = nil
			}
			cancel()
			s.Wait()
			return errors.Join(err, j.close(o.Session.ID))
		},
	}
	j.flags.add(cmd, "warn")
	cmd.Flags().StringArrayVar(&scope.Tools, "tools", nil, "offer only the tools that match these `patterns`, with commas between them")
	cmd.Flags().StringArrayVar(&scope.Defer, "defer", nil, "list the tools that match these `patterns` only once search_tools has found them")
	cmd.Flags().StringVar(&o.Session.Principal, "principal", "", "the `user` for whom the client acts")
	cmd.Flags().BoolVar(&hold, "hold-repeats", true, "refuse a write that may repeat an earlier one; left out, effects.hold_repeats decides")
	cmd.Flags().DurationVar(&o.ApprovalWait, "approval-wait", mcpserver.DefaultApprovalWait, "how long a call waits for the operator's approval")
	return cmd
}

// joiner keeps a way to the workspace's sidecar, and becomes that sidecar whenever there is none.
type joiner struct {
	flags  serveFlags
	socket string
	conn   *grpc.ClientConn

	mu  sync.Mutex
	own *daemon.Daemon
}

func (j *joiner) open(ctx context.Context) error {
	workspace, err := statedir.Workspace(j.flags.Workspace)
	if err != nil {
		return err
	}
	if os.Getenv(mcp.ParentVariable) == workspace {
		return errors.New("this workspace's sidecar has `sidecar mcp` among its own MCP servers; take it out of that config")
	}
	dir, err := statedir.Find(j.flags.StateDir, workspace)
	if err != nil {
		return err
	}
	if j.socket, err = dir.Socket(); err != nil {
		return err
	}
	j.conn, err = grpc.NewClient("passthrough:///sidecar", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(server.MaxMessageBytes)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return j.dial(ctx) }))
	if err != nil {
		return err
	}
	// Another process that holds the state folder is about to listen, or about to let go.
	if _, err = j.client(ctx); err != nil && !errors.Is(err, statedir.ErrTaken) {
		return err
	}
	if j.own == nil && j.flags.ConfigFile != "" {
		fmt.Fprintln(os.Stderr, "sidecar: joined the running sidecar, which keeps the config that it was started with")
	}
	return nil
}

func (j *joiner) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", j.socket)
}

func (j *joiner) client(ctx context.Context) (pb.SidecarServiceClient, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.own == nil {
		probe, err := j.dial(ctx)
		if err == nil {
			probe.Close()
		} else if ctx.Err() != nil {
			return nil, err
		} else if j.own, err = j.flags.start(ctx); err != nil {
			return nil, err
		}
		j.conn.ResetConnectBackoff()
	}
	return pb.NewSidecarServiceClient(j.conn), nil
}

func (j *joiner) close(session string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, _ = pb.NewSidecarServiceClient(j.conn).CloseSession(ctx, &pb.CloseSessionRequest{SessionId: session}) // The sidecar may be gone.
	j.conn.Close()
	if j.own == nil {
		return nil
	}
	return j.flags.stop(j.own)
}
