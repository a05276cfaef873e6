package daemon

import "github.com/toolsidecar/toolsidecar/internal/secret"

func (d *Daemon) loadSecrets() error {
	d.secrets = secret.New(d.Tokens.Agent, d.Tokens.Operator)
	return nil
}
