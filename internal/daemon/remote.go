package daemon

import (
	"os"

	"github.com/toolsidecar/toolsidecar/internal/egress"
)

func (d *Daemon) raiseGuard() error {
	d.guard = egress.New(d.config.Egress, os.Getenv(egress.AllowPrivateEnv), d.options.Network)
	d.onClose(d.guard.Close)
	return nil
}
