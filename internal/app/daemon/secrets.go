package daemon

import (
	"log/slog"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
)

func (d *Daemon) loadSecrets() error {
	d.secrets = secret.New(d.Tokens.Agent, d.Tokens.Operator)
	d.log = slog.New(d.secrets.Handler(d.log.Handler()))
	d.applySecrets(d.config)
	d.onReload = append(d.onReload, d.applySecrets)
	return nil
}

func (d *Daemon) applySecrets(c *config.Config) {
	d.secrets.Configure(c.Redact)
	d.secrets.Add(c.Egress.Proxy.Password(), c.Store.URL.Password())
	if hook := c.Chain.Approval.Webhook; hook != nil {
		d.secrets.AddEnv(hook.SecretEnv)
	}
	for _, warning := range d.secrets.Load(c.Secrets) {
		d.log.Warn(warning)
	}
}
