package daemon

import "github.com/toolsidecar/toolsidecar/internal/tools/mcp"

func (d *Daemon) startMCPServers() error {
	d.workers.Go(mcp.Start(d.life, d.config.MCPServers, mcp.Options{
		Registrar: d.catalog, Workspace: d.Workspace, Log: d.log, Redact: func(s string) string { return d.secrets.Redact(s) },
	}))
	return nil
}
