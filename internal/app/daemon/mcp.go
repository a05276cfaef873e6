package daemon

import (
	"cmp"
	"fmt"
	"math"
	"net/http"

	"github.com/toolsidecar/toolsidecar/internal/serve/mcpserver"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
)

func (d *Daemon) startMCPServers() error {
	if len(d.config.MCPServers) > 0 {
		d.workers.Go(d.revokeOutdatedGrants)
		// It only spares `sidecar login` a flag, so a full disk need not stop the start.
		_ = d.Dir.Write(statedir.ConfigFile, d.config.Path+"\n")
	}
	d.workers.Go(mcp.Start(d.life, d.config.MCPServers, mcp.Options{
		Registrar: d.catalog, Workspace: d.Workspace, Log: d.log, Secrets: d.secrets,
		LoginDir: d.loginState().Path(statedir.Logins), LoginCommand: d.loginCommand,
	}))
	if d.URL != "" {
		handler := mcpserver.NewHandler(d.life, mcpserver.Local{Chain: d.chain, Catalog: d.catalog}, mcpserver.Defaults("mcp"))
		d.mux.Handle("/mcp", d.Tokens.Require(server.Agent, server.Bounded(d.chain.Intake, handler, http.HandlerFunc(mcpserver.Overloaded))))
		d.workers.Go(handler.Wait)
	}
	return nil
}

func (d *Daemon) loginState() statedir.Dir { return cmp.Or(d.config.LoginState, d.Dir) }

func (d *Daemon) loginCommand(server string) string {
	return fmt.Sprintf("sidecar login %s --config %s --state-dir %s", text.ShellWord(server), text.ShellWord(d.config.Path), text.ShellWord(string(d.loginState())))
}

// revokeOutdatedGrants ends the grants for an MCP tool whose definition has changed. The gate would
// not honour them anyway; this takes them off the operator's list, and keeps them off if it changes back.
func (d *Daemon) revokeOutdatedGrants() {
	for {
		_, changed := d.catalog.Sources()
		definitions := map[string]string{}
		for _, e := range d.catalog.List(&tool.Session{}) {
			if e.Spec.Kind == tool.MCP {
				definitions[e.Spec.Name] = e.Spec.Definition
			}
		}
		var outdated []*tool.Grant
		_ = d.Store.Approvals.Grants(d.life, "", 0, math.MaxInt32, func(_ int64, g *tool.Grant) bool {
			if now, listed := definitions[g.Tool]; listed && now != g.Definition {
				outdated = append(outdated, g)
			}
			return true
		})
		for _, g := range outdated {
			if d.Store.Approvals.Revoke(d.life, g.ID) == nil {
				d.log.Warn("a grant was revoked, because its tool's definition has changed", "grant", g.ID, "tool", g.Tool)
			}
		}
		select {
		case <-changed:
		case <-d.life.Done():
			return
		}
	}
}
