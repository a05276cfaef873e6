package daemon

import (
	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/script"
)

func (d *Daemon) addScripts() error {
	runner := script.New(d.Store.Journal, d.config.Scripts)
	d.onClose(runner.Close)
	d.onReload = append(d.onReload, func(c *config.Config) { runner.Reload(c.Scripts) })
	return d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "script", GivesWay: true, Tools: []tool.Tool{runner}})
}
