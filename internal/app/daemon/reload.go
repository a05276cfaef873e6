package daemon

import (
	"fmt"
	"os"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
)

// Reload reads the config file again. If it is broken or empty, the old one stays in force.
// It must not be called from two goroutines at once.
func (d *Daemon) Reload() error {
	c, err := d.loadStableConfig()
	if err != nil {
		d.log.Error("the config was not reloaded, and the old one stays in force", "error", err)
		return err
	}
	d.chain.Reload(c.Chain)
	d.catalog.SetOverrides(c.Tools)
	d.catalog.Reloaded(c.Chain.ForTools())
	for _, apply := range d.onReload {
		apply(c)
	}
	d.log.Info("the config was reloaded")
	if keys := d.config.NeedRestart(c); len(keys) > 0 {
		d.log.Warn("some changes to the config take effect only after a restart", "keys", keys)
	}
	return nil
}

// loadStableConfig is loadConfig that refuses a file which an editor may be rewriting: one that holds
// nothing, or that changes while it is read.
func (d *Daemon) loadStableConfig() (*config.Config, error) {
	path := d.options.ConfigFile
	before, err := os.Stat(path)
	if err != nil {
		return d.loadConfig() // It gives the defaults for no path, and words the error for any other.
	}
	var content any
	if _, err := document.Load(path, &content); err == nil && content == nil {
		return nil, fmt.Errorf("config: %s is empty, as it is while an editor rewrites it; write {} to go back to the defaults", path)
	}
	c, err := d.loadConfig()
	if err != nil {
		return nil, err
	}
	after, err := os.Stat(path)
	if err != nil || !os.SameFile(before, after) || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return nil, fmt.Errorf("config: %s changed while it was read; reload it again", path)
	}
	return c, nil
}
