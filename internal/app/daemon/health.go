package daemon

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// watchHealth reports SERVING once the sources have started, and for as long as the state folder is
// the one that the sidecar opened. Without it the journal would go to a file that nobody can read again.
func (d *Daemon) watchHealth() error {
	path := string(d.Dir)
	if d.config.Store.URL.IsZero() {
		path = d.Store.Path
	}
	opened, err := os.Stat(path)
	if err != nil {
		return err
	}
	d.workers.Go(func() {
		if d.catalog.Ready(d.life) != nil {
			return
		}
		d.server.SetServing()
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for sameFile(path, opened) {
			select {
			case <-d.life.Done():
				return
			case <-tick.C:
			}
		}
		d.server.SetNotServing()
		d.log.Error("the state folder or its store was deleted or replaced; restart the sidecar", "folder", string(d.Dir))
	})
	return nil
}

// sameFile does not take a fault that may pass, such as a lack of descriptors, for a change.
func sameFile(path string, opened fs.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(now, opened) || err != nil && !errors.Is(err, fs.ErrNotExist)
}

// verifyUnknowns settles, in the background, the calls that a crash or a lost answer left unknown.
func (d *Daemon) verifyUnknowns() error {
	d.workers.Go(func() {
		if d.catalog.Ready(d.life) == nil {
			d.operator.Watch(d.life)
		}
	})
	return nil
}
