package daemon

import (
	"net/http"
	"path/filepath"

	"github.com/toolsidecar/toolsidecar/internal/serve/console"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func (d *Daemon) addConsole() error {
	if d.URL == "" {
		return nil
	}
	c, err := console.New(console.Options{
		URL: d.URL, CertFile: d.options.TLS.Cert, Workspace: d.Workspace,
		OperatorFlags: d.operatorFlags, ApproverFlags: d.approverFlags,
		Store: d.Store, Chain: d.chain, Operator: d.operator, Catalog: d.catalog, Builder: d.Builder, History: d.History, Commands: d.commands, Now: d.options.Now, Log: d.log,
	})
	if err != nil {
		return err
	}
	d.mux.Handle(console.Path, c)
	d.mux.Handle("GET /{$}", http.RedirectHandler(console.Path, http.StatusFound))
	d.handlers.ConsoleLink, d.handlers.ConsoleURL = c.Link, c.URL()
	return nil
}

func (d *Daemon) operatorFlags() string {
	flags := "--state-dir " + text.ShellWord(string(d.Dir))
	if file := d.options.OperatorTokenFile; file != "" {
		absolute, _ := filepath.Abs(file) // The working folder was found at the start.
		flags += " --token-file " + text.ShellWord(absolute)
	}
	return flags
}

// approverFlags names the last address, which is a TCP one if there is any.
func (d *Daemon) approverFlags() string {
	return "--address " + text.ShellWord(d.Addresses[len(d.Addresses)-1]) + " --token-file YOUR_TOKEN_FILE"
}
