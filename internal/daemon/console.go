package daemon

import (
	"net/http"

	"github.com/toolsidecar/toolsidecar/internal/console"
)

func (d *Daemon) addConsole() error {
	if d.URL == "" {
		return nil
	}
	c, err := console.New(console.Options{
		URL: d.URL, CertFile: d.options.TLS.Cert, Workspace: d.Workspace,
		Store: d.Store, Chain: d.chain, Catalog: d.catalog, Builder: d.Builder, Now: d.options.Now, Log: d.log,
	})
	if err != nil {
		return err
	}
	d.mux.Handle(console.Path, c)
	d.mux.Handle("GET /{$}", http.RedirectHandler(console.Path, http.StatusFound))
	d.handlers.ConsoleLink = c.Link
	return nil
}
