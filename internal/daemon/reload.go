package daemon

// Reload reads the config file again. If it is broken, the old one stays in force.
// It must not be called from two goroutines at once.
func (d *Daemon) Reload() error {
	c, err := d.loadConfig()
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
