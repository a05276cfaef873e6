package daemon

import (
	"os"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// WorkspaceOffer says which sessions get the file and shell tools. Without the flag, the workspace is only where the
// sidecar happened to be started.
func WorkspaceOffer(flag, workspace string, c *config.Config) tool.Offer {
	home, _ := os.UserHomeDir() // Without one, "/" is left.
	switch {
	case flag != "":
		return tool.Offer{}
	case sandbox.Within(workspace, sandbox.RealPath(home+"/")):
		return tool.Offer{To: tool.Nobody, Why: "The sidecar was started in " + workspace + ", which is too much to offer as a workspace, so it has no file or shell tools. " +
			"Start it in a project's folder, or name one with --workspace."}
	case len(c.MCPServers)+len(c.APIs) > 0:
		return tool.Offer{To: tool.WhoNames, Why: "The config brings its own tools and no --workspace was given, so only a session that names the file and shell tools has them. " +
			"Pass --workspace to offer them to all."}
	}
	return tool.Offer{}
}

// Offered is the WorkspaceOffer in force.
func (d *Daemon) Offered() tool.Offer {
	return WorkspaceOffer(d.options.Workspace, d.Workspace, d.config)
}
