package daemon

import "github.com/toolsidecar/toolsidecar/internal/tools/hosted"

func (d *Daemon) acceptHosts() error {
	d.handlers.Hosts = hosted.New(d.catalog)
	return nil
}
