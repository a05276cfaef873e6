package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// serveFlags are the flags of every command that starts a sidecar.
type serveFlags struct {
	daemon.Options
	drain    time.Duration
	logLevel string
}

func addConfigFlags(cmd *cobra.Command, o *daemon.Options) {
	cmd.Flags().StringVar(&o.ConfigFile, "config", os.Getenv("SIDECAR_CONFIG"), "YAML or JSON config `file` (default $SIDECAR_CONFIG)")
	cmd.Flags().StringVar(&o.Workspace, "workspace", "", "the `folder` that tools may touch (default: the current one)")
}

func (f *serveFlags) add(cmd *cobra.Command, logLevel string) {
	flags := cmd.Flags()
	addConfigFlags(cmd, &f.Options)
	flags.StringVar(&f.StateDir, "state-dir", "", "the `folder` for the socket, tokens and journal (default $SIDECAR_STATE_DIR, or one per workspace)")
	flags.StringArrayVar(&f.Listen, "listen", nil, "also listen on this `address`: HOST:PORT or unix://PATH; repeatable")
	flags.StringVar(&f.HTTP, "http", "", "serve the console, /mcp, /metrics and /healthz on this `address` (HOST:PORT)")
	flags.StringVar(&f.TLS.Cert, "tls-cert", "", "secure every TCP address with the certificate in this PEM `file`")
	flags.StringVar(&f.TLS.Key, "tls-key", "", "the PEM `file` with that certificate's key")
	flags.StringVar(&f.TLS.ClientCA, "tls-client-ca", "", "admit only clients with a certificate from the CA in this PEM `file`")
	flags.StringVar(&f.AgentTokenFile, "agent-token-file", "", "read the agent's token from this `file`")
	flags.StringVar(&f.OperatorTokenFile, "operator-token-file", "", "read the operator's token from this `file`")
	flags.DurationVar(&f.drain, "drain", 10*time.Second, "how long running calls may take to finish at shutdown")
	flags.StringVar(&f.logLevel, "log-level", logLevel, "debug, info, warn or error")
}

func (f *serveFlags) start(ctx context.Context) (*daemon.Daemon, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return nil, fmt.Errorf("--log-level: want debug, info, warn or error, not %q", f.logLevel)
	}
	f.Log = newLogger(level)
	relaxCollector()
	return daemon.Start(ctx, f.Options)
}

// stop drains the sidecar. A further signal cuts that short.
func (f *serveFlags) stop(d *daemon.Daemon) error {
	ctx, cancel := context.WithTimeout(context.Background(), f.drain)
	defer cancel()
	ctx, restore := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restore()
	return d.Stop(ctx)
}

func serveCommand() *cobra.Command {
	var flags serveFlags
	var tied bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Start the sidecar",
		Long:  "Start the sidecar. SIGHUP reloads the config. SIGTERM lets running calls finish, and stops.",
		Example: `  sidecar serve
  sidecar serve --config .mcp.json
  sidecar serve --workspace ~/project --listen 127.0.0.1:7433`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signals := make(chan os.Signal, 4)
			signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			if tied {
				signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // The reader of the log may be the process that has ended.
				go func() {
					_, _ = io.Copy(io.Discard, os.Stdin)
					signals <- syscall.SIGTERM
				}()
			}
			flags.ForOneAgent = tied
			d, err := flags.start(cmd.Context())
			if err != nil {
				return err
			}
			greet(d, flags.ConfigFile)
			for <-signals == syscall.SIGHUP {
				_ = d.Reload() // It logs a failure.
			}
			return flags.stop(d)
		},
	}
	flags.add(cmd, "info")
	cmd.Flags().BoolVar(&tied, "stop-with-stdin", false, "stop when standard input closes, so as not to outlive the program that holds its other end")
	return cmd
}

func greet(d *daemon.Daemon, configFile string) {
	fmt.Printf("sidecar %s is listening on %s\n  workspace  %s\n  state      %s\n",
		tool.Version, strings.Join(d.Addresses, " and "), d.Workspace, d.Dir)
	if d.URL != "" {
		fmt.Printf("  http       %s\n", d.URL)
	}
	unasked := filepath.Join(d.Workspace, "sidecar.yaml")
	if _, err := os.Stat(unasked); err == nil && configFile == "" {
		fmt.Printf("  %s was left alone, since a config starts programs. To use it, pass --config.\n", unasked)
	}
	request, method := `{"tool": "list_dir", "arguments": "{}"}`, "ExecuteTool"
	if offer := d.Offered(); offer.To != tool.Everybody {
		fmt.Printf("  %s\n", offer.Why)
		request, method = "{}", "ListTools"
	}
	fmt.Printf("Try it:\n  grpcurl -plaintext -d '%s' %s toolsidecar.v1.SidecarService/%s\n", request, text.ShellWord(d.Addresses[0]), method)
}
