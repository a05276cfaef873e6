package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/operator"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Scratch runs f with a sidecar that has the config's tools and policy, and a state of its own that
// is thrown away afterwards, but for the logins. Its MCP servers have started or failed by then.
func Scratch(ctx context.Context, o Options, f func(*Daemon) error) error {
	dir, err := os.MkdirTemp("", "sidecar")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	usual, _ := statedir.Find(o.StateDir, o.Workspace) // Without one there are no logins.
	o.Workspace = cmp.Or(o.Workspace, ".")             // No model is there, and a policy's tests need every tool.
	edit := o.EditConfig
	o.StateDir, o.EditConfig = dir, func(c *config.Config) {
		c.Store.URL, c.LoginState = sqldb.URL{}, usual
		c.Chain.Approval.Webhook = nil
		if edit != nil {
			edit(c)
		}
	}
	d, err := Start(ctx, o)
	if err != nil {
		return err
	}
	if err = d.catalog.Ready(ctx); err == nil {
		err = f(d)
	}
	return errors.Join(err, d.Stop(ctx))
}

// Config is the config that the sidecar started with.
func (d *Daemon) Config() *config.Config { return d.config }

// Sources lists where the tools come from.
func (d *Daemon) Sources() []tool.Source {
	sources, _ := d.catalog.Sources()
	return sources
}

// Override gives all that the config says of a tool.
func (d *Daemon) Override(name string) catalog.Override { return d.catalog.Override(name) }

// Chain is for a scratch sidecar's checks.
func (d *Daemon) Chain() *interceptor.Chain { return d.chain }

// Operator is what acts on calls from outside.
func (d *Daemon) Operator() *operator.Service { return d.operator }

// Offer adds a tool beside those of the config, in place of an earlier one of its name.
func (d *Daemon) Offer(t tool.Tool) error {
	return d.catalog.Register(tool.Source{Kind: tool.Embedded, ID: t.Spec().Name, Tools: []tool.Tool{t}})
}
