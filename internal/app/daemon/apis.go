package daemon

import (
	"path/filepath"

	"github.com/toolsidecar/toolsidecar/internal/tools/apis"
)

func (d *Daemon) startAPIs() error {
	d.workers.Go(apis.Start(d.life, d.config.APIs, apis.Options{
		Registrar: d.catalog, Dir: filepath.Dir(d.config.Path), Guard: d.guard, Secrets: d.secrets, Now: d.options.Now, Log: d.log,
	}))
	return nil
}
