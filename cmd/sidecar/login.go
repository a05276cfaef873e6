package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

const loginPatience = 10 * time.Minute

// withLogins makes a command that works on the logins of a state folder, whether or not its sidecar runs.
func withLogins(cmd *cobra.Command, run func(servers mcp.Servers, name, workspace, dir string) error) *cobra.Command {
	var o daemon.Options
	addConfigFlags(cmd, &o)
	cmd.Flags().StringVar(&o.StateDir, "state-dir", "", "the sidecar's state `folder` (default $SIDECAR_STATE_DIR, or the workspace's)")
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		workspace, err := statedir.Workspace(o.Workspace)
		if err != nil {
			return err
		}
		dir, err := statedir.Find(o.StateDir, workspace)
		if err != nil {
			return err
		}
		if o.ConfigFile == "" {
			if o.ConfigFile, err = statedir.ReadLine(dir.Path(statedir.ConfigFile)); err != nil {
				return errors.New("pass --config with the file that names the server")
			}
		}
		c, _, err := config.Load(o.ConfigFile)
		if err != nil {
			return err
		}
		return run(c.MCPServers, args[0], workspace, dir.Path(statedir.Logins))
	}
	return cmd
}

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login SERVER",
		Short: "Log in to an MCP server that uses OAuth",
		Long: "Log in to an MCP server that uses OAuth. A running sidecar takes the login up at once, and renews it.\n" +
			"Without --config, the config is the one that the sidecar was last started with.",
		Example: "  sidecar login wiki",
	}
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the page's address")
	return withLogins(cmd, func(servers mcp.Servers, name, workspace, dir string) error {
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), loginPatience, fmt.Errorf("nobody logged in within %v", loginPatience))
		defer cancel()
		pasted := make(chan string, 1)
		visit := func(page string) {
			fmt.Printf("Log in at this page:\n\n  %s\n\n", text.Visible(page))
			fmt.Println("If your browser is on another machine, it ends at a page that does not load. Paste that page's address here.")
			go readPasted(pasted) // It ends with the program.
			if !*noBrowser {
				openBrowser(page)
			}
		}
		if err := mcp.Login(ctx, servers, name, workspace, dir, login.Person{Visit: visit, Pasted: pasted}); err != nil {
			return err
		}
		fmt.Printf("Logged in to %s.\n", name)
		return nil
	})
}

func readPasted(pasted chan<- string) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); line != "" {
			pasted <- line
			return
		}
	}
}

func openBrowser(page string) {
	program := "xdg-open"
	if runtime.GOOS == "darwin" {
		program = "open"
	}
	_ = exec.Command(cmp.Or(os.Getenv("BROWSER"), program), page).Start() //nolint:noctx // The browser outlives us, and the address is printed.
}

func logoutCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logout SERVER", Short: "Forget the tokens of an MCP server", Example: "  sidecar logout wiki"}
	return withLogins(cmd, func(servers mcp.Servers, name, workspace, dir string) error {
		removed, err := mcp.Logout(servers, name, workspace, dir)
		switch {
		case err != nil:
			return err
		case removed:
			fmt.Printf("Logged out of %s.\n", name)
		default:
			fmt.Printf("There was no login to %s.\n", name)
		}
		return nil
	})
}
