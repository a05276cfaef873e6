package daemon

import (
	"os"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

func (d *Daemon) raiseGuard() error {
	d.guard = egress.New(d.config.Egress, os.Getenv(egress.AllowPrivateEnv), d.options.Network)
	d.onClose(d.guard.Close)
	d.onReload = append(d.onReload, func(c *config.Config) { d.guard.Reload(c.Egress) })
	return nil
}

func (d *Daemon) addRemoteTrigger() error {
	trigger := remote.Tool(remote.Options{Guard: d.guard, Secrets: d.secrets, Now: d.options.Now, Log: d.log})
	return d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "remote", Tools: []tool.Tool{trigger}})
}
